package clickhouse

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/testbed"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/sink/clickhouse/internal/native"
	"github.com/rowtide/rowtide/sink/clickhouse/internal/sqltext"
)

func decimal(precision, scale int) change.Type {
	return change.Type{Kind: change.Decimal, Precision: precision, Scale: scale}
}

// samples hold each value as the server prints it.
var samples = []struct {
	typ    change.Type
	stored string
	values [3]string
}{
	{change.Type{Kind: change.Bool}, "Bool", [3]string{"true", "false", "true"}},
	{change.Type{Kind: change.Int8}, "Int8", [3]string{"-128", "0", "127"}},
	{change.Type{Kind: change.Int16}, "Int16", [3]string{"-32768", "1", "32767"}},
	{change.Type{Kind: change.Int32}, "Int32", [3]string{"-2147483648", "1", "2147483647"}},
	{change.Type{Kind: change.Int64}, "Int64", [3]string{"-9223372036854775808", "1", "9223372036854775807"}},
	{change.Type{Kind: change.Uint8}, "UInt8", [3]string{"0", "1", "255"}},
	{change.Type{Kind: change.Uint16}, "UInt16", [3]string{"0", "1", "65535"}},
	{change.Type{Kind: change.Uint32}, "UInt32", [3]string{"0", "1", "4294967295"}},
	{change.Type{Kind: change.Uint64}, "UInt64", [3]string{"0", "1", "18446744073709551615"}},
	{change.Type{Kind: change.Float32}, "Float32", [3]string{"-0.1", "inf", "3.4028235e38"}},
	{change.Type{Kind: change.Float64}, "Float64", [3]string{"5e-324", "nan", "-inf"}},
	{decimal(9, 2), "Decimal(9, 2)", [3]string{"-9999999.99", "0.01", "9999999.99"}},
	{decimal(10, 0), "Decimal(10, 0)", [3]string{"-9999999999", "0", "9999999999"}},
	{decimal(38, 38), "Decimal(38, 38)", [3]string{"-0." + nines(38), "0." + strings.Repeat("0", 37) + "1", "0." + nines(38)}},
	{decimal(76, 1), "Decimal(76, 1)", [3]string{"-" + nines(75) + ".9", "0.1", nines(75) + ".9"}},
	{change.Type{Kind: change.Date}, "Date32", [3]string{"1900-01-01", "1969-12-31", "2299-12-31"}},
	{change.Type{Kind: change.Timestamp}, timeType, [3]string{"1900-01-01 00:00:00.000000", "1969-12-31 23:59:59.999999", "2299-12-31 23:59:59.999999"}},
	{change.Type{Kind: change.TimestampTZ}, timeType, [3]string{"1970-01-01 00:00:00.000000", "2026-03-29 01:30:00.000001", "2263-01-01 00:00:00.000000"}},
	{change.Type{Kind: change.UUID}, "UUID", [3]string{"00112233-4455-6677-8899-aabbccddeeff", "00000000-0000-0000-0000-000000000001", "ffffffff-ffff-ffff-0000-000000000000"}},
	{change.Type{Kind: change.Bytes}, "String", [3]string{"\x00\xff\xfe", "", strings.Repeat("\x80", 128)}},
	{change.Type{Kind: change.Text}, "String", [3]string{"", "žluť 🐎 '\"\\\n", strings.Repeat("x", 200_000)}},
}

func nines(n int) string { return strings.Repeat("9", n) }

func TestEveryKindRoundTrips(t *testing.T) {
	var columns []change.Column
	rows := []row{put(1, 0), put(1, 1), put(1, 2), del(1, 3)}
	for i, s := range samples {
		c := func(prefix string) change.Column { return change.Column{Name: prefix + strconv.Itoa(i), Type: s.typ} }
		columns = append(columns, c("v"), nullable(c("n")), nullable(array(c("a"))))
		v := s.values
		rows[0].values = append(rows[0].values, v[0], v[0], []any{v[0], change.Null, v[2]})
		rows[1].values = append(rows[1].values, v[1], change.Null, change.Null)
		rows[2].values = append(rows[2].values, v[2], v[2], []any{v[1]})
		rows[3].values = append(rows[3].values, change.Absent, change.Absent, change.Absent)
	}
	bothProtocols(t, func(b *bed) {
		if adjusted := b.write(b.create(table("kinds", columns...)), rows...); adjusted != int64(len(samples)) {
			b.Errorf("adjusted %d values, want one NULL array of each of %d kinds", adjusted, len(samples))
		}
		for i, s := range samples {
			v := s.values
			b.expect(fmt.Sprintf("SELECT v%[1]d, n%[1]d, length(a%[1]d), a%[1]d[1], a%[1]d[2], a%[1]d[3] FROM kinds FINAL ORDER BY id", i),
				v[0]+"|"+v[0]+"|3|"+v[0]+"|NULL|"+v[2],
				v[1]+"|NULL|0|NULL|NULL|NULL",
				v[2]+"|"+v[2]+"|1|"+v[1]+"|NULL|NULL")
			b.expect(fmt.Sprintf("SELECT toTypeName(v%[1]d), toTypeName(n%[1]d), toTypeName(a%[1]d) FROM kinds WHERE _cdc_deleted", i),
				fmt.Sprintf("%[1]s|Nullable(%[1]s)|Array(Nullable(%[1]s))", s.stored))
		}
	})
}

