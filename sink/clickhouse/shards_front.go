package clickhouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/sink/clickhouse/internal/sqltext"
)

// spread is the JSON in a Distributed table's comment, which says by what map the rows beneath it were placed. Under any other they
// must be placed again.
type spread struct {
	// Shard is the server's own, from 1.
	Shard   int      `json:"rowtide_shard"`
	Weights []uint32 `json:"weights"`
	Key     []hashed `json:"key"`
}

func (all shards) spread(l *layout, s *shard) spread {
	m := spread{Shard: s.number + 1, Key: l.shardingKey()}
	for _, other := range all {
		m.Weights = append(m.Weights, other.weight)
	}
	return m
}

func (m spread) literal() string {
	text, _ := json.Marshal(m) // It holds only strings and numbers.
	return sqltext.String(string(text))
}

// front is a table's Distributed one, on one shard.
type front struct {
	*layout
	shard *shard
	// has is zero if it does not exist, or is foreign.
	has, wants spread
	foreign    *change.Problem
}

func (f *front) fits() bool { return reflect.DeepEqual(f.has, f.wants) }

// withFront calls work in a turn, unless there is only one shard.
func (all shards) withFront(ctx context.Context, s *shard, t sink.Table, weight int64, work func(*front) error) error {
	if s.front == nil {
		return nil
	}
	return s.front.inTurn(ctx, t, weight, func(l *layout) error {
		tables, err := s.front.describe(ctx, l)
		if err != nil {
			return err
		}
		f := &front{layout: l, shard: s, wants: all.spread(l, s)}
		if d := tables[l.name]; d != nil && (json.Unmarshal([]byte(d.ownership.Note), &f.has) != nil || f.has.Shard == 0) {
			f.foreign = l.moveAside("at "+s.addr+" is not the Distributed table that rowtide would make", "choose another name with `rename`, or move that table aside")
		}
		return work(f)
	})
}

// checkFronts lists what stands in the way of one shard's Distributed tables.
func (all shards) checkFronts(ctx context.Context, s *shard, tables []sink.Table) ([]change.Problem, error) {
	srv, err := s.front.probe(ctx)
	if err != nil || checkVersion(srv.version) != nil {
		return nil, err // the check of the local tables reports a server that is too old
	}
	c := s.front.checker(srv)
	if err := c.distributing(ctx); err != nil {
		return nil, err
	}
	ctx, err = s.front.Prefetch(ctx)
	for i := 0; i < len(tables) && err == nil; i++ {
		err = all.withFront(ctx, s, tables[i], shared, func(f *front) error {
			if p := f.obstacle(); p != nil {
				c.problems = append(c.problems, *p)
			} else if f.wants.Key == nil && !f.Own() {
				c.problems = append(c.problems, change.Problem{Table: f.ID(), Warning: true, Message: f.ID() + " is kept on one shard, since its key has no integer, text or UUID"})
			}
			return c.viewing(ctx, f.layout)
		})
		if _, local := change.Classify(err); local {
			err = nil // a table with no layout, which is among the local table's problems
		}
	}
	return c.problems, err
}

// obstacle returns why the table cannot be readied for a load, or nil.
func (f *front) obstacle() *change.Problem {
	if f.foreign != nil || f.has.Shard == 0 || f.fits() || f.Own() || f.Append || f.rebuilds() && !f.Keyless() {
		return f.foreign
	}
	if f.Keyless() && firstWeighted(f.has.Weights) == firstWeighted(f.wants.Weights) && f.has.Shard == f.wants.Shard {
		return nil
	}
	return &change.Problem{
		Table: f.ID(), Message: "the shards or the key of the ClickHouse table " + f.table() + " have changed, and rowtide cannot move the rows of such a table",
		Fix: "choose another name with `rename`, or drop it and its local table on every shard",
	}
}

func firstWeighted(weights []uint32) int {
	return slices.IndexFunc(weights, func(w uint32) bool { return w > 0 })
}

