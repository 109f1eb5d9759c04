package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/engine"
	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/store"
)

const (
	// standbyPause also lets a waiting standby go first.
	standbyPause = time.Second
	// vetTime is well within a lease, so that a silent server delays no takeover from a process that has died.
	vetTime = 5 * time.Second
)

// runOrStandBy is engine.Run, begun again whenever the claim or the way to the state is lost. A state that has never
// answered is more likely mistyped than down, and ends it.
func runOrStandBy(ctx context.Context, cfg *config.Config) error {
	if err := vetStandby(ctx, cfg); err != nil {
		return err
	}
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

// vetStandby has a process that is about to stand by log in to the source and the sink. A wrong password would
// otherwise show only at the takeover, when a rolling update has given it to both processes.
func vetStandby(ctx context.Context, cfg *config.Config) error {
	ctx, cancel := context.WithTimeout(ctx, vetTime)
	defer cancel()
	if !heldElsewhere(ctx, cfg) {
		return nil
	}
	_, err := cfg.Source.Identify(ctx)
	if err == nil {
		_, err = cfg.Sink.Check(ctx, "", nil)
	}
	if err != nil {
		if class, _ := change.Classify(err); class == change.Permanent && ctx.Err() == nil {
			return fmt.Errorf("this process could not take over, so it does not stand by: %w", err)
		}
		cfg.Logger.Warn("this process could not take over now", "error", err)
	}
	return reopen(ctx, cfg, 0)
}

// heldElsewhere leaves it to the engine to say what is wrong with the state.
func heldElsewhere(ctx context.Context, cfg *config.Config) bool {
	if !store.Shared(cfg.State) {
		return false
	}
	s, err := store.Open(ctx, cfg.State)
	if err != nil {
		return false
	}
	defer s.Close()
	return s.Elsewhere(ctx, cfg.Name)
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
