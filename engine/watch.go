package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/engine/internal/rules"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/source"
)

const (
	// The log's end is polled often while it is being followed, because complete_through moves only with the polls.
	busyPoll     = time.Second
	idlePoll     = 10 * time.Second
	pollTimeout  = 20 * time.Second
	inspectEvery = 5 * time.Second
	// A write that timed out is most likely to land soon, so tidying starts often and slows down.
	firstTidy = 10 * time.Second
	lastTidy  = 5 * time.Minute
)

// watch looks for what no row tells: the end and health of the log, changes to tables, and rows that landed late.
// Errors that are not findings are left to the jobs, which will meet them too.
func (p *pipeline) watch(ctx context.Context, t rules.Task) {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() {
		for p.sleep(ctx, inspectEvery) == nil {
			if p.following() {
				_ = p.inspect(ctx, true)
			}
		}
	})
	helpers.Go(func() {
		for pause := firstTidy; p.sleep(ctx, pause) == nil; pause = min(2*pause, lastTidy) {
			if p.following() {
				_ = p.tidy(ctx)
			}
		}
	})
	for last := (time.Time{}); ; {
		if p.following() || time.Since(last) >= idlePoll {
			last = time.Now()
			p.observe(ctx, t)
		}
		if p.sleep(ctx, busyPoll) != nil {
			<-ctx.Done()
			return
		}
	}
}

func (p *pipeline) following() (yes bool) {
	p.consult(func(c *rules.Core) { yes = c.Reading() })
	return yes
}

func (p *pipeline) observe(ctx context.Context, t rules.Task) {
	var memo string
	p.consult(func(c *rules.Core) { memo = c.Memo })
	poll, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	asked := time.Now()
	status, err := p.Source.Status(poll, memo, func() (at lsn.Position) {
		p.consult(func(c *rules.Core) { at = c.Checkpoint.Position })
		return at
	})
	p.report(ctx, err, func(c *rules.Core) { c.Observed(t, status, asked, err) })
}

// inspect compares the followed tables with the source's catalog, and then looks for new ones. If patient, it lets
// the log catch up before a changed table is dealt with.
func (p *pipeline) inspect(ctx context.Context, patient bool) error {
	var tables []*change.Table
	p.consult(func(c *rules.Core) {
		for _, o := range c.Following() {
			tables = append(tables, o.Table)
		}
	})
	drifts, err := p.Source.Inspect(ctx, tables)
	var end lsn.Offset
	if patient && slices.ContainsFunc(drifts, func(d source.Drift) bool { return d.Verdict == source.Reshaped }) {
		end, err = p.Source.Mark(ctx)
	}
	if err == nil {
		err = p.apply(func(c *rules.Core) {
			for i, d := range drifts {
				c.Drifted(tables[i], d, end.Value)
			}
		})
	}
	if err != nil {
		return err
	}
	return p.discover(ctx)
}

// tidy makes sure that each destination is still as it was made, and sweeps it again, in case a write that was given
// up for lost has landed below the line.
func (p *pipeline) tidy(ctx context.Context) error {
	var destinations []destination
	p.consult(func(c *rules.Core) {
		for _, o := range c.Following() {
			if o.Plan == nil {
				destinations = append(destinations, p.destinationOf(o))
			}
		}
	})
	look := ctx
	if s, ok := optional[sink.Prefetcher](p.Sink); ok && len(destinations) > parallelWrites {
		var err error
		if look, err = s.Prefetch(ctx); err != nil {
			return err
		}
	}
	return inParallel(destinations, func(d destination) error {
		err := p.Sink.Confirm(look, d.Table)
		if err == nil {
			_, err = p.sweep(ctx, d, lsn.Version{})
		}
		if errors.Is(err, change.ErrTableChanged) {
			err = p.apply(func(c *rules.Core) { c.Lost(d.Table.Table, err) })
		}
		if _, local := change.Classify(err); local {
			p.Logger.Warn("cannot sweep", "table", d.ID(), "error", err)
			return nil
		}
		return err
	})
}

// inParallel does a step for a few tables at a time, and begins no more after an error.
func inParallel[T any](tables []T, step func(T) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(parallelWrites)
	for _, t := range tables {
		group.Go(func() error {
			if failed.Err() != nil {
				return nil
			}
			return step(t)
		})
	}
	return group.Wait()
}
