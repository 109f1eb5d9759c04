package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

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
	if known {
		return nil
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

// outline is what decides which tables the configuration chooses.
func outline(found []source.Found) string {
	var b strings.Builder
	for _, f := range found {
		fmt.Fprintln(&b, f.Table.ID(), f.Unfit == nil, f.Table.Partitioned)
	}
	return b.String()
}
