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
	st "github.com/rowtide/rowtide/source/internal/sourcetest"
)

// fenceBehind requires a fence to wait for a blocker whose description has the text, and then calls release.
func (f *fixture) fenceBehind(text string, release func()) (floor lsn.Offset) {
	f.T.Helper()
	released := false
	floor, err := f.Fence(f.Ctx, func(blocker string) {
		if !released && strings.Contains(blocker, text) {
			released = true
			release()
		}
	})
	st.Must(f.T, err)
	st.Equal(f.T, released, true)
	return floor
}

func TestFenceWaitsForAWriterFromBeforeTheTableWasPublished(t *testing.T) {
	f := setUp(t, toasted).start()
	writer := f.session(`BEGIN; INSERT INTO t VALUES (1)`)
	_, err := f.Include(f.Ctx, f.Memo, f.choose("t").Chosen[0])
	st.Must(t, err)
	f.fenceBehind(fmt.Sprint("process ", writer.PID()), func() { f.on(writer, `INSERT INTO t VALUES (2); COMMIT`) })
	st.Lines(t, st.FirstColumn(f.Load(f.Chosen[0])...), "1", "2")
}

func TestFenceIgnoresOtherDatabasesAndReaders(t *testing.T) {
	f := setUp(t, toasted)
	setUp(t, toasted).session(`BEGIN; INSERT INTO t VALUES (1)`)
	f.session(`BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t`)
	_, err := f.Fence(f.Ctx, nil)
	st.Must(t, err)
}

func TestCommitThatIsLoggedButNotVisible(t *testing.T) {
	t.Parallel()
	db := testbed.OwnPostgres(t, "synchronous_standby_names=ghost", "synchronous_commit=local", "max_prepared_transactions=1")
	// Transaction ids beyond 32 bits are the ones that the log cuts short.
	db.Server.Stop(t, "fast")
	serverProgram(t, db, "pg_resetwal", "-e", "3", db.Server.DataDir)
	db.Server.Start(t)
	f := setUpOn(t, db, toasted+`INSERT INTO t VALUES (1, 0)`).choose("t").start().follow()

	committed := st.Background(func() error { _, err := db.TryQuery(`SET synchronous_commit = on; UPDATE t SET n = 1`); return err })
	f.await(`EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')`)
	logged := f.Drain()[0]
	st.Lines(t, st.Show(logged), "u 1 1 NULL")
	st.Lines(t, f.query(`SELECT n FROM t`), "0")

	into := change.NewBatch(f.Chosen[0], st.Boundless())
	brief, cancel := context.WithTimeout(f.Ctx, 200*time.Millisecond)
	defer cancel()
	st.Fails(t, f.Lookup(brief, logged, []int{0}, into), context.DeadlineExceeded, "")

	floor := f.fenceBehind("process", func() { f.exec(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`) })
	st.Equal(t, floor.Value > logged.Rows[0].Version.Value(), true)
	st.Lines(t, st.Show(f.Load(f.Chosen[0])...), "r 1 1 NULL")
	st.Must(t, f.Lookup(f.Ctx, logged, []int{0}, into))
	st.Lines(t, st.Show(into), "r 1 1 NULL")
	st.Must(t, committed())

	f.exec(`BEGIN; UPDATE t SET n = 2; PREPARE TRANSACTION 'pending'`)
	f.fenceBehind("prepared as 'pending'", func() { f.exec(`COMMIT PREPARED 'pending'`) })
	st.Lines(t, st.Show(f.Load(f.Chosen[0])...), "r 1 2 NULL")
}

func TestRowsThatWereReadSurviveACrash(t *testing.T) {
	t.Parallel()
	db := testbed.OwnPostgres(t, "wal_writer_delay=10s", "autovacuum=off")
	f := setUpOn(t, db, toasted).choose("t")
	f.exec(`SET synchronous_commit = off; INSERT INTO t VALUES (1)`)
	st.Lines(t, st.FirstColumn(f.Load(f.Chosen[0])...), "1")
	db.Server.Stop(t, "immediate")
	db.Server.Start(t)
	st.Lines(t, f.query(`SELECT id FROM t`), "1")
}

// After a switch of segments, the insert position lies beyond a page header that no record has yet followed.
func TestMarkIsReachedOnAnIdleLog(t *testing.T) {
	t.Parallel()
	f := setUpOn(t, testbed.OwnPostgres(t, "autovacuum=off"), toasted).choose("t").start().follow()
	f.exec(`SELECT pg_switch_wal()`)
	mark, err := f.Mark(f.Ctx)
	st.Must(t, err)
	const segment, header = 16 << 20, 40
	st.Equal(t, mark.Value%segment == header, false)
	st.Equal(t, f.Drain()[0].Empty(), true)
}
