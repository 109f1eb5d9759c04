// Package native encodes column buffers in ClickHouse's Native format, without allocating for a value.
//
// A Nullable column is all its null flags and then all its values; an Array is its end offsets and then its
// elements. Both match change.Vector, where a missing value keeps its place, so most columns are a plain copy.
package native

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/rowtide/rowtide/change"
)

var le = binary.LittleEndian

// Range is the lowest and the highest value of a type.
type Range struct{ Min, Max int64 }

// Limits are the dates and times that a server can hold.
type Limits struct{ Days, Micros Range }

// The two sets of limits that servers have.
var (
	Years1900To2299 = Limits{Range{-25567, 120529}, Range{-2208988800e6, 10413792000e6 - 1}}
	Years1To9999    = Limits{Range{-719162, 2932896}, Range{-62135596800e6, 253402300800e6 - 1}}
)

// Format is how a column is stored. An array is never Nullable, and its elements always are.
type Format struct {
	change.Type
	Nullable       bool
	LowCardinality bool
}

// Append appends v to buf, and counts the dates and times that it moved to the nearest limit.
func Append(buf []byte, v *change.Vector, f Format, limits Limits) (out []byte, clamped int64) {
	if f.LowCardinality {
		return appendDictionary(buf, v, f.Nullable), 0
	}
	if f.Array {
		for _, end := range v.Ends {
			buf = le.AppendUint64(buf, uint64(end))
		}
		v, f.Array, f.Nullable = v.Elems, false, true
	}
	if f.Nullable {
		for _, s := range v.States {
			buf = append(buf, flag(s != change.Present))
		}
	}
	if f.Width() == 0 {
		return appendStrings(buf, v), 0
	}
	buf = append(buf, v.Data...)
	values := buf[len(buf)-len(v.Data):]
	switch f.Kind {
	case change.Date:
		clamped = clampDays(values, limits.Days)
	case change.Timestamp, change.TimestampTZ:
		clamped = clampMicros(values, limits.Micros)
	case change.UUID:
		for ; len(values) > 0; values = values[8:] {
			le.PutUint64(values, bits.ReverseBytes64(le.Uint64(values)))
		}
	default:
	}
	return buf, clamped
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func appendStrings(buf []byte, v *change.Vector) []byte {
	buf = slices.Grow(buf, len(v.Data)+2*len(v.Ends))
	start := 0
	for _, end := range v.Ends {
		buf = binary.AppendUvarint(buf, uint64(end-start))
		buf = append(buf, v.Data[start:end]...)
		start = end
	}
	return buf
}

// appendDictionary gives each row an entry of its own. The server builds its own dictionary from ours in any case,
// so finding the duplicates here would only do that work twice. Entry 0 stands for NULL.
func appendDictionary(buf []byte, v *change.Vector, nullable bool) []byte {
	const uint32Keys, inlineEntries, replaceEntries = 2, 1 << 9, 1 << 10
	buf = le.AppendUint64(buf, uint32Keys|inlineEntries|replaceEntries)
	buf = le.AppendUint64(buf, uint64(v.Len()+1))
	buf = appendStrings(append(buf, 0), v)
	buf = le.AppendUint64(buf, uint64(v.Len()))
	for i, s := range v.States {
		key := uint32(i + 1)
		if nullable && s != change.Present {
			key = 0
		}
		buf = le.AppendUint32(buf, key)
	}
	return buf
}

func clampDays(values []byte, r Range) (clamped int64) {
	for ; len(values) > 0; values = values[4:] {
		if v := int64(int32(le.Uint32(values))); v < r.Min || v > r.Max {
			le.PutUint32(values, uint32(min(max(v, r.Min), r.Max)))
			clamped++
		}
	}
	return clamped
}

func clampMicros(values []byte, r Range) (clamped int64) {
	for ; len(values) > 0; values = values[8:] {
		if v := int64(le.Uint64(values)); v < r.Min || v > r.Max {
			le.PutUint64(values, uint64(min(max(v, r.Min), r.Max)))
			clamped++
		}
	}
	return clamped
}
