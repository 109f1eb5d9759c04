package clickhouse

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/sink/clickhouse/internal/sqltext"
)

// obstacle returns why l cannot use the existing table d, however its columns are altered, or nil.
func (l *layout) obstacle(d *destination) *change.Problem {
	if p := l.foreign(d); p != nil {
		return p
	}
	if reason := l.misplaced(d); reason != "" {
		return l.moveAside(reason, "move it aside, or remove it with DROP TABLE "+l.table())
	}
	for _, want := range l.columns {
		have, ok := d.column(want.name)
		switch {
		case !ok || have.typ == want.typ:
		case have.sorts || have.partitions || want.encode != nil:
			return l.moveAside(fmt.Sprintf("cannot change its column %q from %s to %s", want.name, have.typ, want.typ),
				"move it aside, or remove it with DROP TABLE "+l.table())
		case !l.Sweep:
			return l.moveAside(fmt.Sprintf("has the column %q as %s, not %s, in rows that a reload would not replace", want.name, have.typ, want.typ),
				fmt.Sprintf("convert them with ALTER TABLE %s MODIFY COLUMN %s %s, or move the table aside", l.table(), sqltext.Name(want.name), want.typ))
		}
	}
	return nil
}

// moveAside's statement keeps the data, since an administrator may run it unread.
func (l *layout) moveAside(reason, fix string) *change.Problem {
	return &change.Problem{
		Table:   l.ID(),
		Message: "the ClickHouse table " + l.table() + " " + reason,
		Fix:     fix,
		SQL:     fmt.Sprintf("RENAME TABLE %s TO %s.%s;", l.table(), sqltext.Name(l.database), sqltext.Name(l.name+"_old")),
	}
}

func (l *layout) foreign(d *destination) *change.Problem {
	const fix = "choose another name with `rename`, or move that table aside"
	switch {
	case d.mark.Format > markFormat:
		return l.moveAside("was made by a newer rowtide", "upgrade rowtide, "+fix)
	case d.mark.Format != markFormat:
		return l.moveAside("was not made by rowtide", fix)
	}
	for _, w := range d.mark.Writers {
		if w != l.writer() && (l.Sweep || d.mark.Sweep) {
			return l.moveAside(fmt.Sprintf("belongs to %s of %q, and only tables with `sweep: false` can share one", w.Table, w.Owner), fix)
		}
	}
	return nil
}

// misplaced says how d differs from l in which rows replace one another. No ALTER can change that.
func (l *layout) misplaced(d *destination) string {
	modes := map[bool]string{false: "merge", true: "append"}
	switch {
	case d.mark.Append != l.Append:
		return fmt.Sprintf("is in %s mode, not %s", modes[d.mark.Append], modes[l.Append])
	case !slices.Equal(d.mark.Order, l.order):
		return fmt.Sprintf("is ordered by %q, not %q", d.mark.Order, l.order)
	case d.mark.Partition != l.partition:
		return fmt.Sprintf("is partitioned by %q, not %q", d.mark.Partition, l.partition)
	}
	// The comment may have been copied to a table of another make. Replicated engines put arguments before ours.
	engine, arguments, _ := strings.Cut(d.engine, "(")
	arguments, _, _ = strings.Cut(arguments, ")")
	if !strings.HasSuffix(engine, "ReplacingMergeTree") || !strings.HasSuffix(arguments, l.engineArguments()) {
		return "does not have the engine ReplacingMergeTree(" + l.engineArguments() + ")"
	}
	for _, c := range d.columns {
		if c.sorts != slices.Contains(l.order, c.name) || c.partitions && !slices.Contains(l.placing, c.name) {
			return fmt.Sprintf("is not ordered and partitioned as its comment says, given its column %q", c.name)
		}
	}
	return ""
}

// alterations returns the ALTER actions that give d the columns of l, if nothing is an obstacle. They lose values
// only in a sweeping table, where the reload that follows replaces every row.
func (l *layout) alterations(d *destination) (actions []string) {
	for _, have := range d.columns {
		if l.Sweep && !have.computed && l.Index(have.name) < 0 && !isMetadata(have.name) {
			actions = append(actions, "DROP COLUMN "+sqltext.Name(have.name))
		}
	}
	place := "FIRST"
	for _, want := range l.columns {
		name := sqltext.Name(want.name)
		add := fmt.Sprintf("ADD COLUMN IF NOT EXISTS %s %s %s", name, want.typ, place)
		switch have, ok := d.column(want.name); {
		case !ok:
			actions = append(actions, add)
		case have.typ == want.typ:
		case widens(have.typ, want.typ):
			actions = append(actions, fmt.Sprintf("MODIFY COLUMN %s %s", name, want.typ))
		default:
			// A conversion that fails on one value would leave a mutation that blocks every later one.
			actions = append(actions, "DROP COLUMN "+name, add)
		}
		place = "AFTER " + name
	}
	return actions
}

// drift says how d differs from what Create left for l, or returns "".
func (l *layout) drift(d *destination) string {
	if p := l.obstacle(d); p != nil {
		return p.Message
	}
	table := "the ClickHouse table " + l.table()
	if d.mark.UUID != d.uuid || !slices.Contains(d.mark.Writers, l.writer()) {
		return table + " was replaced by another of that name"
	}
	if actions := l.alterations(d); len(actions) > 0 {
		return table + " has other columns, and needs " + actions[0]
	}
	return ""
}
