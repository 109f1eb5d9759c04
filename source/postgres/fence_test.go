package postgres_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/testbed"
	"github.com/rowtide/rowtide/lsn"
)

// fenceBehind requires a fence to wait for a blocker whose description has the text, and then calls release.
func (f *fixture) fenceBehind(text string, release func()) (floor lsn.Offset) {
	f.t.Helper()
	released := false
	floor, err := f.Fence(f.ctx, func(blocker string) {
		if !released && strings.Contains(blocker, text) {
			released = true
			release()
		}
	})
	must(f.t, err)
	equal(f.t, released, true)
	return floor
}

func TestFenceWaitsForAWriterFromBeforeTheTableWasPublished(t *testing.T) {
	f := setUp(t, toasted).start()
	writer := f.session(`BEGIN; INSERT INTO t VALUES (1)`)
	_, err := f.Include(f.ctx, f.memo, f.choose("t").tables[0])
	must(t, err)
	f.fenceBehind(fmt.Sprint("process ", writer.PID()), func() { f.on(writer, `INSERT INTO t VALUES (2); COMMIT`) })
	lines(t, firstColumn(f.load(f.tables[0])...), "1", "2")
}

func TestFenceIgnoresOtherDatabasesAndReaders(t *testing.T) {
	f := setUp(t, toasted)
	setUp(t, toasted).session(`BEGIN; INSERT INTO t VALUES (1)`)
	f.session(`BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t`)
	_, err := f.Fence(f.ctx, nil)
	must(t, err)
}

func TestCommitThatIsLoggedButNotVisible(t *testing.T) {
	t.Parallel()
	db := testbed.OwnPostgres(t, "synchronous_standby_names=ghost", "synchronous_commit=local", "max_prepared_transactions=1")
	// Transaction ids beyond 32 bits are the ones that the log cuts short.
	db.Server.Stop(t, "fast")
	serverProgram(t, db, "pg_resetwal", "-e", "3", db.Server.DataDir)
	db.Server.Start(t)
	f := setUpOn(t, db, toasted+`INSERT INTO t VALUES (1, 0)`).choose("t").start().follow()

	committed := background(func() error { _, err := db.TryQuery(`SET synchronous_commit = on; UPDATE t SET n = 1`); return err })
	f.await(`EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')`)
	logged := f.drain()[0]
	lines(t, show(logged), "u 1 1 NULL")
	lines(t, f.query(`SELECT n FROM t`), "0")

	into := change.NewBatch(f.tables[0], boundless())
	brief, cancel := context.WithTimeout(f.ctx, 200*time.Millisecond)
	defer cancel()
	fails(t, f.Lookup(brief, logged, []int{0}, into), context.DeadlineExceeded, "")

	floor := f.fenceBehind("process", func() { f.exec(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`) })
	equal(t, floor.Value > logged.Rows[0].Version.Value(), true)
	lines(t, show(f.load(f.tables[0])...), "r 1 1 NULL")
	must(t, f.Lookup(f.ctx, logged, []int{0}, into))
	lines(t, show(into), "r 1 1 NULL")
	must(t, committed())

	f.exec(`BEGIN; UPDATE t SET n = 2; PREPARE TRANSACTION 'pending'`)
	f.fenceBehind("prepared as 'pending'", func() { f.exec(`COMMIT PREPARED 'pending'`) })
	lines(t, show(f.load(f.tables[0])...), "r 1 2 NULL")
}

func TestRowsThatWereReadSurviveACrash(t *testing.T) {
	t.Parallel()
	db := testbed.OwnPostgres(t, "wal_writer_delay=10s", "autovacuum=off")
	f := setUpOn(t, db, toasted).choose("t")
	f.exec(`SET synchronous_commit = off; INSERT INTO t VALUES (1)`)
	lines(t, firstColumn(f.load(f.tables[0])...), "1")
	db.Server.Stop(t, "immediate")
	db.Server.Start(t)
	lines(t, f.query(`SELECT id FROM t`), "1")
}

// After a switch of segments, the insert position lies beyond a page header that no record has yet followed.
func TestMarkIsReachedOnAnIdleLog(t *testing.T) {
	t.Parallel()
	f := setUpOn(t, testbed.OwnPostgres(t, "autovacuum=off"), toasted).choose("t").start().follow()
	f.exec(`SELECT pg_switch_wal()`)
	mark, err := f.Mark(f.ctx)
	must(t, err)
	const segment, header = 16 << 20, 40
	equal(t, mark.Value%segment == header, false)
	equal(t, f.drain()[0].Empty(), true)
}
