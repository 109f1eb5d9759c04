package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/engine"
	"github.com/rowtide/rowtide/internal/config"
)

func (a *app) runCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Replicate until stopped",
		Long: `Checks the source and the sink, loads the tables, and follows the log until stopped.
The first Ctrl-C or SIGTERM stops cleanly. A second one stops at once, which loses nothing either.`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.open(config.Everything)
			if err != nil {
				return err
			}
			defer cfg.Close()
			return a.replicate(cmd.Context(), cfg, engine.Run)
		},
	}
}

// replicate runs the engine, showing its progress, until it returns or a signal stops it.
func (a *app) replicate(ctx context.Context, cfg *config.Config, work func(context.Context, engine.Config) error) error {
	if cfg.Sink == nil {
		return usageError{config.ErrNoSink}
	}
	var stopProgress func()
	cfg.Logger, stopProgress = showProgress(a.stderr, cfg.State, cfg.Name)
	defer stopProgress()
	ctx, release := untilSignal(ctx, cfg.Logger)
	defer release()
	return work(ctx, cfg.Config)
}

// untilSignal returns a context that the first SIGINT or SIGTERM cancels. The second ends the process.
func untilSignal(parent context.Context, log *slog.Logger) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancel(parent)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		if _, ok := <-signals; !ok {
			return
		}
		cancel()
		// Logged aside, so that a blocked standard error cannot hold the second signal up.
		go log.Info("stopping; a second signal stops at once")
		if second, ok := <-signals; ok {
			os.Exit(128 + int(second.(syscall.Signal)))
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
		cancel()
	}
}
