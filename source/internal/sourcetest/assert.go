package sourcetest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source/internal/text"
)

// Show gives a line for each row: its operation, with * if it moved, its values, and any old row after a bar.
func Show(batches ...*change.Batch) (lines []string) {
	for _, b := range batches {
		for i, row := range b.Rows {
			line := string(row.Op)
			if row.Moved {
				line += "*"
			}
			line += showValues(b.Table, b.Columns, i)
			if row.Old > 0 {
				line += " |" + showValues(b.Table, b.Old, int(row.Old)-1)
			}
			lines = append(lines, line)
		}
	}
	return lines
}

// FirstColumn gives each row's first value.
func FirstColumn(batches ...*change.Batch) (values []string) {
	for _, b := range batches {
		for row := range b.Rows {
			values = append(values, strings.TrimSpace(showValues(b.Table, b.Columns[:1], row)))
		}
	}
	return values
}

var missing = map[change.State]string{change.Null: "NULL", change.Absent: "-", change.Unchanged: "unchanged"}

func showValues(table *change.Table, vectors []change.Vector, row int) (line string) {
	for i := range vectors {
		value, isMissing := missing[vectors[i].States[row]]
		if !isMissing {
			value = string(text.Format(nil, table.Columns[i].Type, vectors[i].Value(row)))
		}
		if len(value) > 100 {
			value = fmt.Sprintf("%c×%d", value[0], len(value))
		}
		line += " " + value
	}
	return line
}

// Must requires no error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal requires equal values. An empty slice equals nil.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

// Lines requires exactly these lines.
func Lines(t testing.TB, got []string, want ...string) {
	t.Helper()
	Equal(t, got, want)
}

// Fails requires an error that has the text and, unless that is nil, wraps the target.
func Fails(t testing.TB, err, target error, text string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want %v with %q", err, target, text)
	}
}

// Classified requires an error of this class and reach.
func Classified(t testing.TB, err error, class change.Class, local bool) {
	t.Helper()
	if c, l := change.Classify(err); err == nil || c != class || l != local {
		t.Fatalf("got class %d and local %t, want %d and %t: %v", c, l, class, local, err)
	}
}

// Background runs f, whose result the returned function waits for.
func Background(f func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return func() error { return <-result }
}