func TestArraysWithNoElements(t *testing.T) {
	bothProtocols(t, func(b *bed) {
		tbl := table("t", array(col("a", change.Text)), array(col("u", change.UUID)), col("after", change.Text))
		b.write(b.create(tbl), put(1, 1, []any{}, []any{}, "x"))
		b.expect("SELECT a, u, after FROM t", "[]|[]|x")
	})
}

func TestDatesOutOfRangeAreAdjusted(t *testing.T) {
	bothProtocols(t, func(b *bed) {
		tbl := b.create(table("t", col("d", change.Date), nullable(col("ts", change.TimestampTZ)), array(col("a", change.Date))))
		adjusted := b.write(tbl,
			put(1, 1, change.MinDate, change.MinTimestamp, []any{change.MinDate, "2000-01-01"}),
			put(1, 2, change.MaxDate, change.MaxTimestamp, []any{change.MaxDate}),
			put(1, 3, "2000-01-01", change.Null, []any{}))
		if adjusted != 6 {
			b.Errorf("adjusted %d values, want 6", adjusted)
		}
		// The server's own parser clamps to the same bounds.
		b.expect("SELECT id FROM t WHERE d = toDate32('0001-01-01') AND a[1] = d AND toString(ts) IN ('0001-01-01 00:00:00.000000', '1900-01-01 00:00:00.000000')", "1")
		b.expect("SELECT id FROM t WHERE d = toDate32('9999-12-31') AND a[1] = d AND ts = toDateTime64('9999-12-31 23:59:59.999999', 6, 'UTC')", "2")
	})
}

func TestLimitsFollowTheServer(t *testing.T) {
	b := nativeBed(t)
	tbl := b.create(table("t", col("ts", change.Timestamp)))
	const last = "9999-12-31 23:59:59.999999"
	adjusted := b.write(tbl, put(1, 1, last))
	b.expect("SELECT ts = toDateTime64('"+last+"', 6, 'UTC'), toString(ts) != '"+last+"' FROM t", fmt.Sprint("1|", adjusted))

	b.sink.server.Load().limits = native.Years1900To2299
	if adjusted := b.write(tbl, put(2, 1, last), put(2, 2, "1899-12-31 23:59:59.999999")); adjusted != 2 {
		t.Errorf("adjusted %d values for an older server, want 2", adjusted)
	}
	b.expect("SELECT ts FROM t FINAL ORDER BY id", "2299-12-31 23:59:59.999999", "1900-01-01 00:00:00.000000")
}

func TestKeysAreNeverAdjusted(t *testing.T) {
	bothProtocols(t, func(b *bed) {
		keyed, placed := table("keyed", col("d", change.Date)), table("placed", col("d", change.Date))
		keyed.Key, placed.PartitionBy = []string{"id", "d"}, "toYear(d)"
		for _, tbl := range []sink.Table{keyed, placed} {
			tbl = b.create(tbl)
			expectError(b, b.tryWrite(tbl, put(1, 1, "2000-01-01"), put(1, 2, change.MaxDate)), failTable, `types: {"d": String}`)
			b.write(tbl, put(1, 3, "2000-01-01"))
			b.expect("SELECT id FROM "+tbl.Name, "3")
		}
	})
}

