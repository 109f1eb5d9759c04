package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/control"
)

func (a *app) cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cancel",
		Short: "Cancel the open jobs; a later run resumes their work",
		Args:  noArguments,
		RunE: a.withPipeline(func(ctx context.Context, p control.Pipeline, _ []string) error {
			return a.answer(p.Cancel(ctx, nil))
		}),
	}
}
