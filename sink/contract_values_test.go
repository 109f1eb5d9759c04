package sink_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/sink"
)

// everyKind has each type plain, nullable and in an array.
func everyKind() sink.Table {
	t := table("kinds")
	t.Columns = t.Columns[:1]
	var types []change.Type
	for _, kind := range []change.Kind{
		change.Bool, change.Int8, change.Int16, change.Int32, change.Int64, change.Uint8, change.Uint16, change.Uint32, change.Uint64,
		change.Float32, change.Float64, change.Date, change.Timestamp, change.TimestampTZ, change.UUID, change.Bytes, change.Text,
	} {
		types = append(types, change.Type{Kind: kind})
	}
	for _, precision := range []int{9, 18, 38, 76} {
		types = append(types, change.Type{Kind: change.Decimal, Precision: precision, Scale: 2})
	}
	for _, typ := range types {
		name, array := fmt.Sprint(typ.Kind, "_", typ.Precision), typ
		array.Array = true
		t.Columns = append(t.Columns, change.Column{Name: name, Type: typ},
			change.Column{Name: name + "_null", Type: typ, Nullable: true}, change.Column{Name: name + "_array", Type: array, Nullable: true})
	}
	return t
}

// pushRandom keeps a tame value fit for a key.
func pushRandom(r *rand.Rand, v *change.Vector, c change.Column, tame bool) {
	if c.Nullable && r.IntN(4) == 0 {
		v.PushMissing(change.Null)
		return
	}
	value := make([]byte, c.Type.Width())
	for i := range r.IntN(len(value) + 1) {
		value[i] = byte(r.Uint32())
	}
	odd := []float64{math.NaN(), math.Inf(-1), math.Copysign(0, -1), 1.5}[r.IntN(4)]
	switch kind := c.Type.Kind; {
	case c.Type.Array:
		c.Type.Array, c.Nullable = false, true
		for range r.IntN(3) {
			pushRandom(r, v.Elems, c, tame)
		}
	case kind == change.Bool:
		value[0] &= 1
	case kind == change.Text || kind == change.Bytes:
		for range r.IntN(4) {
			value = append(value, []string{"\x00", `"`, `\`, "é", "😀", "null", ",", "}"}[r.IntN(8)]...)
		}
	case kind == change.Float32 && r.IntN(2) == 0:
		binary.LittleEndian.PutUint32(value, math.Float32bits(float32(odd)))
	case kind == change.Float64 && r.IntN(2) == 0:
		binary.LittleEndian.PutUint64(value, math.Float64bits(odd))
	case kind == change.Decimal, kind == change.Date, kind == change.Timestamp, kind == change.TimestampTZ:
		// The rest is the sign, so that the value is in range.
		size, sign := len(value)/2, byte(-r.IntN(2))
		if kind == change.Date {
			size = 1
		}
		for i := size; i < len(value); i++ {
			value[i] = sign
		}
		if !tame && kind != change.Decimal && r.IntN(3) == 0 { // an infinity
			for i := range value {
				value[i] = sign
			}
			value[len(value)-1] ^= 0x80
		}
	}
	v.Data = append(v.Data, value...)
	v.Push()
}

func randomRows(t sink.Table, rows int) *change.Batch {
	r, written := rand.New(rand.NewPCG(1, 2)), change.NewBatch(t.Table, new(change.Room))
	for id := range rows {
		written.Columns[0].Data = binary.LittleEndian.AppendUint64(written.Columns[0].Data, uint64(id))
		written.Columns[0].Push()
		for i := 1; i < len(t.Columns); i++ {
			pushRandom(r, &written.Columns[i], t.Columns[i], t.Identifies(i))
		}
		written.Add(change.Row{Op: change.Insert, Version: at(1)}, 1)
	}
	return written
}

func (b *bed) writeRandom(t sink.Table, rows int) *change.Batch {
	b.Helper()
	must(b.T, b.sink.Create(b.Context(), t))
	written := randomRows(t, rows)
	_, err := b.sink.Write(b.Context(), t, written, time.Now())
	must(b.T, err)
	return written
}
