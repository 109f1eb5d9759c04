package postgres

import (
	"context"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source"
)

// Evolve finds the table that has the name now. It traces nothing, so every change is followed by a reload.
func (s *Source) Evolve(ctx context.Context, _ string, t *change.Table, _ lsn.Offset) (ev source.Evolution, err error) {
	drifts, err := s.Inspect(ctx, []*change.Table{t})
	if err != nil {
		return ev, err
	}
	if drifts[0].Verdict == source.Reshaped {
		ev.Changes = []string{drifts[0].Reason}
	}
	found, err := s.Tables(ctx)
	for _, f := range found {
		if f.Table.ID() == t.ID() {
			ev.Found = f
		}
	}
	return ev, err
}

// Fill has no added column to fill.
func (*Source) Fill(into *change.Batch) error {
	for i := range into.Columns {
		into.Columns[i].PushMissing(change.Absent)
	}
	into.Add(change.Row{Op: change.Read}, 0)
	return nil
}
