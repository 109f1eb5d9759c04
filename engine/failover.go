package engine

import (
	"context"
	"slices"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/engine/internal/rules"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source"
)

// rejoin finds the checkpoint in the log of the server that has taken over. No other task runs meanwhile.
func (p *pipeline) rejoin(ctx context.Context, t rules.Task) {
	var next source.Succession
	st := p.snapshot()
	err := p.retry(ctx, t, func() (err error) {
		next, err = succession(ctx, p.Source, st)
		return err
	})
	p.report(ctx, err, func(c *rules.Core) {
		if err != nil {
			c.NotRejoined(err)
			return
		}
		p.Logger.Warn("the source has failed over; going on with the new server", "from", next.At.Text)
		c.Rejoined(next)
	})
	if err != nil {
		_ = p.sleep(ctx, busyPoll) // the task may be started again
	}
}

func succession(ctx context.Context, s source.Source, st *state.State) (source.Succession, error) {
	r, ok := s.(source.Rejoiner)
	if !ok {
		return source.Succession{}, change.ErrFailedOver
	}
	exposed := slices.MaxFunc([]lsn.Position{st.Exposed, st.LastEvent.Position}, lsn.Position.Compare)
	if exposed.Epoch != st.Checkpoint.Epoch {
		exposed = lsn.Position{}
	}
	return r.Rejoin(ctx, st.Memo, st.Checkpoint, exposed)
}

// expose saves how far a segment reaches, before any of it can land. That also stops a writer that has lost its claim.
func (p *pass) expose(s *segment) error {
	if !slices.ContainsFunc(s.batches, func(b *change.Batch) bool { return !b.Empty() }) {
		return nil
	}
	return p.apply(func(c *rules.Core) {
		c.Exposing(s.LastEvent.Position)
		for i, b := range s.batches {
			for _, rows := range [...][]change.Row{b.Rows, b.Truncates} {
				// Only a transaction that has yet to end lies at or above the last boundary.
				if n := len(rows); n > 0 && rows[n-1].Version.Value() >= s.Checkpoint.Value {
					c.Saw(p.to[i].ID(), lsn.Position{Epoch: rows[n-1].Version.Epoch(), Value: rows[n-1].Version.Value() + 1})
				}
			}
		}
	})
}

// saw saves that rows of a table have just been read, in an epoch. They may show any commit so far.
func (p *pipeline) saw(ctx context.Context, t rules.Task, d destination, epoch uint16) error {
	return p.retry(ctx, t, func() error {
		end, err := p.Source.Mark(ctx)
		if end.Epoch = epoch; err != nil {
			return err
		}
		return p.apply(func(c *rules.Core) { c.Saw(d.ID(), end.Position) })
	})
}
