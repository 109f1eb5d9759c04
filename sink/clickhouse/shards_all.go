package clickhouse

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/sink"
)

// These are the calls that a cluster only hands on, to every shard or to any.

var _ interface {
	sink.Sink
	sink.Gatherer
	sink.Prefetcher
	sink.Reshaper
	sink.Pinger
	sink.EpochReader
	sink.Counter
	sink.Vetter
	sink.Adopter
	sink.Expirer
	sink.Lister
	sink.Scanner
	sink.Describer
} = (*cluster)(nil)

// gather is each, for work that has a result. They come in the order of the shards.
func gather[T any](ctx context.Context, c *cluster, work func(shards, *shard) (T, error)) ([]T, error) {
	all, err := c.shards(ctx)
	if err != nil {
		return nil, err
	}
	results := make([]T, len(all))
	return results, c.each(ctx, func(all shards, s *shard) (err error) {
		results[s.number], err = work(all, s)
		return err
	})
}

// first returns the sink of the shard that has the tables which are not spread.
func (c *cluster) first(ctx context.Context) (*Sink, error) {
	all, err := c.shards(ctx)
	if err != nil {
		return nil, err
	}
	return all[max(slices.IndexFunc(all, func(s *shard) bool { return s.weight > 0 }), 0)].local, nil
}

func (c *cluster) Traits() sink.Traits                        { return c.entry.Traits() }
func (c *cluster) Shape(t sink.Table) (*change.Table, error)  { return c.entry.Shape(t) }
func (c *cluster) ColumnTypes(t sink.Table) map[string]string { return c.entry.ColumnTypes(t) }

// Claim keeps a memo for each shard, by its address.
func (c *cluster) Claim(ctx context.Context, text string, save func(string) error) error {
	var (
		mu    sync.Mutex
		memos map[string]string
	)
	if json.Unmarshal([]byte(text), &memos) != nil || memos == nil {
		memos = map[string]string{} // as in Sink.Claim
	}
	return c.each(ctx, func(all shards, s *shard) error {
		if !all.several() {
			return s.local.Claim(ctx, text, save)
		}
		mu.Lock()
		own := memos[s.addr]
		mu.Unlock()
		return s.local.Claim(ctx, own, func(own string) error {
			mu.Lock()
			defer mu.Unlock()
			memos[s.addr] = own
			text, _ := json.Marshal(memos) // It holds only strings.
			return save(string(text))
		})
	})
}

func (c *cluster) Check(ctx context.Context, memo string, tables []sink.Table) (problems []change.Problem, err error) {
	found, err := gather(ctx, c, func(all shards, s *shard) ([]change.Problem, error) {
		own, err := s.local.Check(ctx, memo, tables)
		if err != nil || s.front == nil {
			return own, err
		}
		more, err := all.checkFronts(ctx, s, tables)
		return append(own, more...), err
	})
	seen := map[change.Problem]bool{}
	for _, p := range slices.Concat(found...) {
		if !seen[p] {
			problems, seen[p] = append(problems, p), true
		}
	}
	return problems, err
}

func (c *cluster) Prefetch(ctx context.Context) (context.Context, error) {
	all, err := c.shards(ctx)
	for i := 0; i < len(all) && err == nil; i++ {
		if ctx, err = all[i].local.Prefetch(ctx); err == nil && all.several() {
			ctx, err = all[i].front.Prefetch(ctx)
		}
	}
	return ctx, err
}

func (c *cluster) Sweep(ctx context.Context, t sink.Table, line lsn.Version) error {
	return c.each(ctx, func(_ shards, s *shard) error { return s.local.Sweep(ctx, t, line) })
}

func (c *cluster) Settle(ctx context.Context, t sink.Table, since lsn.Version) error {
	return c.each(ctx, func(_ shards, s *shard) error { return s.local.Settle(ctx, t, since) })
}

func (c *cluster) Epoch(ctx context.Context) (uint16, error) {
	epochs, err := gather(ctx, c, func(_ shards, s *shard) (uint16, error) { return s.local.Epoch(ctx) })
	return slices.Max(append(epochs, 0)), err
}

func (c *cluster) TableEpoch(ctx context.Context, t sink.Table) (uint16, error) {
	epochs, err := gather(ctx, c, func(_ shards, s *shard) (uint16, error) { return s.local.TableEpoch(ctx, t) })
	return slices.Max(append(epochs, 0)), err
}

func (c *cluster) Holds(ctx context.Context, t sink.Table) (bool, error) {
	held, err := gather(ctx, c, func(_ shards, s *shard) (bool, error) { return s.local.Holds(ctx, t) })
	return slices.Contains(held, true), err
}

func (c *cluster) Digest(ctx context.Context, t sink.Table, b *change.Batch, yield func(key []byte, sum uint64)) error {
	s, err := c.first(ctx)
	if err != nil {
		return err
	}
	return s.Digest(ctx, t, b, yield)
}

func (c *cluster) Vet(ctx context.Context, t sink.Table, b *change.Batch) ([]change.Flaw, error) {
	s, err := c.first(ctx)
	if err != nil {
		return nil, err
	}
	return s.Vet(ctx, t, b)
}

func (c *cluster) Expired(ctx context.Context, t sink.Table, b *change.Batch) (removed, changed []int, err error) {
	s, err := c.first(ctx)
	if err != nil {
		return nil, nil, err
	}
	return s.Expired(ctx, t, b)
}

func (c *cluster) List(ctx context.Context, t sink.Table, yield func(values []string, v lsn.Version) error) error {
	s, err := c.first(ctx)
	if err != nil {
		return err
	}
	return s.List(ctx, t, yield)
}

func (c *cluster) Fittings(ctx context.Context) (func(sink.Table) sink.Fitting, error) {
	s, err := c.first(ctx)
	if err != nil {
		return nil, err
	}
	return s.Fittings(ctx)
}

// Statements gives the local tables, for the user to make on every shard.
func (c *cluster) Statements(ctx context.Context, tables []sink.Table) ([]string, error) {
	s, err := c.first(ctx)
	if err != nil {
		return nil, err
	}
	return s.Statements(ctx, tables)
}
