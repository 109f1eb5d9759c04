package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/engine/internal/rules"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/source"
)

// discover takes in the tables that have appeared in the source, and lets go of those that have left.
func (p *pipeline) discover(ctx context.Context) error {
	found, err := p.Source.Tables(ctx)
	if err != nil {
		return err
	}
	var known bool
	p.consult(func(c *rules.Core) {
		// An object that is gone may be back already, or need keeping no longer.
		known = p.catalog == outline(found) && !slices.ContainsFunc(c.Objects, func(o *state.Object) bool {
			if !o.Gone || o.Table == nil {
				return false
			}
			_, _, named := resolve(newSelectors(p.Tables), o.Table)
			return !named || slices.ContainsFunc(found, func(f source.Found) bool { return f.Table.ID() == o.Name })
		})
	})
	if err := p.spare(ctx, found); err != nil || known {
		return err
	}
	s, sourceErr, sinkErr := takeSurvey(ctx, p.Config, p.snapshot())
	if err := cmp.Or(sourceErr, sinkErr); err != nil {
		return err
	}
	prepared := p.conclude(s)
	return p.apply(func(c *rules.Core) {
		if c.Reading() {
			prepared(c)
		}
	})
}

// spare takes the tables that have lost their key off the log, whatever else becomes of them, since the source may
// refuse their updates while it carries them.
func (p *pipeline) spare(ctx context.Context, found []source.Found) error {
	st := p.snapshot()
	for _, f := range found {
		o := st.Find(f.Table.ID())
		if f.Unfit == nil || o == nil || o.Table == nil || o.Gone {
			continue
		}
		err := p.Source.Exclude(ctx, st.Memo, o.Table)
		if _, local := change.Classify(err); local {
			p.Logger.Warn("cannot take a table off the log", "table", o.Name, "error", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// outline is what decides which tables the configuration chooses.
func outline(found []source.Found) string {
	var b strings.Builder
	for _, f := range found {
		fmt.Fprintln(&b, f.Table.ID(), f.Unfit == nil, f.Table.Partitioned)
	}
	return b.String()
}
