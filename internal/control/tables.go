package control

import (
	"slices"
	"strings"

	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/internal/suggest"
)

// Resolve returns the objects that some names mean, each once.
func Resolve(st *state.State, tables []string) (names []string, err error) {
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
	return "", Mistakef("pipeline %q has no table %q%s", st.Name, config.Redact(name), hint)
}
