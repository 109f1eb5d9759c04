package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/internal/store"
)

func (a *app) load(scope config.Scope) (*config.Config, error) {
	cfg, err := config.Load(a.flags.WithEnvironment(), scope)
	if err != nil {
		return nil, usageError{err}
	}
	return cfg, nil
}

// open returns a configuration with its source and sink, for the caller to close.
func (a *app) open(scope config.Scope) (*config.Config, error) {
	cfg, err := a.load(scope)
	if err != nil {
		return nil, err
	}
	if err := cfg.Open(); err != nil {
		return nil, usageError{err}
	}
	cfg.Logger = newLogger(a.stderr)
	return cfg, nil
}

// pipeline is one pipeline's saved state.
type pipeline struct {
	store *store.Store
	name  string
}

// errNoPipeline says that the state lacks the pipeline that was meant.
var errNoPipeline = errors.New("no pipeline")

// find opens the state of the pipeline that cfg names, or else of the only one. The caller closes the store.
func find(ctx context.Context, cfg *config.Config) (pipeline, error) {
	s, err := store.Open(ctx, cfg.State)
	if errors.Is(err, store.ErrNotFound) {
		return pipeline{}, noState(cfg)
	} else if err != nil {
		return pipeline{}, err
	}
	names, err := pipelineNames(ctx, s)
	switch held := strings.Join(names, ", "); {
	case err != nil:
	case slices.Contains(names, cfg.Name):
		return pipeline{s, cfg.Name}, nil
	case len(names) == 0:
		err = noState(cfg)
	case cfg.Name != "":
		err = usagef("%w %q in %s, which holds %s; choose with --name", errNoPipeline, cfg.Name, cfg.State, held)
	case len(names) == 1:
		return pipeline{s, names[0]}, nil
	default:
		err = usagef("%s holds several pipelines (%s); choose with --name", cfg.State, held)
	}
	s.Close()
	return pipeline{}, err
}

func noState(cfg *config.Config) error {
	return fmt.Errorf("%w has state in %s; start one with `rowtide run`, or name its folder with --state", errNoPipeline, cfg.State)
}

func pipelineNames(ctx context.Context, s *store.Store) (names []string, err error) {
	pipelines, err := s.Pipelines(ctx)
	for _, p := range pipelines {
		names = append(names, p.Name)
	}
	return names, err
}

// withPipeline makes the body of a command that needs only the state.
func (a *app) withPipeline(body func(ctx context.Context, p pipeline, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		cfg, err := a.load(config.StateOnly)
		if err != nil {
			return err
		}
		p, err := find(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		defer p.store.Close()
		return body(cmd.Context(), p, args)
	}
}

// expected returns the state, with Paused as it will be once the waiting requests are carried out. They are read
// first, so that one which is taken meanwhile is not missed.
func (p pipeline) expected(ctx context.Context) (*state.State, error) {
	requests, err := p.store.Requests(ctx, p.name)
	if err != nil {
		return nil, err
	}
	st, err := p.store.Load(ctx, p.name)
	if err != nil {
		return nil, err
	}
	for _, r := range requests {
		switch r.Action {
		case state.Pause:
			st.Paused = true
		case state.Resume, state.Continue:
			st.Paused = false
		}
	}
	return st, nil
}

// ask saves a request, and says who will carry it out. What continues the words "Asked to".
func (a *app) ask(ctx context.Context, p pipeline, r state.Request, what string) error {
	if err := p.store.Ask(ctx, p.name, r); err != nil {
		return fmt.Errorf("cannot save the request: %w", err)
	}
	who := "No process is running, so the next `rowtide run` or `rowtide sync` will carry it out."
	if p.store.Running(p.name) {
		who = "The running process will carry it out."
	}
	a.say("Asked to %s. %s", what, who)
	return nil
}
