package postgres_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowtide/rowtide/internal/testbed"
	"github.com/rowtide/rowtide/lsn"
	st "github.com/rowtide/rowtide/source/internal/sourcetest"
	"github.com/rowtide/rowtide/source/postgres"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// toasted makes a table whose large bodies are stored out of line.
const toasted = `CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;`

// partitioned has a partition whose columns are in another order.
const partitioned = `CREATE TABLE t (id int PRIMARY KEY, n int, body text) PARTITION BY RANGE (id);
	CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (0) TO (10);
	CREATE TABLE p2 (body text, n int, id int NOT NULL); ALTER TABLE t ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20);`

// fixture plays the engine's part. Its slot and its publication are both named after its database.
type fixture struct {
	st.Driver
	db *testbed.PGDatabase
}

func setUp(t testing.TB, sql string) *fixture { return setUpOn(t, testbed.Postgres(t), sql) }

func setUpOn(t testing.TB, db *testbed.PGDatabase, sql string) *fixture {
	t.Helper()
	f := &fixture{st.NewDriver(t), db}
	f.exec(sql)
	f.connect(db.URL)
	return f
}

func (f *fixture) connect(url string) {
	f.T.Helper()
	f.Use(postgres.New(postgres.Config{URL: url, Slot: f.db.Name, Publication: f.db.Name}))
}

// exec puts the fixture's name for $name, and runs each part between blank lines as a transaction.
func (f *fixture) exec(sql string) {
	f.T.Helper()
	for part := range strings.SplitSeq(sql, "\n\n") {
		f.query(part)
	}
}

func (f *fixture) query(sql string) []string {
	f.T.Helper()
	var lines []string
	for _, row := range f.db.Query(f.T, strings.ReplaceAll(sql, "$name", f.db.Name)) {
		lines = append(lines, strings.ReplaceAll(strings.Join(row, " "), testbed.Null, "NULL"))
	}
	return lines
}

// await returns once a condition in SQL holds.
func (f *fixture) await(condition string) {
	f.T.Helper()
	for !slices.Equal(f.query("SELECT "+condition), []string{"t"}) {
		if f.Ctx.Err() != nil {
			f.T.Fatalf("it never came true: %s", condition)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// session runs statements on a connection that stays open.
func (f *fixture) session(sql string) *pgconn.PgConn {
	f.T.Helper()
	conn := f.db.Conn(f.T)
	f.on(conn, sql)
	return conn
}

func (f *fixture) on(conn *pgconn.PgConn, sql string) {
	f.T.Helper()
	st.Must(f.T, conn.Exec(f.Ctx, sql).Close())
}

func (f *fixture) choose(names ...string) *fixture {
	f.T.Helper()
	f.Choose(names...)
	return f
}

func (f *fixture) start() *fixture {
	f.T.Helper()
	f.Capture()
	return f
}

// follow ends any earlier pass over the log, and begins one at f.From.
func (f *fixture) follow() *fixture {
	f.T.Helper()
	f.hangUp()
	var err error
	f.Log, err = f.TryFollow()
	st.Must(f.T, err)
	return f
}

func (f *fixture) hangUp() {
	f.T.Helper()
	if f.Log != nil {
		st.Must(f.T, f.Log.Close())
		f.Log = nil
		f.await("NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '$name' AND active)")
	}
}

func (f *fixture) status() error {
	_, err := f.Status(f.Ctx, f.Memo, func() lsn.Position { return f.From.Position })
	return err
}
