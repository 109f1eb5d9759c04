package engine

import (
	"slices"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/sink"
)

// batchOf makes a row of each pair of id and body, with versions from 1. The body "?" is unchanged.
func batchOf(values ...string) *change.Batch {
	b := change.NewBatch(tableOf("public", "a"), new(change.Room))
	for i, value := range values {
		if v := &b.Columns[i%2]; value == "?" {
			v.PushMissing(change.Unchanged)
		} else {
			v.Data = append(v.Data, value...)
			v.Push()
		}
		if i%2 == 1 {
			b.Add(change.Row{Op: change.Update, Version: lsn.Version{Lo: uint64(i/2 + 1)}}, 1)
		}
	}
	return b
}

func valuesOf(b *change.Batch) (values []string) {
	for row := range b.Rows {
		values = append(values, string(b.Columns[0].Value(row)), string(b.Columns[1].Value(row)))
	}
	return values
}

func TestHolesAreFilledByKey(t *testing.T) {
	logged, found := batchOf("1", "?", "2", "sent", "gone", "?", "3", "?", "1", "?"), batchOf("3", "three", "1", "one")
	holes := rowsWithHoles(logged)
	equal(t, holes, []int{0, 2, 3, 4})

	match, _ := matchHoles(logged, holes, found)
	whole, nulled := fillHoles(logged, 0, 5, match, found, sink.Options{Sweep: true})
	equal(t, valuesOf(whole), []string{"1", "one", "2", "sent", "3", "three", "1", "one"})
	equal(t, nulled, 0)

	unswept, nulled := fillHoles(logged, 1, 4, match, found, sink.Options{})
	equal(t, valuesOf(unswept), []string{"2", "sent", "gone", "", "3", "three"})
	equal(t, nulled, 1)
}

func TestDeletedRowIsKeptOnlyAsHistory(t *testing.T) {
	logged := batchOf("1", "?", "1", "")
	logged.Rows[1].Op = change.Delete
	for history, want := range map[bool]int64{false: 0, true: 1} {
		_, nulled := fillHoles(logged, 0, 2, map[int]int{0: -1}, batchOf(), sink.Options{Append: history})
		equal(t, nulled, want)
	}
}

func TestUpdatesOfOneLargeRowAreSpreadOverParts(t *testing.T) {
	logged := batchOf(slices.Repeat([]string{"1", "?"}, 100)...)
	match, _ := matchHoles(logged, rowsWithHoles(logged), batchOf("1", strings.Repeat("x", partBytes/4)))
	equal(t, len(match), 4)
}
