package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/state"
)

func (a *app) pauseCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "pause",
		Short: "Stop reading until resume",
		Args:  noArguments,
		RunE: a.withPipeline(func(ctx context.Context, p pipeline, _ []string) error {
			st, err := p.expected(ctx)
			if err != nil {
				return err
			}
			if st.Paused {
				a.say("Pipeline %q is already paused; nothing was changed.", p.name)
				return nil
			}
			if err := a.ask(ctx, p, state.Request{Action: state.Pause}, fmt.Sprintf("pause %q", p.name)); err != nil {
				return err
			}
			if config.HasSlots(st.Source) {
				a.say("The slot is kept, so the source retains its log until you resume: watch its disk.")
			} else {
				a.say("The source keeps no log for the pipeline: once the binlog at the checkpoint expires, only a reload can resume it.")
			}
			a.say("`rowtide resume --continue` picks the log up, and `rowtide resume` reloads every table.")
			return nil
		}),
	}
}
