package postgres_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source"
)

func TestAnyKeyIsReadOnceInOrder(t *testing.T) {
	f := setUp(t, `CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy'); CREATE DOMAIN feeling AS mood;
		CREATE TYPE pair AS (a int, b text)`)
	// Only a build with ICU is sure to have a collation whose order is not that of the bytes.
	collation := f.query(`SELECT min(collname) FROM pg_collation WHERE collname IN ('en-x-icu', 'ucs_basic')`)[0]
	for i, key := range [][2]string{
		{"bigint", "g * 37 % 301 - 150"},
		{"uuid", "md5(g::text)::uuid"},
		{"text", `(ARRAY['', E'\\', '''', E'\t', E'\n', '"', 'é', '\N', '%s', '$1'])[g % 10 + 1] || repeat(' ', g / 10)`},
		{`text COLLATE "` + collation + `"`, "chr(65 + g % 26 + g % 2 * 32) || g"},
		{"char(8)", "g"},
		{"varchar(8)", "g"},
		{"float4", "g / 10.0"},
		{"numeric", "g / 7.0"},
		{"numeric(30,3)", "(g - 150) * 1e20 / 7"},
		{"bytea", "int4send(g * 255)"},
		{"timestamptz", "CASE g WHEN 1 THEN 'infinity' ELSE '0100-01-01 BC'::timestamptz + g * interval '99 years 1 microsecond' END"},
		{"date", "'0100-01-01 BC'::date + g * 9999"},
		{"inet", "'10.0.0.0'::inet + g"},
		{"bit(12)", "g::bit(12)"},
		{"text[]", `ARRAY[g::text, NULL, 'a "b\']`},
		{"pair", "ROW(g % 7, g)::pair"},
		{"citext", "chr(65 + g % 26 + g % 2 * 32) || g"},
		{"bool;int;text", "g % 2 = 0, g % 5, g"},
		{"feeling;int", "(enum_range(NULL::mood))[g % 3 + 1], g"},
		{"int;citext;int", "g % 2, chr(65 + g % 5 + g % 3 / 2 * 32), g"},
	} {
		t.Run(key[0], func(t *testing.T) {
			f := *f
			f.t = t
			var columns, names []string
			for k, typ := range strings.Split(key[0], ";") {
				columns, names = append(columns, fmt.Sprintf("k%d %s", k, typ)), append(names, fmt.Sprint("k", k))
			}
			name, order := fmt.Sprint("t", i), strings.Join(names, ", ")
			want := f.query(fmt.Sprintf(`CREATE TABLE %s (n int, %s, PRIMARY KEY (%s)); INSERT INTO %[1]s SELECT g, %[4]s FROM generate_series(1, 300) g;
				SELECT n FROM %[1]s ORDER BY %[3]s`, name, strings.Join(columns, ", "), order, key[1]))
			table := f.found(name).Table
			room := *boundless()
			room.Rows = 41
			chunks, err := f.tryLoad(table, 3, room)
			must(t, err)
			equal(t, firstColumn(chunks...), want)

			keys := f.load(table)[0]
			every := make([]int, 2*len(keys.Rows))
			for row := range every {
				every[row] = row / 2
			}
			again := change.NewBatch(table, boundless())
			must(t, f.Lookup(f.ctx, keys, every, again))
			equal(t, slices.Sorted(slices.Values(firstColumn(again))), slices.Sorted(slices.Values(want)))
		})
	}
}

func firstColumn(batches ...*change.Batch) (values []string) {
	for _, b := range batches {
		for row := range b.Rows {
			values = append(values, strings.TrimSpace(showValues(b.Table, b.Columns[:1], row)))
		}
	}
	return values
}

func sizes(batches []*change.Batch) (rows []int) {
	for _, b := range batches {
		rows = append(rows, len(b.Rows))
	}
	return rows
}

