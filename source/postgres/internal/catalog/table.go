package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source"
	"github.com/rowtide/rowtide/source/postgres/internal/session"
)

// Table is a table as the catalog has it now.
type Table struct {
	Access Access

	root  relation
	parts []relation
	types types
}

// Published is as in Shape, and empty unless the publication carries all of the table now.
func (t *Table) Published() string { return t.root.Published }

// Listed reports whether the publication names the table, even if it carries only part of it.
func (t *Table) Listed() bool { return t.root.Listed }

// SQL returns the quoted name.
func (t *Table) SQL() string { return t.root.sql() }

func (r *relation) sql() string { return session.Ident(r.Schema, r.Name) }
func (r *relation) id() string  { return r.Schema + "." + r.Name }
func (r *relation) home() bool  { return r.Schema == "public" }

// leaves returns the relations that hold the rows. They alone decide what is logged: identity is not inherited.
func (t *Table) leaves() []relation {
	return slices.DeleteFunc(append([]relation{t.root}, t.parts...), func(r relation) bool { return r.Kind == "p" })
}

// logs reports whether updates and deletes log the old values of the columns.
func (r *relation) logs(columns []string) bool {
	return r.Identity == "f" || slices.ContainsFunc(r.Indexes, func(x index) bool {
		identifies := r.Identity == "d" && x.Primary || r.Identity == "i" && x.Identity
		return identifies && !x.Deferrable && !slices.ContainsFunc(columns, func(c string) bool { return !slices.Contains(x.Columns, c) })
	})
}

// lacking returns the leaves that do not log the old values of the columns.
func (t *Table) lacking(columns []string) []relation {
	return slices.DeleteFunc(t.leaves(), func(r relation) bool { return r.logs(columns) })
}

func (t *Table) anyColumn(names []string, is func(attribute) bool) bool {
	return slices.ContainsFunc(t.root.Columns, func(a attribute) bool { return is(a) && slices.Contains(names, a.Name) })
}

func generated(a attribute) bool { return a.Generated }
func nullable(a attribute) bool  { return !a.NotNull }

// candidates returns the indexes that could be the key, best first.
func (t *Table) candidates() []index {
	return slices.DeleteFunc(slices.Clone(t.root.Indexes), func(x index) bool {
		return x.Deferrable || t.anyColumn(x.Columns, nullable) || t.anyColumn(x.Columns, generated)
	})
}

// keys returns the candidates by which the log identifies rows.
func (t *Table) keys() []index {
	return slices.DeleteFunc(t.candidates(), func(x index) bool { return len(t.lacking(x.Columns)) > 0 })
}

// key finds a saved key, which stays in use even if a better one has appeared. Failing that it returns the best, if any.
func (t *Table) key(saved []string) (key index, kept bool) {
	for i, x := range t.keys() {
		if slices.Equal(x.Columns, saved) {
			return x, true
		} else if i == 0 {
			key = x
		}
	}
	return key, false
}

func (t *Table) shape(key index) *Shape {
	s := &Shape{OID: t.root.OID, File: t.root.File, Highest: t.root.Highest, Operators: key.Operators, Published: t.root.Published}
	s.Spelling = map[string]string{}
	s.Full = !slices.ContainsFunc(t.leaves(), func(r relation) bool { return r.Identity != "f" })
	for _, a := range t.root.Columns {
		c, _ := t.types.column(a)
		s.Columns = append(s.Columns, c)
		t.types.spell(a.Type, s.Spelling)
	}
	for _, r := range t.parts {
		s.Parts = append(s.Parts, r.Part)
	}
	return s
}

// Found describes the table to the engine.
func (t *Table) Found() source.Found {
	key, _ := t.key(nil)
	return t.found(key)
}

