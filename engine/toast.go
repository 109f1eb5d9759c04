package engine

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/engine/internal/rules"
	"github.com/rowtide/rowtide/internal/state"
)

// An update that leaves out a large value is small in the log, but not once it is whole. So rows are completed and
// written a part at a time: the first part is small, and the next ones are sized by what the last one weighed.
const (
	firstLookup   = 16
	largestLookup = 4096
	lookupBytes   = 8 << 20
)

// writeWhole stores log rows, having first looked up in the source the values that the log left out. A value may
// then be newer than its row, but the change that made it so follows in the log.
func (p *pipeline) writeWhole(ctx context.Context, t rules.Task, d destination, b *change.Batch) (total state.Counts, err error) {
	write := func(part *change.Batch) error {
		return p.retry(ctx, t, func() error {
			counts, err := p.write(ctx, d, part)
			total.Add(counts)
			return err
		})
	}
	holes := rowsWithHoles(b)
	if len(holes) == 0 {
		err = write(b)
		return total, err
	}
	for from, size := 0, firstLookup; len(holes) > 0; {
		some := holes[:min(size, len(holes))]
		holes = holes[len(some):]
		var found *change.Batch
		err := p.retry(ctx, t, func() error {
			found = change.NewBatch(b.Table, new(change.Room))
			return p.Source.Lookup(ctx, b, some, found)
		})
		if err != nil {
			return total, err
		}
		to := len(b.Rows)
		if len(holes) > 0 {
			to = holes[0]
		}
		part, nulled := fillHoles(b, from, to, some, found, d.Append)
		if err := write(part); err != nil {
			return total, err
		}
		total.Adjusted += nulled
		from = to
		size = int(max(1, min(lookupBytes/(found.Bytes/int64(max(len(found.Rows), 1))+1), int64(8*size), largestLookup)))
	}
	return total, nil
}

func rowsWithHoles(b *change.Batch) (rows []int) {
	for i := range b.Columns {
		for row, s := range b.Columns[i].States {
			if s == change.Unchanged {
				rows = append(rows, row)
			}
		}
	}
	slices.Sort(rows)
	return slices.Compact(rows)
}

// fillHoles returns rows from up to to, made whole. A row that is gone from the source has its end further on in
// the log, so it is dropped; but history keeps it, with the lost values as NULL, which it counts.
func fillHoles(b *change.Batch, from, to int, holes []int, found *change.Batch, history bool) (whole *change.Batch, nulled int64) {
	present := map[string]int{}
	for row := range found.Rows {
		present[keyOf(found, row)] = row
	}
	match := map[int]int{}
	for _, row := range holes {
		if at, ok := present[keyOf(b, row)]; ok {
			match[row] = at
		} else {
			match[row] = -1
		}
	}
	keep := func(row int) bool { return from <= row && row < to && (history || match[row] >= 0) }
	whole = copyRows(b, keep, func(into *change.Vector, row, column int) {
		if at := match[row]; at >= 0 {
			into.PushFrom(&found.Columns[column], at)
		} else {
			into.PushMissing(change.Absent)
			nulled++
		}
	})
	return whole, nulled
}

func keyOf(b *change.Batch, row int) string {
	var key []byte
	for _, name := range b.Table.Key {
		key = appendValue(key, &b.Columns[b.Table.Index(name)], row)
	}
	return string(key)
}

func appendValue(key []byte, v *change.Vector, i int) []byte {
	start, end := v.Span(i)
	key = binary.AppendUvarint(append(key, byte(v.States[i])), uint64(end-start))
	if v.Elems == nil {
		return append(key, v.Value(i)...)
	}
	for ; start < end; start++ {
		key = appendValue(key, v.Elems, start)
	}
	return key
}
