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
	"github.com/rowtide/rowtide/internal/suggest"
)

func (a *app) resyncCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "resync [TABLE...]",
		Short: "Reload some tables, or the whole pipeline",
		Long: `Asks for a truncate-and-load job. Destination tables stay readable throughout, and lose only the rows that the
source lacks. With no table it reloads them all, which also recovers from a lost slot, a purged
binlog or lost state, and lets the next run use another kind of sink.
Readers of JSON lines are sent a truncate event, and then the rows.`,
		ValidArgsFunction: a.completeTables,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.resync(cmd.Context(), args) },
	}
}

func (a *app) resync(ctx context.Context, tables []string) error {
	// Passed over, the flag would turn a resync of one table into a reload of them all.
	if len(a.flags.Tables) > 0 && len(tables) == 0 {
		return usagef("--tables does not limit a resync: name the tables as arguments, or leave the flag out to reload them all")
	}
	cfg, err := a.load(config.StateOnly)
	if err != nil {
		return err
	}
	p, err := find(ctx, cfg)
	if errors.Is(err, errNoPipeline) && len(tables) == 0 {
		return a.resyncWithoutState(ctx, cfg)
	} else if err != nil {
		return err
	}
	defer p.store.Close()
	st, err := p.expected(ctx)
	if err != nil {
		return err
	}
	request, what := state.Request{Action: state.Resync}, fmt.Sprintf("reload every table of %q", p.name)
	if request.Objects, err = resolveAll(st, tables); err != nil {
		return err
	}
	if len(tables) > 0 {
		what = "reload " + strings.Join(request.Objects, ", ")
	}
	if err = a.ask(ctx, p, request, what); err == nil && st.Paused {
		a.say("The pipeline is paused, so the reload waits for `rowtide resume --continue`.")
	}
	return err
}

func (a *app) resyncWithoutState(ctx context.Context, cfg *config.Config) error {
	if cfg.Name == "" {
		return usagef("no pipeline has state in %s; to recover one whose state is lost, name it with --source, --name or -c", cfg.State)
	}
	s, err := store.Create(ctx, cfg.State)
	if err != nil {
		return err
	}
	defer s.Close()
	a.say("Pipeline %q has no state in %s, so it will start afresh.", cfg.Name, cfg.State)
	return a.ask(ctx, pipeline{s, cfg.Name}, state.Request{Action: state.Resync}, fmt.Sprintf("reload every table of %q", cfg.Name))
}

func resolveAll(st *state.State, tables []string) (names []string, err error) {
	for _, table := range tables {
		name, err := resolve(st, table)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

// resolve returns the object that a name means. One without a dot is in the source's default schema.
func resolve(st *state.State, name string) (string, error) {
	var known, elsewhere []string
	for _, o := range st.Objects {
		short := o.Name[strings.Index(o.Name, ".")+1:]
		home := o.Name == config.Qualify(st.Source, short)
		switch {
		case o.Name == name, home && short == name:
			return o.Name, nil
		case short == name:
			elsewhere = append(elsewhere, o.Name)
		case home:
			known = append(known, short)
		}
		known = append(known, o.Name)
	}
	hint := suggest.Hint(name, known)
	if len(elsewhere) > 0 {
		hint = suggest.Hint(elsewhere[0], elsewhere)
	} else if hint == "" {
		hint = "; `rowtide status` lists its tables"
	}
	return "", usagef("pipeline %q has no table %q%s", st.Name, config.Redact(name), hint)
}
