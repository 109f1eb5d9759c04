package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/store"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/source"
)

// guard fails unless the process surely has the claim. The tasks reach the source and the sink only through the types
// below, which ask it before every call that changes either. Canceling the tasks is not enough: when a frozen
// process wakes, they may run before whatever would cancel them.
type guard func() error

func (g guard) do(call func() error) error {
	if err := g(); err != nil {
		return err
	}
	return call()
}

func guarded[T any](g guard, call func() (T, error)) (result T, err error) {
	if err := g(); err != nil {
		return result, err
	}
	return call()
}

type guardedSource struct {
	source.Source
	guard
}

func (s guardedSource) Tables(ctx context.Context) ([]source.Found, error) {
	found, err := s.Source.Tables(ctx)
	return store.Outside(found), err
}

func (s guardedSource) Start(ctx context.Context, setup source.Setup) (lsn.Offset, error) {
	return guarded(s.guard, func() (lsn.Offset, error) { return s.Source.Start(ctx, setup) })
}

func (s guardedSource) Include(ctx context.Context, memo string, t *change.Table) (string, error) {
	return guarded(s.guard, func() (string, error) { return s.Source.Include(ctx, memo, t) })
}

func (s guardedSource) Exclude(ctx context.Context, memo string, t *change.Table) error {
	return s.do(func() error { return s.Source.Exclude(ctx, memo, t) })
}

func (s guardedSource) Release(ctx context.Context, memo string) ([]string, error) {
	return guarded(s.guard, func() ([]string, error) { return s.Source.Release(ctx, memo) })
}

func (s guardedSource) Follow(ctx context.Context, memo string, from lsn.Offset, tables []source.Followed) (source.Log, error) {
	log, err := guarded(s.guard, func() (source.Log, error) { return s.Source.Follow(ctx, memo, from, tables) })
	if err != nil {
		return nil, err
	}
	return guardedLog{log, s.guard}, nil
}

func (s guardedSource) Evict(ctx context.Context, memo string) error {
	if e, ok := s.Source.(source.Evicter); ok {
		return s.do(func() error { return e.Evict(ctx, memo) })
	}
	return nil
}

func (s guardedSource) Rejoin(ctx context.Context, memo string, checkpoint lsn.Offset, exposed lsn.Position) (source.Succession, error) {
	if r, ok := s.Source.(source.Rejoiner); ok {
		return r.Rejoin(ctx, memo, checkpoint, exposed)
	}
	return source.Succession{}, change.ErrFailedOver
}

type guardedLog struct {
	source.Log
	guard
}

func (l guardedLog) Acknowledge(p lsn.Position) {
	if l.guard() == nil {
		l.Log.Acknowledge(p)
	}
}

// optional returns a sink as one of the optional interfaces, if it has that, and still under its guard.
func optional[T any](s sink.Sink) (able T, ok bool) {
	g, ok := s.(guardedSink)
	if !ok {
		able, ok = s.(T)
		return able, ok
	}
	able, ok = g.Sink.(T)
	switch as := any(&able).(type) {
	case *sink.Gatherer:
		*as = guardedGatherer{*as, g.guard}
	case *sink.Reshaper:
		*as = guardedReshaper{*as, g.guard}
	case *sink.Scanner:
		*as = guardedScanner{*as, g.guard}
	}
	return able, ok
}

type guardedSink struct {
	sink.Sink
	guard
}

func (s guardedSink) Claim(ctx context.Context, memo string, save func(string) error) error {
	return s.do(func() error { return s.Sink.Claim(ctx, memo, save) })
}

func (s guardedSink) Create(ctx context.Context, t sink.Table) error {
	return s.do(func() error { return s.Sink.Create(ctx, t) })
}

func (s guardedSink) Write(ctx context.Context, t sink.Table, b *change.Batch, now time.Time) (int64, error) {
	return guarded(s.guard, func() (int64, error) { return s.Sink.Write(ctx, t, b, now) })
}

func (s guardedSink) Sweep(ctx context.Context, t sink.Table, line lsn.Version) error {
	return s.do(func() error { return s.Sink.Sweep(ctx, t, line) })
}

type guardedGatherer struct {
	sink.Gatherer
	guard
}

// Gather lasts for seconds, so the claim is checked again before each further batch, and before the end.
func (s guardedGatherer) Gather(ctx context.Context, t sink.Table, first *change.Batch, next func() *change.Batch, now time.Time) (int64, error) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	adjusted, err := guarded(s.guard, func() (int64, error) {
		return s.Gatherer.Gather(ctx, t, first, func() *change.Batch {
			b := next()
			if s.guard() != nil {
				abandon()
				return nil
			}
			return b
		}, now)
	})
	return adjusted, cmp.Or(s.guard(), err)
}

type guardedReshaper struct {
	sink.Reshaper
	guard
}

func (s guardedReshaper) Alter(ctx context.Context, t sink.Table, m sink.Migration, fill *change.Batch) (bool, error) {
	return guarded(s.guard, func() (bool, error) { return s.Reshaper.Alter(ctx, t, m, fill) })
}

func (s guardedReshaper) Swap(ctx context.Context, t sink.Table) error {
	return s.do(func() error { return s.Reshaper.Swap(ctx, t) })
}

type guardedScanner struct {
	sink.Scanner
	guard
}

func (s guardedScanner) Remove(ctx context.Context, t sink.Table, line lsn.Version, chosen func([]byte) bool) error {
	return s.do(func() error { return s.Scanner.Remove(ctx, t, line, chosen) })
}
