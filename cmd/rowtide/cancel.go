package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/state"
)

func (a *app) cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cancel",
		Short: "Cancel the open jobs; a later run resumes their work",
		Args:  noArguments,
		RunE: a.withPipeline(func(ctx context.Context, p pipeline, _ []string) error {
			st, err := p.store.Load(ctx, p.name)
			if err != nil {
				return err
			}
			if len(st.Jobs) == 0 {
				a.say("Pipeline %q has no open job; nothing was changed.", p.name)
				return nil
			}
			request := state.Request{Action: state.Cancel}
			var names []string
			for _, j := range st.Jobs {
				request.Jobs = append(request.Jobs, j.ID)
				names = append(names, fmt.Sprintf("job %d (%s)", j.ID, j.Type))
			}
			return a.ask(ctx, p, request, "cancel "+strings.Join(names, " and "))
		}),
	}
}