func (f *front) statements(cluster string) []string {
	local, on := f.shard.local, f.server.onCluster()
	return []string{
		"CREATE DATABASE IF NOT EXISTS " + sqltext.Name(f.database) + on,
		fmt.Sprintf("CREATE OR REPLACE TABLE %s%s AS %s\nENGINE = Distributed(%s, %s, %s, %s)\nCOMMENT %s", f.table(), on, local.qualified(f.name),
			sqltext.String(cluster), sqltext.String(local.endpoint.database), sqltext.String(f.name), shardingSQL(f.wants.Key), f.wants.literal()),
	}
}

// publish gives the Distributed table the columns of the local one. While a load fills a successor of that, only its comment changes.
func (c *cluster) publish(ctx context.Context, f *front) error {
	statements, pending := f.statements(c.entry.endpoint.cluster), false
	err := f.shard.local.inTurn(ctx, f.Table, shared, func(l *layout) error {
		p, err := f.shard.local.describePair(ctx, l)
		pending = err == nil && p.pending()
		return err
	})
	switch {
	case err != nil || pending && f.fits():
		return err
	case pending && f.has.Shard != 0:
		statements = []string{"ALTER TABLE " + f.table() + f.server.onCluster() + " MODIFY COMMENT " + f.wants.literal()}
	}
	for _, sql := range statements {
		if err := f.shard.front.define(ctx, f.server, queryTimeout, sql, nil); err != nil {
			return f.shard.front.tableFailure(ctx, f.layout, "create "+f.table(), err)
		}
	}
	return f.shard.front.makeView(ctx, f.layout)
}

func (c *cluster) Create(ctx context.Context, t sink.Table) error {
	err := c.each(ctx, func(all shards, s *shard) error {
		return all.withFront(ctx, s, t, shared, func(f *front) error {
			if p := f.obstacle(); p != nil {
				return change.TableErrorf("%s: %s", p.Message, p.Fix)
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	return c.each(ctx, func(all shards, s *shard) error {
		if err := s.local.Create(ctx, t); err != nil {
			return err
		}
		return all.withFront(ctx, s, t, alone, func(f *front) error { return c.publish(ctx, f) })
	})
}

func (c *cluster) Confirm(ctx context.Context, t sink.Table) error {
	return c.each(ctx, func(all shards, s *shard) error {
		err := all.withFront(ctx, s, t, shared, func(f *front) error {
			if f.fits() {
				return nil
			}
			return change.TableErrorf("%w: the Distributed table %s at %s is gone, or was made for other shards or another key", change.ErrTableChanged, f.table(), s.addr)
		})
		if err != nil {
			return err
		}
		return s.local.Confirm(ctx, t)
	})
}

func (c *cluster) Swap(ctx context.Context, t sink.Table) error {
	return c.each(ctx, func(all shards, s *shard) error {
		if err := s.local.Swap(ctx, t); err != nil {
			return err
		}
		return all.withFront(ctx, s, t, alone, func(f *front) error {
			if !f.fits() {
				return nil // as Confirm will say
			}
			return c.publish(ctx, f)
		})
	})
}

// Alter leaves a table whose rows would belong on other shards for Confirm to refuse.
func (c *cluster) Alter(ctx context.Context, t sink.Table, m sink.Migration, fill *change.Batch) (bool, error) {
	incomplete, err := gather(ctx, c, func(all shards, s *shard) (bool, error) {
		if s.front == nil {
			complete, err := s.local.Alter(ctx, t, m, fill)
			return !complete, err
		}
		complete := false
		err := all.withFront(ctx, s, t, alone, func(f *front) (err error) {
			for i := 0; i < len(f.has.Key) && !f.fits(); i++ {
				f.has.Key[i].Name = renamedBy(m.Renamed, f.has.Key[i].Name)
			}
			if !f.fits() {
				return nil
			}
			if complete, err = s.local.Alter(ctx, t, m, fill); err != nil {
				return err
			}
			if err = s.local.Confirm(ctx, t); errors.Is(err, change.ErrTableChanged) {
				return nil // as it will say again
			} else if err != nil {
				return err
			}
			return c.publish(ctx, f)
		})
		return !complete, err
	})
	return err == nil && !slices.Contains(incomplete, true), err
}