func TestReadStopsWhenTheRoomIsFull(t *testing.T) {
	// Each row takes 20 bytes on the wire.
	f := setUp(t, toasted+`INSERT INTO t SELECT g, 0, repeat('x', 11) FROM generate_series(10001, 11000) g`).choose("t")
	const plenty = 1 << 40
	for room, want := range map[change.Room][]int{
		{Rows: 500, Bytes: plenty, Memory: plenty}:      {500, 500},
		{Rows: 999, Bytes: plenty, Memory: plenty}:      {999, 1},
		{Rows: plenty, Bytes: 8001, Memory: plenty}:     {401, 401, 198},
		{Rows: plenty, Bytes: plenty, Memory: 84 * 600}: {600, 400},
	} {
		chunks, err := f.tryLoad(f.tables[0], 1, room)
		must(t, err)
		equal(t, sizes(chunks), want)
	}
}

func TestReadAbandonsRowsFarLargerThanExpected(t *testing.T) {
	f := setUp(t, `CREATE TABLE t (id int PRIMARY KEY, body text);
		INSERT INTO t SELECT g, repeat('x', CASE WHEN g > 200 THEN 1000000 ELSE 1 END) FROM generate_series(1, 220) g`).choose("t")
	room := *boundless()
	room.Bytes = 5_000_000
	chunks, err := f.tryLoad(f.tables[0], 1, room)
	must(t, err)
	equal(t, sizes(chunks), []int{205, 5, 5, 5})
	equal(t, firstColumn(chunks...), f.query(`SELECT id FROM t ORDER BY id`))
}

func TestSplit(t *testing.T) {
	f := setUp(t, partitioned+`CREATE TABLE skewed (id bigint PRIMARY KEY, pad text) WITH (autovacuum_enabled = off);
		INSERT INTO skewed SELECT g::bigint * g * g, repeat('x', 200) FROM generate_series(1, 40000) g`).choose("t", "skewed")
	ranges, rows, err := f.Split(f.ctx, f.tables[0], 4)
	must(t, err)
	equal(t, len(ranges)+int(rows), 0)

	f.exec(`INSERT INTO t VALUES (11, 1, 'b'), (1, 0, 'a')`)
	chunks, err := f.tryLoad(f.tables[0], 4, *boundless())
	must(t, err)
	lines(t, show(chunks...), "r 1 0 a", "r 11 1 b")

	ranges, rows, err = f.Split(f.ctx, f.tables[1], 4)
	must(t, err)
	equal(t, len(ranges), 4)
	// The margins are many standard deviations of the sample wide.
	if rows < 20000 || rows > 60000 {
		t.Errorf("estimated %d of 40000 rows", rows)
	}
	f.exec(`INSERT INTO skewed VALUES (1e18)`)
	total := 0
	for _, r := range ranges {
		b := change.NewBatch(f.tables[1], boundless())
		for done := false; !done; {
			b.Reset()
			r, done, err = f.Read(f.ctx, r, b)
			must(t, err)
			total += len(b.Rows)
		}
		if len(b.Rows) > 20000 {
			t.Errorf("a quarter holds %d of 40000 rows", len(b.Rows))
		}
	}
	equal(t, total, 40000)
}

func TestOddNamesAndInheritance(t *testing.T) {
	const name = `"a ""b"" %s"."it's.t"`
	f := setUp(t, `CREATE SCHEMA "a ""b"" %s"; CREATE TABLE `+name+` (rank int, "t %d" text, total int, PRIMARY KEY (total, rank));
		CREATE TABLE child () INHERITS (`+name+`); INSERT INTO child VALUES (0, 'child', 0)`).choose("it's.t").start().follow()
	f.exec(`INSERT INTO ` + name + ` VALUES (1, 'a', 2), (2, 'b', 1)`)
	chunks, err := f.tryLoad(f.tables[0], 2, *boundless())
	must(t, err)
	lines(t, show(chunks...), "r 2 b 1", "r 1 a 2")
	lines(t, show(f.drain()...), "c 1 a 2", "c 2 b 1")
}

