package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/engine"
	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/store"
)

func (a *app) dropCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "drop",
		Short: "Remove the state, and any slot and publication that rowtide made; never the sink's data",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.open(config.WithSource)
			if err != nil {
				return err
			}
			defer cfg.Close()
			if !yes {
				what := fmt.Sprintf("removes the state of pipeline %q from %s", cfg.Name, store.Label(cfg.State))
				if config.HasSlots(cfg.SourceLabel) {
					what = fmt.Sprintf("removes the slot and publication that rowtide made for pipeline %q from %s, and its state from %s",
						cfg.Name, cfg.SourceLabel, store.Label(cfg.State))
				}
				if !a.interactive {
					return usagef("drop %s; confirm with --yes", what)
				}
				answer := a.prompt("This " + what + ".\nThe sink keeps its data, but replicating again takes a full reload. Go ahead? [y/N]")
				if answer != "y" && answer != "yes" {
					return errDeclined
				}
			}
			lines, err := engine.Drop(cmd.Context(), cfg.Config)
			for _, line := range lines {
				a.say("%s", line)
			}
			if err == nil && len(lines) == 0 {
				a.say("Pipeline %q has nothing to remove.", cfg.Name)
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}
