package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/control"
)

func (a *app) offsetCommand() *cobra.Command {
	var position, at string
	cmd := &cobra.Command{
		Use:   "offset",
		Short: "Show the current offset, or convert between a position and a time",
		Long: `Shows the offset of incremental jobs: a position in the source's log, and its commit time in UTC.
With --position or --at, shows the last saved checkpoint at or before that position or time. For a GTID set,
that is the last checkpoint whose transactions are all in the set.`,
		Args: noArguments,
		RunE: a.withPipeline(func(ctx context.Context, p control.Pipeline, _ []string) error {
			offset, err := p.Offset(ctx, position, at)
			if err != nil {
				return err
			}
			return a.print(offset)
		}),
	}
	cmd.Flags().Var(once{&position}, "position", "a `POSITION` in the server's notation, such as 0/16B3748, binlog.000002:157 or a GTID set")
	cmd.Flags().Var(once{&at}, "at", "a `TIME` such as 2024-09-29T20:40:12Z; in UTC unless it has an offset")
	cmd.MarkFlagsMutuallyExclusive("position", "at")
	a.jsonFlag(cmd, "print JSON")
	return cmd
}
