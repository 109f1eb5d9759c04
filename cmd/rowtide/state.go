package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/control"
	"github.com/rowtide/rowtide/internal/store"
)

func (a *app) stateCommand() *cobra.Command {
	var to string
	copyCommand := &cobra.Command{
		Use:   "copy --to STATE",
		Short: "Move a stopped pipeline's state to a folder or to PostgreSQL",
		Long: `Copies all of a pipeline's records to another state, from which it goes on with no reload.
The old state keeps only a note of where the pipeline went, so that it cannot be run there by mistake.`,
		Example: "  rowtide state copy --to postgres://rowtide@db/rowtide",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, args []string) error {
			if to == "" {
				return usagef("say where the state is to go: --to FOLDER, or --to postgres://USER:PASSWORD@HOST:PORT/DATABASE")
			} else if err := config.CheckState(to); err != nil {
				return usagef("--to %w", err)
			}
			return a.withPipeline(func(ctx context.Context, p control.Pipeline, _ []string) error {
				return a.copyState(ctx, p, to)
			})(cmd, args)
		},
	}
	copyCommand.Flags().Var(once{&to}, "to", "the new `STATE`: a folder, or a postgres:// URL")
	cmd := &cobra.Command{
		Use:   "state",
		Short: "Move a pipeline's state",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(copyCommand)
	return cmd
}

func (a *app) copyState(ctx context.Context, p control.Pipeline, to string) error {
	target, err := store.Create(ctx, to)
	if err != nil {
		return err
	}
	defer target.Close()
	if err := p.Store.Move(ctx, p.Name, target); err != nil {
		return err
	}
	a.say("Moved the state of %q to %s. The old state keeps only a note of that, and refuses to run it.", p.Name, store.Label(to))
	a.say("Now name the new one in `state`, --state or ROWTIDE_STATE, and start the pipeline. It goes on with no reload.")
	return nil
}
