package engine

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/source"
)

// ableSink has every optional interface, and panics on any call.
type ableSink struct {
	sink.Sink
	sink.Gatherer
	sink.Reshaper
	sink.Scanner
}

var errLost = errors.New("lost")

func second[T any](_ T, err error) error { return err }

func as[T any](s sink.Sink) T {
	able, _ := optional[T](s)
	return able
}

func TestAGuardAddsNoAbility(t *testing.T) {
	if _, ok := optional[sink.Scanner](guardedSink{Sink: struct{ sink.Sink }{}}); ok {
		t.Error("a sink that cannot be read back passes for a scanner")
	}
}

func TestNoChangePassesALostClaim(t *testing.T) {
	ctx, lost, table := t.Context(), func() error { return errLost }, sink.Table{}
	to := guardedSink{ableSink{}, lost}
	from := guardedSource{struct {
		source.Source
		source.Evicter
	}{}, lost}
	guardedLog{nil, lost}.Acknowledge(lsn.Position{})
	for call, err := range map[string]error{
		"Claim":   to.Claim(ctx, "", nil),
		"Create":  to.Create(ctx, table),
		"Write":   second(to.Write(ctx, table, nil, time.Time{})),
		"Sweep":   to.Sweep(ctx, table, lsn.Version{}),
		"Gather":  second(as[sink.Gatherer](to).Gather(ctx, table, nil, nil, time.Time{})),
		"Alter":   second(as[sink.Reshaper](to).Alter(ctx, table, sink.Migration{}, nil)),
		"Swap":    as[sink.Reshaper](to).Swap(ctx, table),
		"Remove":  as[sink.Scanner](to).Remove(ctx, table, lsn.Version{}, nil),
		"Start":   second(from.Start(ctx, source.Setup{})),
		"Include": second(from.Include(ctx, "", nil)),
		"Exclude": from.Exclude(ctx, "", nil),
		"Release": second(from.Release(ctx, "")),
		"Follow":  second(from.Follow(ctx, "", lsn.Offset{}, nil)),
		"Evict":   from.Evict(ctx, ""),
	} {
		if !errors.Is(err, errLost) {
			t.Errorf("%s gives %v", call, err)
		}
	}
}

// committer stores what it has gathered, unless it was told to give up.
type committer struct{ committed bool }

func (c *committer) Gather(ctx context.Context, _ sink.Table, b *change.Batch, next func() *change.Batch, _ time.Time) (int64, error) {
	for b != nil {
		b = next()
	}
	c.committed = ctx.Err() == nil
	return 0, nil
}

func TestAClaimLostWhileGatheringAbandonsTheInsert(t *testing.T) {
	var (
		held error
		c    committer
	)
	to := as[sink.Gatherer](guardedSink{ableSink{Gatherer: &c}, func() error { return held }})
	_, err := to.Gather(t.Context(), sink.Table{}, new(change.Batch), func() *change.Batch {
		held = errLost
		return nil
	}, time.Time{})
	if !errors.Is(err, errLost) || c.committed {
		t.Errorf("got %v, and committed is %v", err, c.committed)
	}
}