func TestLookupFindsWhatTheLogLeftOut(t *testing.T) {
	f := setUp(t, toasted+`INSERT INTO t SELECT g, 0, repeat('x', 9000) FROM generate_series(1, 2) g`).choose("t").start().follow()
	f.exec(`UPDATE t SET id = 5 WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2; DELETE FROM t WHERE id = 2`)
	b := f.drain()[0]
	lines(t, show(b), "d* 1 - -", "c* 5 0 unchanged", "u 2 1 unchanged", "d 2 - -")
	into := change.NewBatch(f.tables[0], boundless())
	must(t, f.Lookup(f.ctx, b, []int{1, 2}, into))
	lines(t, show(into), "r 5 0 x×9000")
}

// whole returns the one range of the fixture's table, and a function that reads it into the batch.
func (f *fixture) whole() (*change.Batch, func() error) {
	ranges, _, err := f.Split(f.ctx, f.tables[0], 1)
	must(f.t, err)
	b := change.NewBatch(f.tables[0], boundless())
	return b, func() error { _, _, err := f.Read(f.ctx, ranges[0], b); return err }
}

const lockAwaited = `EXISTS (SELECT FROM pg_stat_activity WHERE datname = '$name' AND wait_event = 'relation')`

func TestReadBehindARewriteSeesTheRows(t *testing.T) {
	f := setUp(t, toasted+`INSERT INTO t VALUES (1, 1, 'a')`).choose("t")
	b, read := f.whole()
	ddl := f.session(`BEGIN; ALTER TABLE t ALTER n TYPE int USING n * 100`)
	wait := background(read)
	f.await(lockAwaited)
	f.on(ddl, "COMMIT")
	must(t, wait())
	lines(t, show(b), "r 1 100 a")
	lines(t, f.query(`SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass`), "0")
}

func TestReadGivesUpOnALock(t *testing.T) {
	f := setUp(t, toasted+`INSERT INTO t VALUES (1)`).choose("t")
	f.connect(f.db.URL + "?lock_timeout=50ms")
	_, read := f.whole()
	f.session(`BEGIN; LOCK t`)
	classified(t, read(), change.Transient, true)
}

func TestReadRefusesAChangedTable(t *testing.T) {
	for _, sql := range []string{`ALTER TABLE t ADD extra int`, `DROP TABLE t`, `ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL)`} {
		f := setUp(t, toasted+`INSERT INTO t VALUES (1)`).choose("t")
		_, read := f.whole()
		f.exec(sql)
		fails(t, read(), change.ErrTableChanged, "public.t")
	}
}

func TestReadRefusesAForeignRange(t *testing.T) {
	f := setUp(t, toasted).choose("t")
	_, _, err := f.Read(f.ctx, source.Range{Through: `["1","2"]`}, change.NewBatch(f.tables[0], boundless()))
	fails(t, err, change.ErrTableChanged, "range")
	_, _, err = f.Read(f.ctx, source.Range{Through: `["secret"]`}, change.NewBatch(f.tables[0], boundless()))
	classified(t, err, change.Permanent, true)
	equal(t, strings.Contains(err.Error(), "secret"), false)
}

func TestRowSecurityFailsTheRead(t *testing.T) {
	f := setUp(t, toasted+`INSERT INTO t VALUES (1); GRANT SELECT ON t TO PUBLIC`).choose("t")
	_, url := f.db.Role(t, "")
	f.connect(url)
	_, read := f.whole()
	f.exec(`ALTER TABLE t ENABLE ROW LEVEL SECURITY`)
	err := read()
	fails(t, err, nil, "row-level security")
	classified(t, err, change.Permanent, true)
}

func TestConnectionLimit(t *testing.T) {
	f := setUp(t, toasted+`INSERT INTO t VALUES (1); GRANT SELECT ON t TO PUBLIC`).choose("t")
	role, url := f.db.Role(t, "CONNECTION LIMIT 0")
	f.connect(url)
	_, err := f.Tables(f.ctx)
	classified(t, err, change.RateLimit, false)

	f.exec(`ALTER ROLE ` + role + ` CONNECTION LIMIT 1`)
	var waits []func() error
	for range 8 {
		waits = append(waits, background(func() error { _, err := f.tryLoad(f.tables[0], 1, *boundless()); return err }))
	}
	for _, wait := range waits {
		must(t, wait())
	}
}
