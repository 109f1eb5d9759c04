package engine

import (
	"encoding/binary"

	"github.com/rowtide/rowtide/change"
)

// keyer returns a function that gives the key of a row of b, in bytes that are valid until its next call.
func keyer(b *change.Batch) func(row int) []byte {
	var columns []*change.Vector
	for _, name := range b.Table.Key {
		columns = append(columns, &b.Columns[b.Table.Index(name)])
	}
	var key []byte
	return func(row int) []byte {
		key = key[:0]
		for _, v := range columns {
			key = appendValue(key, v, row)
		}
		return key
	}
}

func keyOf(b *change.Batch, row int) string { return string(keyer(b)(row)) }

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
