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

func TestNoChangePassesALostClaim(t *testing.T) {
	ctx, lost, table := t.Context(), func() error { return errLost }, sink.Table{}
	to := guardSink(ableSink{}, lost)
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
		"Gather":  second(to.(sink.Gatherer).Gather(ctx, table, nil, nil, time.Time{})),
		"Alter":   second(to.(sink.Reshaper).Alter(ctx, table, sink.Migration{}, nil)),
		"Swap":    to.(sink.Reshaper).Swap(ctx, table),
		"Remove":  to.(sink.Scanner).Remove(ctx, table, lsn.Version{}, nil),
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
	to := guardSink(ableSink{Gatherer: &c}, func() error { return held }).(sink.Gatherer)
	_, err := to.Gather(t.Context(), sink.Table{}, new(change.Batch), func() *change.Batch {
		held = errLost
		return nil
	}, time.Time{})
	if !errors.Is(err, errLost) || c.committed {
		t.Errorf("got %v, and committed is %v", err, c.committed)
	}
}