func TestPartialRowsAreRefused(t *testing.T) {
	b := nativeBed(t)
	tbl := b.create(items())
	expectError(t, b.tryWrite(tbl, put(1, 1, change.Null)), tableChanged, `"name"`)
	expectError(t, b.tryWrite(tbl, put(1, 1, change.Unchanged)), failTable, `"name"`)
	expectError(t, b.tryWrite(tbl, put(1, 1, change.Absent)), failTable, `"name"`)
	expectError(t, b.tryWrite(tbl, del(1, change.Absent, "x")), failTable, `"id"`)
	_, err := b.sink.Write(t.Context(), tbl, batch(table("items", col("name", change.Int8)), put(1, 1, 1)), loadTime)
	expectError(t, err, tableChanged)
	b.expect("SELECT count() FROM items", "0")
}

func TestOverrides(t *testing.T) {
	source := table("t", col("amount", change.Text), col("tag", change.Text), nullable(col("note", change.Text)),
		array(col("codes", change.Text)), col("day", change.Date))
	source.Types = map[string]string{
		"amount": "Decimal(20,4)", "tag": "LowCardinality(String)", "note": "LowCardinality(String)",
		"codes": "Array(UInt16)", "day": "String",
	}
	bothProtocols(t, func(b *bed) {
		tbl := b.create(source)
		rows := []row{put(1, 1, "1.2345", "a", "", []any{7}, "infinity"), put(1, 2, 0, "", change.Null, []any{}, "x")}
		for id := 3; id <= 1000; id++ {
			rows = append(rows, put(1, id, 0, "a", strconv.Itoa(id%300), []any{}, ""))
		}
		b.write(tbl, append(rows, del(1, 0, change.Absent, change.Absent, change.Absent, change.Absent, change.Absent))...)
		b.expect("SELECT * EXCEPT '^_cdc' FROM t FINAL WHERE id < 4 ORDER BY id", "1|1.2345|a||[7]|infinity", "2|0||NULL|[]|x", "3|0|a|3|[]|")
		b.expect("SELECT tag, count(), countIf(note = toString(id % 300)) FROM t FINAL GROUP BY tag ORDER BY tag", "|1|0", "a|999|998")
		b.expect("SELECT DISTINCT * EXCEPT '^_cdc' APPLY toTypeName FROM t",
			"Int64|Decimal(20, 4)|LowCardinality(String)|LowCardinality(Nullable(String))|Array(Nullable(UInt16))|String")
	})
}

var hostileNames = []string{
	"back`tick", `back\slash`, `ends\`, `\x41`, "price (usd)", "1) x", "x(", "a,b", "a.b", "it's", `"quoted"`, "žluť 🐎", "new\nline", " ",
	"?", "$1", "@x", "{x:Int8}", "-- c", "/* c", "; DROP TABLE t", "a SETTINGS x=1", "VALUES", "x FORMAT CSV", "select", "%s", "_part", "../up", "NULL",
}

func TestHostileIdentifiers(t *testing.T) {
	var columns []change.Column
	values := []any{1}
	for _, name := range hostileNames {
		columns, values = append(columns, col(name, change.Text)), append(values, name)
	}
	bothProtocols(t, func(b *bed) {
		name := strings.Join(hostileNames[:14], "")
		first := table(name, columns[:10]...)
		first.Owner, first.Key, first.PartitionBy = strings.Join(hostileNames, ""), []string{"x(", "back`tick", "id"}, "length(`back``tick`)"
		b.write(b.create(first), put(1, values[:11]...))

		all := first
		all.Table = table(name, columns...).Table
		all.Key = first.Key
		all = b.create(all)
		b.write(all, put(2, values...))
		must(b, b.sink.Sweep(b.Context(), all, at(2)))
		b.expect("SELECT name FROM system.tables WHERE database = currentDatabase()", name)
		b.expect("SELECT name FROM system.columns WHERE database = currentDatabase() AND type = 'String' ORDER BY position", hostileNames...)
		b.expect("SELECT * EXCEPT '^_cdc' FROM "+sqltext.Name(name), "1|"+strings.Join(hostileNames, "|"))
		if epoch, err := b.sink.Epoch(b.Context()); epoch != 1 {
			b.Errorf("Epoch = %d, %v, want 1", epoch, err)
		}
	})
}

func TestHostileDatabaseName(t *testing.T) {
	db := testbed.ClickHouse(t)
	name := db.Name + " `(x).'"
	t.Cleanup(func() { db.Exec(t, "DROP DATABASE IF EXISTS "+sqltext.Name(name)+" SYNC") })
	for protocol, url := range urls(db) {
		b := newBed(t, db, url+"%20%60(x).'")
		b.write(b.create(table(protocol)), put(1, 7))
		b.expect("SELECT id FROM "+sqltext.Name(name)+"."+protocol, "7")
	}
}