func (t *Table) found(key index) source.Found {
	f := source.Found{Unfit: t.Unfit(), Table: &change.Table{
		Schema: t.root.Schema, Name: t.root.Name, Home: t.root.home(),
		Key: key.Columns, Partitioned: t.root.Kind == "p", Fingerprint: t.shape(key).Fingerprint(),
	}}
	for _, a := range t.root.Columns {
		if a.Generated {
			note := t.problem("compute it in the destination, or make it an ordinary column", "",
				"column %s of %s is generated, and is left out", a.Name, t.root.id())
			note.Warning = true
			f.Notes = append(f.Notes, *note)
			continue
		}
		_, proposed := t.types.column(a)
		c := change.Column{Name: a.Name, Type: proposed, Nullable: !a.NotNull, Declared: a.Declared}
		if slices.Contains(key.Columns, a.Name) {
			c.Default = a.Default
		}
		f.Table.Columns = append(f.Table.Columns, c)
	}
	for _, r := range t.leaves() {
		f.Rows += r.Rows
		f.Bytes += r.Bytes
	}
	return f
}

func (t *Table) problem(fix, sql, format string, args ...any) *change.Problem {
	return &change.Problem{Table: t.root.id(), Message: fmt.Sprintf(format, args...), Fix: fix, SQL: sql}
}

// name says which relation of the table is meant.
func (t *Table) name(r relation) string {
	if r.OID == t.root.OID {
		return r.id()
	}
	return fmt.Sprintf("partition %s of %s", r.id(), t.root.id())
}

// Unfit returns why the table cannot be replicated, or nil. Publishing an unfit table may make its updates fail.
func (t *Table) Unfit() *change.Problem {
	for _, r := range t.leaves() {
		switch {
		case r.Kind == "f":
			return t.problem("detach it, or leave the table out", "", "%s is a foreign table, whose changes are not logged", t.name(r))
		case r.Unlogged:
			return t.problem("leave the table out, or make it logged", alter([]relation{r}, "SET LOGGED"), "%s is unlogged", t.name(r))
		case r.Virtual && r.Identity == "f":
			return t.problem("identify its rows by a key", alter([]relation{r}, "REPLICA IDENTITY DEFAULT"),
				"%s has a virtual generated column and REPLICA IDENTITY FULL, so its updates would fail once it is published", t.name(r))
		}
	}
	if len(t.keys()) > 0 {
		return nil
	}
	if candidates := t.candidates(); len(candidates) > 0 {
		return t.unidentified(candidates[0])
	}
	return t.keyless()
}

func (t *Table) unidentified(key index) *change.Problem {
	identity := "USING INDEX " + session.Ident(key.Name)
	if key.Primary {
		identity = "DEFAULT"
	} else if t.root.Kind == "p" {
		identity = "FULL"
	}
	lacking := t.lacking(key.Columns)
	return t.problem("set its replica identity", alter(lacking, "REPLICA IDENTITY "+identity),
		"the replica identity of %s does not hold its key (%s)", t.name(lacking[0]), strings.Join(key.Columns, ", "))
}

func (t *Table) keyless() *change.Problem {
	for _, x := range t.root.Indexes {
		if x.Deferrable {
			return t.problem("make the constraint NOT DEFERRABLE, or add a unique index on NOT NULL columns", "",
				"the key %s of %s is deferrable, so two rows can share it within a transaction", x.Name, t.root.id())
		}
		if t.anyColumn(x.Columns, generated) {
			return t.problem("add a unique index on NOT NULL columns that are not generated", "",
				"the key %s of %s has a generated column", x.Name, t.root.id())
		}
	}
	return t.problem(fmt.Sprintf("add one (ALTER TABLE %s ADD PRIMARY KEY (...)), or leave the table out", t.SQL()), "",
		"%s has no primary key, and no unique index on NOT NULL columns", t.root.id())
}

// Unplaced returns a problem if the log lacks the old value of a column that places rows, or nil.
func (t *Table) Unplaced(saved *change.Table) *change.Problem {
	for _, c := range saved.Columns {
		if !c.Places {
			continue
		}
		if lacking := t.lacking([]string{c.Name}); len(lacking) > 0 {
			return t.problem("take the column out of order_by and partition_by, or log whole old rows", alter(lacking, "REPLICA IDENTITY FULL"),
				"column %s places rows in the destination, but the replica identity of %s does not hold it", c.Name, t.name(lacking[0]))
		}
	}
	return nil
}

func alter(relations []relation, action string) string {
	var statements []string
	for _, r := range relations {
		statements = append(statements, fmt.Sprintf("ALTER TABLE %s %s;", r.sql(), action))
	}
	return strings.Join(statements, "\n")
}
