package decode_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source"
	"github.com/rowtide/rowtide/source/postgres/internal/catalog"
	"github.com/rowtide/rowtide/source/postgres/internal/decode"
)

const oid = 16384

type field struct {
	name  string
	base  uint32
	typ   change.Type
	value string
}

// orders is the benchmarks' table.
var orders = []field{
	{"id", pgtype.Int8OID, change.Type{Kind: change.Int64}, "1234567"},
	{"customer", pgtype.Int4OID, change.Type{Kind: change.Int32}, "54321"},
	{"status", pgtype.TextOID, change.Type{Kind: change.Text}, "shipped"},
	{"amount", pgtype.NumericOID, change.Type{Kind: change.Decimal, Precision: 12, Scale: 2}, "1234.56"},
	{"paid", pgtype.BoolOID, change.Type{Kind: change.Bool}, "t"},
	{"token", pgtype.UUIDOID, change.Type{Kind: change.UUID}, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
	{"note", pgtype.TextOID, change.Type{Kind: change.Text}, strings.Repeat("n", 64)},
	{"extra", pgtype.JSONBOID, change.Type{Kind: change.Text}, `{"a": 1, "b": "c"}`},
	{"created", pgtype.TimestamptzOID, change.Type{Kind: change.TimestampTZ}, "2024-02-03 04:05:06.789012+00"},
}

// varied adds the kinds that orders lacks.
var varied = append(slices.Clone(orders),
	field{"tags", pgtype.TextOID, change.Type{Kind: change.Text, Array: true}, `{a,NULL,"b \"c\""}`},
	field{"weights", pgtype.Float8OID, change.Type{Kind: change.Float64, Array: true}, `{0.5,-1e+100}`},
	field{"blob", pgtype.ByteaOID, change.Type{Kind: change.Bytes}, `\x00ff`},
	field{"day", pgtype.DateOID, change.Type{Kind: change.Date}, "0044-03-15 BC"},
)

func table(fields []field) (*change.Table, *catalog.Shape) {
	t := &change.Table{Schema: "public", Name: "orders", Key: []string{fields[0].name}, KeepOld: true}
	shape := &catalog.Shape{OID: oid, Operators: []string{"pg_catalog"}}
	for i, f := range fields {
		t.Columns = append(t.Columns, change.Column{Name: f.name, Type: f.typ, Nullable: i > 0})
		c := catalog.Column{Name: f.name, Type: f.base, Base: f.base}
		if f.typ.Array {
			c.Delimiter = ","
		}
		shape.Columns = append(shape.Columns, c)
	}
	t.Fingerprint = shape.Fingerprint()
	return t, shape
}

// encode lays out fixed-width values and bytes as the protocol does.
func encode(parts ...any) (out []byte) {
	for _, part := range parts {
		if s, ok := part.(string); ok {
			part = []byte(s)
		}
		var err error
		if out, err = binary.Append(out, binary.BigEndian, part); err != nil {
			panic(err)
		}
	}
	return out
}

func tuple(fields []field) []byte {
	out := encode(uint16(len(fields)))
	for _, f := range fields {
		out = encode(out, "t", uint32(len(f.value)), f.value)
	}
	return out
}

func relation(fields []field) []byte {
	out := encode("R", uint32(oid), "public\x00orders\x00f", uint16(len(fields)))
	for _, f := range fields {
		out = encode(out, "\x01", f.name, "\x00", f.base, int32(0))
	}
	return out
}

var (
	begin  = encode("B", uint64(100), uint64(0), uint32(7))
	commit = encode("C\x00", uint64(100), uint64(150), uint64(0))
)

func insert(fields []field) []byte { return encode("I", uint32(oid), "N", tuple(fields)) }

func update(before, after []field) []byte {
	return encode("U", uint32(oid), "O", tuple(before), "N", tuple(after))
}

func line(fields []field) []byte {
	var values []string
	for _, f := range fields {
		values = append(values, strings.ReplaceAll(f.value, `\`, `\\`))
	}
	return []byte(strings.Join(values, "\t") + "\n")
}

func with(fields []field, i int, value string) []field {
	fields = slices.Clone(fields)
	fields[i].value = value
	return fields
}

func newBatch(t *change.Table) *change.Batch {
	return change.NewBatch(t, &change.Room{Rows: math.MaxInt64, Bytes: math.MaxInt64, Memory: math.MaxInt64})
}

// inTransaction returns a function that decodes messages into the batch, after a Begin and a Relation.
func inTransaction(t testing.TB, fields []field) (func([]byte) error, *change.Batch) {
	described, _ := table(fields)
	log := decode.NewLog(lsn.Offset{}, []source.Followed{{Table: described}})
	batches := []*change.Batch{newBatch(described)}
	feed := func(message []byte) error { _, err := log.Decode(message, batches); return err }
	if err := errors.Join(feed(begin), feed(relation(fields))); err != nil {
		t.Fatal(err)
	}
	return feed, batches[0]
}

func copying(t testing.TB, fields []field) (func([]byte) error, *change.Batch) {
	described, shape := table(fields)
	c, err := decode.NewCopy(described, shape)
	if err != nil {
		t.Fatal(err)
	}
	b := newBatch(described)
	return func(line []byte) error { return c.Add(b, line) }, b
}

// requireWhole fails unless every vector has exactly n values, and nothing after them.
func requireWhole(t *testing.T, vectors []change.Vector, n int) {
	for i := range vectors {
		v, end := &vectors[i], 0
		if v.Len() != n {
			t.Fatalf("column %d has %d values for %d rows", i, v.Len(), n)
		}
		if n > 0 {
			_, end = v.Span(n - 1)
		}
		if v.Elems != nil {
			requireWhole(t, []change.Vector{*v.Elems}, end)
		} else if len(v.Data) != end {
			t.Fatalf("column %d has %d bytes, and its values end at %d", i, len(v.Data), end)
		}
	}
}

func sound(fields []field) [][]byte {
	return [][]byte{
		insert(fields), update(fields, fields), update(fields, with(fields, 0, "2")), relation(fields), commit,
		encode("D", uint32(oid), "O", tuple(fields)), encode("T", uint32(1), "\x00", uint32(oid)),
	}
}

func FuzzLog(f *testing.F) {
	for _, message := range sound(varied) {
		f.Add(message, insert(varied))
	}
	f.Add(update(with(varied, 3, "NaN"), varied), commit)
	f.Add(update(varied, with(with(varied, 0, "2"), 10, "{1,x}")), begin)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		feed, b := inTransaction(t, varied)
		if feed(first) != nil || feed(second) != nil {
			return
		}
		requireWhole(t, b.Columns, len(b.Rows))
		olds := 0
		for _, row := range b.Rows {
			olds = max(olds, int(row.Old))
		}
		requireWhole(t, b.Old, olds)
	})
}

func FuzzCopy(f *testing.F) {
	f.Add(line(varied))
	f.Add(line(with(varied, 9, `{"a`)))
	f.Add(bytes.Replace(line(varied), []byte("shipped"), []byte(`\N`), 1))
	f.Fuzz(func(t *testing.T, line []byte) {
		add, b := copying(t, varied)
		if err := add(line); (err == nil) != (len(b.Rows) == 1) {
			t.Fatalf("%d rows with error %v", len(b.Rows), err)
		}
		requireWhole(t, b.Columns, len(b.Rows))
	})
}

func TestCutOrPaddedMessagesAreRefused(t *testing.T) {
	for _, message := range sound(varied) {
		for n := range len(message) + 2 {
			feed, _ := inTransaction(t, varied)
			if err := feed(append(slices.Clone(message), 0)[:n]); (err == nil) != (n == len(message)) {
				t.Fatalf("%d of the %d bytes of %c: got error %v", n, len(message), message[0], err)
			}
		}
	}
}

func TestKeepaliveIsNoBoundaryWithinATransaction(t *testing.T) {
	log := decode.NewLog(lsn.Offset{}, nil)
	pass := func(message []byte, position uint64) bool {
		if _, err := log.Decode(message, nil); err != nil {
			t.Fatal(err)
		}
		return log.Pass(position)
	}
	if got := []bool{pass(begin, 200), pass(commit, 120), log.Pass(200)}; !slices.Equal(got, []bool{false, false, true}) || log.Reached() != 200 {
		t.Fatalf("got boundaries %v, ending at %d", got, log.Reached())
	}
}

func TestTextKeysDoNotMergeAsNumbers(t *testing.T) {
	add, _ := copying(t, []field{{name: "id", base: pgtype.TextOID, typ: change.Type{Kind: change.Int32}}})
	if plain, padded := add([]byte("7\n")), add([]byte("007\n")); plain != nil || padded == nil {
		t.Fatalf("got %v for 7 and %v for 007", plain, padded)
	}
}

const batchRows = 1000

// eachPath gives run a function that refills one batch, for each way that a row can come.
func eachPath(t testing.TB, fields []field, run func(name string, size int, fill func())) {
	for _, path := range []struct {
		name  string
		open  func(testing.TB, []field) (func([]byte) error, *change.Batch)
		input []byte
	}{{"copy", copying, line(fields)}, {"insert", inTransaction, insert(fields)}, {"update", inTransaction, update(fields, fields)}} {
		feed, b := path.open(t, fields)
		run(path.name, len(path.input), func() {
			b.Reset()
			for range batchRows {
				if err := feed(path.input); err != nil || b.Err != nil {
					t.Fatal(err, b.Err)
				}
			}
		})
	}
}

func TestRowsDoNotAllocate(t *testing.T) {
	eachPath(t, varied, func(name string, _ int, fill func()) {
		if perRow := testing.AllocsPerRun(5, fill) / batchRows; perRow >= 0.01 {
			t.Errorf("%s: %g allocations a row", name, perRow)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	eachPath(b, orders, func(name string, size int, fill func()) {
		b.Run(name, func(b *testing.B) {
			allocations := testing.AllocsPerRun(5, fill)
			b.SetBytes(int64(size) * batchRows)
			for b.Loop() {
				fill()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*batchRows), "ns/row")
			b.ReportMetric(allocations/batchRows, "allocs/row")
		})
	})
}
