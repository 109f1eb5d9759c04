package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/testbed"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source"
	"github.com/rowtide/rowtide/source/internal/text"
	"github.com/rowtide/rowtide/source/postgres"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// hang turns a wait that would never end into a failure.
const hang = time.Minute

// toasted makes a table whose large bodies are stored out of line.
const toasted = `CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;`

// partitioned has a partition whose columns are in another order.
const partitioned = `CREATE TABLE t (id int PRIMARY KEY, n int, body text) PARTITION BY RANGE (id);
	CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (0) TO (10);
	CREATE TABLE p2 (body text, n int, id int NOT NULL); ALTER TABLE t ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20);`

// fixture plays the engine's part. Its slot and its publication are both named after its database.
type fixture struct {
	*postgres.Source
	t      testing.TB
	ctx    context.Context
	db     *testbed.PGDatabase
	memo   string
	from   lsn.Offset
	tables []*change.Table
	log    source.Log
}

func setUp(t testing.TB, sql string) *fixture { return setUpOn(t, testbed.Postgres(t), sql) }

func setUpOn(t testing.TB, db *testbed.PGDatabase, sql string) *fixture {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, db: db}
	f.exec(sql)
	f.connect(db.URL)
	return f
}

func (f *fixture) connect(url string) {
	f.t.Helper()
	src, err := postgres.New(postgres.Config{URL: url, Slot: f.db.Name, Publication: f.db.Name})
	must(f.t, err)
	f.t.Cleanup(func() { src.Close() })
	f.Source = src
}

// exec puts the fixture's name for $name, and runs each part between blank lines as a transaction.
func (f *fixture) exec(sql string) {
	f.t.Helper()
	for part := range strings.SplitSeq(sql, "\n\n") {
		f.query(part)
	}
}

func (f *fixture) query(sql string) []string {
	f.t.Helper()
	var lines []string
	for _, row := range f.db.Query(f.t, strings.ReplaceAll(sql, "$name", f.db.Name)) {
		lines = append(lines, strings.ReplaceAll(strings.Join(row, " "), testbed.Null, "NULL"))
	}
	return lines
}

// await returns once a condition in SQL holds.
func (f *fixture) await(condition string) {
	f.t.Helper()
	for !slices.Equal(f.query("SELECT "+condition), []string{"t"}) {
		if f.ctx.Err() != nil {
			f.t.Fatalf("it never came true: %s", condition)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// session runs statements on a connection that stays open.
func (f *fixture) session(sql string) *pgconn.PgConn {
	f.t.Helper()
	conn := f.db.Conn(f.t)
	f.on(conn, sql)
	return conn
}

func (f *fixture) on(conn *pgconn.PgConn, sql string) {
	f.t.Helper()
	must(f.t, conn.Exec(f.ctx, sql).Close())
}

func (f *fixture) found(name string) source.Found {
	f.t.Helper()
	all, err := f.Tables(f.ctx)
	must(f.t, err)
	i := slices.IndexFunc(all, func(found source.Found) bool { return found.Table.Name == name })
	if i < 0 {
		f.t.Fatalf("no table %s", name)
	}
	return all[i]
}

func (f *fixture) choose(names ...string) *fixture {
	f.t.Helper()
	f.tables = nil
	for _, name := range names {
		f.tables = append(f.tables, f.found(name).Table)
	}
	return f
}

func (f *fixture) tryStart(setup source.Setup) (err error) {
	setup.Tables, setup.Memo = f.tables, f.memo
	setup.Save = func(memo string) error { f.memo = memo; return nil }
	f.from, err = f.Start(f.ctx, setup)
	return err
}

func (f *fixture) start() *fixture {
	f.t.Helper()
	must(f.t, f.tryStart(source.Setup{}))
	for _, table := range f.tables {
		var err error
		table.Fingerprint, err = f.Include(f.ctx, f.memo, table)
		must(f.t, err)
	}
	return f
}

func (f *fixture) tryFollow() (source.Log, error) {
	var followed []source.Followed
	for _, table := range f.tables {
		followed = append(followed, source.Followed{Table: table})
	}
	return f.Follow(f.ctx, f.memo, f.from, followed)
}

// follow ends any earlier pass over the log, and begins one at f.from.
func (f *fixture) follow() *fixture {
	f.t.Helper()
	f.hangUp()
	var err error
	f.log, err = f.tryFollow()
	must(f.t, err)
	return f
}

func (f *fixture) hangUp() {
	f.t.Helper()
	if f.log != nil {
		must(f.t, f.log.Close())
		f.log = nil
		f.await("NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '$name' AND active)")
	}
}

func (f *fixture) status() error {
	_, err := f.Status(f.ctx, f.memo, func() lsn.Position { return f.from.Position })
	return err
}

func boundless() *change.Room {
	return &change.Room{Rows: math.MaxInt64, Bytes: math.MaxInt64, Memory: math.MaxInt64}
}

func (f *fixture) batches(room *change.Room) (batches []*change.Batch) {
	for _, table := range f.tables {
		batches = append(batches, change.NewBatch(table, room))
	}
	return batches
}

// tryDrain reads the log up to the present.
func (f *fixture) tryDrain() ([]*change.Batch, error) {
	mark, err := f.Mark(f.ctx)
	room := boundless()
	batches := f.batches(room)
	for err == nil && f.log.Reached() < mark.Value {
		_, err = f.log.Next(batches, room, time.Now().Add(time.Second))
	}
	return batches, err
}

func (f *fixture) drain() []*change.Batch {
	f.t.Helper()
	batches, err := f.tryDrain()
	must(f.t, err)
	return batches
}

// tryLoad reads a table in up to n ranges, and returns its chunks.
func (f *fixture) tryLoad(table *change.Table, n int, room change.Room) (chunks []*change.Batch, err error) {
	ranges, _, err := f.Split(f.ctx, table, n)
	for _, r := range ranges {
		for done := false; !done && err == nil; {
			chunk := change.NewBatch(table, new(room))
			r, done, err = f.Read(f.ctx, r, chunk)
			chunks = append(chunks, chunk)
		}
	}
	return chunks, err
}

func (f *fixture) load(table *change.Table) []*change.Batch {
	f.t.Helper()
	chunks, err := f.tryLoad(table, 1, *boundless())
	must(f.t, err)
	return chunks
}

// show gives a line for each row: its operation, with * if it moved, its values, and any old row after a bar.
func show(batches ...*change.Batch) (lines []string) {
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

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func lines(t testing.TB, got []string, want ...string) {
	t.Helper()
	equal(t, got, want)
}

// fails requires an error that has the text and, unless that is nil, wraps the target.
func fails(t testing.TB, err, target error, text string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want %v with %q", err, target, text)
	}
}

func classified(t testing.TB, err error, class change.Class, local bool) {
	t.Helper()
	if c, l := change.Classify(err); err == nil || c != class || l != local {
		t.Fatalf("got class %d and local %t, want %d and %t: %v", c, l, class, local, err)
	}
}

// background runs f, whose result the returned function waits for.
func background(f func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return func() error { return <-result }
}
