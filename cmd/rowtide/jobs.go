package main

import (
	"context"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/control"
	"github.com/rowtide/rowtide/internal/report"
)

// screenOfJobs is how many jobs people are shown unless they ask for more.
const screenOfJobs = 20

func (a *app) jobsCommand() *cobra.Command {
	var limit uint
	cmd := &cobra.Command{
		Use:               "jobs [ID]",
		Short:             "List the jobs, newest first, or show one with its tables",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeJobs,
	}
	cmd.RunE = a.withPipeline(func(ctx context.Context, p control.Pipeline, args []string) error {
		switch limited := cmd.Flags().Changed("limit"); {
		case len(args) == 1 && limited:
			return usagef("--limit is for the list of jobs, not for one job")
		case len(args) == 1:
			return a.job(ctx, p, args[0])
		case limited && limit > 0:
			return a.jobs(ctx, p, int(min(limit, math.MaxInt32-1)))
		case limited || a.json:
			return a.jobs(ctx, p, math.MaxInt32-1)
		}
		return a.jobs(ctx, p, screenOfJobs)
	})
	cmd.Flags().UintVar(&limit, "limit", 0, fmt.Sprintf("list only the last `N` jobs, or all for 0 (default %d, or all with --json)", screenOfJobs))
	a.jsonFlag(cmd, "print JSON")
	return cmd
}

func (a *app) jobs(ctx context.Context, p control.Pipeline, limit int) error {
	jobs, err := p.Store.Jobs(ctx, p.Name, limit+1)
	if err != nil {
		return err
	}
	err = a.print(report.NewJobs(p.Name, jobs[:min(len(jobs), limit)]))
	if len(jobs) > limit && !a.json {
		fmt.Fprintln(a.stderr, "There are older jobs; --limit 0 lists them all.")
	}
	return err
}

func (a *app) job(ctx context.Context, p control.Pipeline, arg string) error {
	job, err := p.Job(ctx, arg)
	if err != nil {
		return err
	}
	return a.print(job)
}
