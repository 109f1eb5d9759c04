package source_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source"
	st "github.com/rowtide/rowtide/source/internal/sourcetest"
)

func testKeys(t *testing.T, d dialect) {
	awkward := []string{"", `\`, "'", "\t", "\n", `"`, "é", `\N`, "%s", "$1", "?", "😀", " ", "_"}
	mixedCase := func(i int) string { return fmt.Sprintf("'%c%d'", 'A'+i%26+i%2*32, i) }
	for name, c := range map[string]struct {
		types []string
		key   func(i int) string
	}{
		"integer": {[]string{"bigint"}, func(i int) string { return fmt.Sprint(int64(i*37%101-50) * (1<<57 + 1)) }},
		// Neighbours differ by less than a float64 can tell.
		"decimal":  {[]string{"decimal(30, 3)"}, func(i int) string { return fmt.Sprintf("%d00000000000000000000.%03d", i%3-1, i) }},
		"date":     {[]string{"date"}, func(i int) string { return time.Date(1000, 1, i*9999, 0, 0, 0, 0, time.UTC).Format("'2006-01-02'") }},
		"text":     {[]string{"varchar(20)"}, func(i int) string { return fmt.Sprintf("'%s%d'", d.escaper.Replace(awkward[i%len(awkward)]), i) }},
		"collated": {[]string{d.caseless}, mixedCase},
		"bytes":    {[]string{d.binary}, func(i int) string { return fmt.Sprintf(d.hex, append([]byte{byte(i / 2 * 5)}, make([]byte, i%2)...)) }},
		"composite": {[]string{"int", d.caseless, "int"},
			func(i int) string { return fmt.Sprint(i%2, ", ", mixedCase(i%5), ", ", -i) }},
	} {
		t.Run(name, func(t *testing.T) {
			var columns, names []string
			for k, typ := range c.types {
				columns, names = append(columns, fmt.Sprintf("k%d %s", k, typ)), append(names, fmt.Sprint("k", k))
			}
			key := strings.Join(names, ", ")
			f := d.setUp(t, fmt.Sprintf("CREATE TABLE keyed (n int, %s, PRIMARY KEY (%s))", strings.Join(columns, ", "), key),
				"INSERT INTO keyed"+values(100, func(i int) string { return fmt.Sprint(i, ", ", c.key(i)) }))
			f.Choose("keyed")
			want := slices.Concat(f.Query(t, "SELECT n FROM keyed ORDER BY "+key)...)
			st.Equal(t, f.loadInSteps(3, 7), want)

			keys, into := f.Load(f.Chosen[0])[0], change.NewBatch(f.Chosen[0], st.Boundless())
			var even []int
			for row := 0; row < len(keys.Rows); row += 2 {
				even = append(even, row)
			}
			st.Must(t, f.Lookup(f.Ctx, keys, even, into))
			st.Equal(t, len(st.FirstColumn(into)), len(even))
			for _, row := range even {
				st.Equal(t, slices.Contains(st.FirstColumn(into), want[row]), true)
			}
		})
	}
}

// loadInSteps reads the first column in n ranges and so many rows at a time. Between reads it keeps only what the
// engine would have saved, and the source that reads is not the one that split.
func (f *fixture) loadInSteps(n int, rows int64) (column []string) {
	f.T.Helper()
	ranges, _, err := f.Split(f.Ctx, f.Chosen[0], n)
	st.Must(f.T, err)
	st.Equal(f.T, len(ranges) <= n, true)
	f.Use(f.connect())
	for _, r := range ranges {
		for done := false; !done; {
			saved, err := json.Marshal(r)
			st.Must(f.T, err)
			var restored source.Range
			st.Must(f.T, json.Unmarshal(saved, &restored))
			st.Equal(f.T, restored, r)

			b := change.NewBatch(f.Chosen[0], st.Boundless())
			b.Room.Rows = rows
			r, done, err = f.Read(f.Ctx, restored, b)
			st.Must(f.T, err)
			st.Equal(f.T, int64(len(b.Rows)) <= rows, true)
			for _, row := range b.Rows {
				st.Equal(f.T, row, change.Row{Op: change.Read})
			}
			column = append(column, st.FirstColumn(b)...)
		}
	}
	return column
}

func testSplit(t *testing.T, d dialect) {
	f := d.setUp(t)
	ranges, _, err := f.Split(f.Ctx, f.Chosen[0], 4)
	st.Must(t, err)
	st.Equal(t, ranges, nil)

	f.exec(insert(2))
	st.Lines(t, f.loadInSteps(4, 1), "1", "2")

	// The key that a read stopped at need not be there when it goes on.
	ranges, _, err = f.Split(f.Ctx, f.Chosen[0], 1)
	st.Must(t, err)
	b := change.NewBatch(f.Chosen[0], st.Boundless())
	b.Room.Rows = 1
	rest, done, err := f.Read(f.Ctx, ranges[0], b)
	st.Must(t, err)
	st.Equal(t, done, false)
	f.exec("DELETE FROM t WHERE id = 1", "UPDATE t SET n = 5")
	b = change.NewBatch(f.Chosen[0], st.Boundless())
	_, _, err = f.Read(f.Ctx, rest, b)
	st.Must(t, err)
	st.Lines(t, st.Show(b), "r 2 5 row")
}

func testReadRooms(t *testing.T, d dialect) {
	f := d.setUp(t, insert(20))
	want := slices.Concat(f.Query(t, "SELECT id FROM t ORDER BY id")...)
	const plenty = 1 << 40
	for _, room := range []change.Room{{Rows: 1, Bytes: plenty, Memory: plenty}, {Rows: plenty, Bytes: 1, Memory: plenty}, {Rows: plenty, Bytes: plenty, Memory: 1}} {
		chunks, err := f.TryLoad(f.Chosen[0], 2, room)
		st.Must(t, err)
		st.Equal(t, st.FirstColumn(chunks...), want)
		st.Equal(t, slices.ContainsFunc(chunks, func(b *change.Batch) bool { return len(b.Rows) > 1 }), false)
	}
}

func testLookup(t *testing.T, d dialect) {
	f := d.setUp(t).follow()
	f.exec(insert(4))
	logged := f.Drain()[0]
	f.exec("UPDATE t SET n = 9 WHERE id = 1", "DELETE FROM t WHERE id = 2")
	into := change.NewBatch(f.Chosen[0], st.Boundless())
	st.Must(t, f.Lookup(f.Ctx, logged, []int{0, 1, 3}, into))
	st.Lines(t, slices.Sorted(slices.Values(st.Show(into))), "r 1 9 row", "r 4 0 row")
}

func testReadChangedTable(t *testing.T, d dialect) {
	for name, sql := range map[string]string{"added": "ALTER TABLE t ADD extra int", "type": d.widen, "dropped": "DROP TABLE t"} {
		t.Run(name, func(t *testing.T) {
			f := d.setUp(t, insert(1))
			_, read := f.Whole()
			f.exec(sql)
			err := read()
			st.Fails(t, err, change.ErrTableChanged, f.Chosen[0].ID())
			st.Classified(t, err, change.Permanent, true)
		})
	}
}
