package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/report"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/internal/store"
	"github.com/rowtide/rowtide/lsn"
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
		RunE: a.withPipeline(func(ctx context.Context, p pipeline, _ []string) error {
			st, err := p.store.Load(ctx, p.name)
			if err != nil {
				return err
			}
			offset := st.Offset
			switch {
			case position != "":
				offset, err = offsetAtPosition(ctx, p, st, position)
			case at != "":
				offset, err = offsetAtTime(ctx, p, at)
			case offset.IsZero():
				err = noOffset(p)
			}
			if errors.Is(err, store.ErrNotFound) {
				return fmt.Errorf("no checkpoint is saved at or before %s: that is before the pipeline began, or older than its history", position+at)
			} else if err != nil {
				return err
			}
			return a.print(report.NewOffset(offset))
		}),
	}
	cmd.Flags().Var(once{&position}, "position", "a `POSITION` in the server's notation, such as 0/16B3748, binlog.000002:157 or a GTID set")
	cmd.Flags().Var(once{&at}, "at", "a `TIME` such as 2024-09-29T20:40:12Z; in UTC unless it has an offset")
	cmd.MarkFlagsMutuallyExclusive("position", "at")
	a.jsonFlag(cmd, "print JSON")
	return cmd
}

func noOffset(p pipeline) error {
	return fmt.Errorf("pipeline %q has no offset yet; `rowtide status` shows how far it is", p.name)
}

func offsetAtPosition(ctx context.Context, p pipeline, st *state.State, text string) (lsn.Offset, error) {
	if st.Checkpoint.IsZero() {
		return lsn.Offset{}, noOffset(p)
	}
	position, err := config.ParsePosition(st.Source, config.Redact(text))
	if err != nil {
		return lsn.Offset{}, usageError{err}
	}
	position.Epoch = st.Checkpoint.Epoch
	unread := fmt.Errorf("the time of %s is not known yet: the pipeline has read up to %s", position.Text, st.Checkpoint.Text)
	if !config.Covers(st.Source, position.Text, position.Text) { // not a GTID set
		if position.Compare(st.Checkpoint.Position) > 0 {
			return lsn.Offset{}, unread
		}
		return p.store.OffsetAtPosition(ctx, p.name, position)
	}
	if !config.Covers(st.Source, st.Checkpoint.Text, position.Text) {
		return lsn.Offset{}, unread
	}
	return p.store.LastCheckpoint(ctx, p.name, position.Epoch, func(saved lsn.Position) bool {
		return config.Covers(st.Source, position.Text, saved.Text)
	})
}

// The forms of a time: RFC 3339, as PostgreSQL and ClickHouse print it, and as rowtide does. Zone names other than
// UTC are not among them, since Go would read an unknown one as UTC.
var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04",
	"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z07", time.DateTime, "2006-01-02 15:04", time.DateOnly,
	"Jan 2, 2006 15:04:05",
}

func offsetAtTime(ctx context.Context, p pipeline, text string) (lsn.Offset, error) {
	for _, layout := range timeLayouts {
		t, err := time.Parse(layout, strings.TrimSuffix(strings.TrimSpace(text), " UTC"))
		if err != nil {
			continue
		}
		// Tables show whole seconds, so a time copied from one stands for all of its second.
		if strings.HasPrefix(layout, "Jan") && t.Nanosecond() == 0 {
			t = t.Add(time.Second - time.Microsecond)
		}
		return p.store.OffsetAtTime(ctx, p.name, t)
	}
	return lsn.Offset{}, usagef(`%q is not a time: write it as 2024-09-29T20:40:12Z, "2024-09-29 20:40:12" or "Sep 29, 2024 20:40:12 UTC"`,
		config.Redact(text))
}
