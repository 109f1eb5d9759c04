package main

import (
	"context"
	"errors"
	"time"

	"github.com/rowtide/rowtide/engine"
	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/store"
)

// standbyPause also lets a waiting standby go first.
const standbyPause = time.Second

// runOrStandBy is engine.Run, begun again whenever the claim or the way to the state is lost. A state that has never
// answered is more likely mistyped than down, and ends it.
func runOrStandBy(ctx context.Context, cfg *config.Config) error {
	for again := false; ; again = true {
		switch err := engine.Run(ctx, cfg.Config); {
		case errors.Is(err, engine.ErrInterrupted):
			cfg.Logger.Warn("this process has stopped replicating, and takes the pipeline again when it can", "error", err)
		case !again || !errors.Is(err, store.ErrUnavailable):
			return err
		}
		if err := reopen(ctx, cfg, standbyPause); err != nil || ctx.Err() != nil {
			return err
		}
	}
}

// reopen makes a new source and sink, and then pauses. They serve one run, and must hold no connection meanwhile.
func reopen(ctx context.Context, cfg *config.Config, pause time.Duration) error {
	cfg.Close()
	if err := cfg.Open(); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
	return nil
}
