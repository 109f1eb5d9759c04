package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/control"
	"github.com/rowtide/rowtide/internal/report"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the pipeline and its tables: how far, how fresh, and what they wait on",
		Args:  noArguments,
		RunE:  a.withPipeline(a.status),
	}
	a.jsonFlag(cmd, "print JSON")
	return cmd
}

func (a *app) status(ctx context.Context, p control.Pipeline, _ []string) error {
	doc, err := report.LoadStatus(ctx, p.Store, p.Name, time.Now())
	if err != nil {
		return err
	}
	return a.print(doc)
}
