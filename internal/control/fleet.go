// Package control finds pipelines in their states and makes requests of them, for the commands and the console alike.
package control

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/internal/store"
	"github.com/rowtide/rowtide/internal/suggest"
)

// Pipeline is one pipeline's saved state.
type Pipeline struct {
	Store *store.Store
	Name  string
}

// Member names a pipeline in a state. With no Name it stands for all that the state holds.
type Member struct{ State, Name string }

// Fleet is the pipelines that a console shows. A state is opened once it exists, since a first start makes it later.
type Fleet struct {
	members []Member
	mu      sync.Mutex
	stores  map[string]*store.Store
}

// NewFleet does no I/O.
func NewFleet(members ...Member) *Fleet {
	return &Fleet{members: members, stores: map[string]*store.Store{}}
}

// Pipelines lists those that have state, by name. A state that cannot be read does not hide the others.
func (f *Fleet) Pipelines(ctx context.Context) (found []Pipeline, err error) {
	for _, m := range f.members {
		more, memberErr := f.list(ctx, m)
		found, err = append(found, more...), errors.Join(err, memberErr)
	}
	slices.SortStableFunc(found, func(a, b Pipeline) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(found, func(a, b Pipeline) bool { return a.Name == b.Name }), err
}

// Find returns the named pipeline, or an error that wraps store.ErrNotFound.
func (f *Fleet) Find(ctx context.Context, name string) (Pipeline, error) {
	found, err := f.Pipelines(ctx)
	if i := slices.IndexFunc(found, func(p Pipeline) bool { return p.Name == name }); i >= 0 {
		return found[i], nil
	}
	if err != nil {
		return Pipeline{}, err
	}
	var known []string
	for _, p := range found {
		known = append(known, p.Name)
	}
	return Pipeline{}, missingf("there is no pipeline %q%s", config.Redact(name), suggest.Hint(name, known))
}

// Readable reports whether every state can be read. One that is yet to be made counts as empty.
func (f *Fleet) Readable(ctx context.Context) bool {
	_, err := f.Pipelines(ctx)
	return err == nil
}

// Replicating reports whether some member is served by a process, has started, and has not failed. A paused one counts,
// and one that fails does not spoil the rest, or a service that follows readiness would cut off the requests that mend them.
// The process may be another, so a standby passes too.
func (f *Fleet) Replicating(ctx context.Context) bool {
	return slices.ContainsFunc(f.members, func(m Member) bool {
		s, err := f.open(ctx, m.State)
		if err != nil || !s.Running(m.Name) {
			return false
		}
		all, err := s.Pipelines(ctx)
		return err == nil && slices.ContainsFunc(all, func(p state.Pipeline) bool {
			return p.Name == m.Name && !p.Failed && (p.Paused || !p.Checkpoint.IsZero())
		})
	})
}

func (f *Fleet) list(ctx context.Context, m Member) (found []Pipeline, err error) {
	s, err := f.open(ctx, m.State)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	all, err := s.Pipelines(ctx)
	for _, p := range all {
		if m.Name == "" || m.Name == p.Name {
			found = append(found, Pipeline{s, p.Name})
		}
	}
	return found, err
}

func (f *Fleet) open(ctx context.Context, place string) (*store.Store, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s := f.stores[place]; s != nil && s.Replaced() {
		s.Close()
		delete(f.stores, place)
	}
	if f.stores[place] == nil {
		s, err := store.Open(ctx, place)
		if err != nil {
			return nil, err
		}
		f.stores[place] = s
	}
	return f.stores[place], nil
}

// Close closes the states.
func (f *Fleet) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.stores {
		err = errors.Join(err, s.Close())
	}
	return err
}
