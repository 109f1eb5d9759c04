package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source"
)

const (
	madeSQL   = `SELECT 'slot' FROM pg_replication_slots WHERE slot_name = '$name' UNION ALL SELECT 'publication' FROM pg_publication`
	dropSlot  = `SELECT pg_drop_replication_slot('$name');`
	makeSlot  = `SELECT pg_create_logical_replication_slot('$name', 'pgoutput');`
	theirs    = "CREATE PUBLICATION $name FOR TABLE t\n\n" + makeSlot
	memberSQL = `SELECT tablename FROM pg_publication_tables ORDER BY 1`
)

func (f *fixture) release() string {
	f.t.Helper()
	f.hangUp()
	report, err := f.Release(f.ctx, f.memo)
	must(f.t, err)
	return strings.ReplaceAll(strings.Join(report, "\n"), f.db.Name, "$name")
}

func TestOwnSlotAndPublication(t *testing.T) {
	f := setUp(t, toasted+`CREATE TABLE late (id int PRIMARY KEY); CREATE TABLE keyless (a int)`).choose("t").start()
	must(t, f.tryStart(source.Setup{})) // as after a crash
	lines(t, f.query(madeSQL), "slot", "publication")

	late := f.found("late").Table
	for range 2 {
		_, err := f.Include(f.ctx, f.memo, late)
		must(t, err)
	}
	_, err := f.Include(f.ctx, f.memo, f.found("keyless").Table)
	classified(t, err, change.Permanent, true)
	lines(t, f.query(memberSQL), "late", "t")

	f.exec(`ALTER TABLE late RENAME TO renamed`)
	for range 2 {
		must(t, f.Exclude(f.ctx, f.memo, late))
	}
	lines(t, f.query(memberSQL), "t")

	status, err := f.Status(f.ctx, f.memo, func() lsn.Position { return f.from.Position })
	must(t, err)
	equal(t, status.Retained > 0 && status.End.Value > f.from.Value && status.End.Time.After(f.from.Time), true)

	equal(t, f.release(), "dropped slot $name\ndropped publication $name")
	lines(t, f.query(madeSQL))
	equal(t, f.release(), "")
}

func TestLostState(t *testing.T) {
	f := setUp(t, toasted).choose("t").start()
	f.memo = ""
	_, err := f.Check(f.ctx, f.memo, f.tables)
	fails(t, err, change.ErrHistoryLost, "no record")
	fails(t, f.tryStart(source.Setup{}), change.ErrHistoryLost, "no record")
	equal(t, f.memo, "")
	must(t, f.tryStart(source.Setup{Renew: true}))
	f.follow().exec(`INSERT INTO t VALUES (1)`)
	lines(t, show(f.drain()...), "c 1 NULL NULL")

	f.memo = ""
	f.release()
	lines(t, f.query(madeSQL))
}

func TestReleaseSparesASlotInUse(t *testing.T) {
	f := setUp(t, toasted).choose("t").start().follow()
	_, err := f.Release(f.ctx, "")
	classified(t, err, change.Transient, false)
	lines(t, f.query(madeSQL), "slot", "publication")
}

func TestAdministratorsSlotAndPublication(t *testing.T) {
	f := setUp(t, toasted+"CREATE TABLE late (id int PRIMARY KEY); GRANT SELECT ON t TO PUBLIC;"+theirs)
	_, url := f.db.Role(t, "REPLICATION")
	f.connect(url)
	f.choose("t").start().follow().exec(`INSERT INTO t VALUES (1)`)
	lines(t, show(f.drain()...), "c 1 NULL NULL")
	lines(t, show(f.load(f.tables[0])...), "r 1 NULL NULL")

	_, err := f.Include(f.ctx, f.memo, f.found("late").Table)
	fails(t, err, nil, `ADD TABLE ONLY "public"."late";`)
	classified(t, err, change.Permanent, true)
	must(t, f.Exclude(f.ctx, f.memo, f.tables[0]))
	equal(t, f.release(), "left slot $name to its administrator; it retains log until: SELECT pg_drop_replication_slot('$name');\n"+
		"left publication $name to its administrator")
	lines(t, f.query(madeSQL), "slot", "publication")
	lines(t, f.query(memberSQL), "t")
}

func TestOwnSlotBesideAdministratorsPublication(t *testing.T) {
	f := setUp(t, toasted+`CREATE PUBLICATION $name FOR ALL TABLES`).choose("t").start().start()
	equal(t, f.release(), "dropped slot $name\nleft publication $name to its administrator")
	lines(t, f.query(madeSQL), "publication")
}

func TestTakeOverAtAPosition(t *testing.T) {
	f := setUp(t, toasted).choose("t")
	fails(t, f.tryStart(source.Setup{At: "0/1"}), nil, "a new slot cannot start at 0/1")
	lines(t, f.query(madeSQL))

	f.exec(theirs + "\n\nINSERT INTO t VALUES (1)")
	at, err := f.Mark(f.ctx)
	must(t, err)
	f.exec(`INSERT INTO t VALUES (2)`)
	for _, bad := range []string{"0/1", "FFFF/0"} {
		fails(t, f.tryStart(source.Setup{At: bad}), nil, "give a position from")
	}
	equal(t, f.memo, "")
	must(t, f.tryStart(source.Setup{At: at.Text}))
	lines(t, show(f.follow().drain()...), "c 2 NULL NULL")
}

func TestFailedStartLeavesNothing(t *testing.T) {
	f := setUp(t, toasted).choose("t")
	refusal := errors.New("the disk is full")
	_, err := f.Start(f.ctx, source.Setup{Tables: f.tables, Save: func(string) error { return refusal }})
	fails(t, err, refusal, "")
	lines(t, f.query(madeSQL))

	// It is given up while an open transaction holds up the slot.
	writer := f.session(`BEGIN; SELECT pg_current_xact_id()`)
	whole := f.ctx
	ctx, cancel := context.WithCancel(whole)
	defer cancel()
	f.ctx = ctx
	err = f.tryStart(source.Setup{Waiting: func(blocker string) {
		if strings.Contains(blocker, fmt.Sprint("process ", writer.PID())) {
			cancel()
		}
	}})
	f.ctx = whole
	fails(t, err, context.Canceled, "")
	lines(t, f.query(madeSQL))
	equal(t, f.memo, "")
	f.on(writer, "ROLLBACK")

	f.exec(`ALTER TABLE t DROP CONSTRAINT t_pkey`)
	fails(t, f.tryStart(source.Setup{}), nil, "no primary key")
	lines(t, f.query(madeSQL))
}

func TestLostHistoryIsNoticedAndRenewed(t *testing.T) {
	for reason, sql := range map[string]string{
		"slot $name was dropped":        dropSlot,
		"it was made again":             dropSlot + "\n\n" + makeSlot,
		"another reader advanced it":    "INSERT INTO t VALUES (9)\n\nSELECT pg_replication_slot_advance('$name', pg_current_wal_flush_lsn())",
		"publication $name was dropped": `DROP PUBLICATION $name`,
		"no longer publishes every":     `ALTER PUBLICATION $name SET (publish = 'insert')`,
	} {
		t.Run(reason, func(t *testing.T) {
			f := setUp(t, toasted).choose("t").start()
			must(t, f.status())
			f.exec(sql)
			f.requireLost(strings.ReplaceAll(reason, "$name", f.db.Name))
		})
	}
}

func (f *fixture) requireLost(reason string) {
	f.t.Helper()
	fails(f.t, f.status(), change.ErrHistoryLost, reason)
	_, err := f.tryFollow()
	fails(f.t, err, change.ErrHistoryLost, reason)
	must(f.t, f.tryStart(source.Setup{Renew: true}))
	f.follow().exec(`INSERT INTO t VALUES (1)`)
	lines(f.t, show(f.drain()...), "c 1 NULL NULL")
}

func TestCheckpointBeyondTheLogIsLostHistory(t *testing.T) {
	f := setUp(t, toasted).choose("t").start()
	f.from.Value += 1 << 40
	f.requireLost("the server's log ends at")
}

func TestMemoOfAnotherDatabaseIsLostHistory(t *testing.T) {
	other := setUp(t, toasted).choose("t").start()
	f := setUp(t, toasted).choose("t")
	f.memo = other.memo
	f.requireLost("another database")
	must(t, other.status())

	ours, err := f.Identify(f.ctx)
	must(t, err)
	others, err := other.Identify(f.ctx)
	must(t, err)
	equal(t, ours == others, false)
}

func TestCheckpointThatMovesDuringStatusIsNoAlarm(t *testing.T) {
	f := setUp(t, toasted).choose("t").start()
	_, err := f.Status(f.ctx, f.memo, func() lsn.Position {
		f.exec(`INSERT INTO t VALUES (1)`)
		mark, err := f.Mark(f.ctx)
		must(t, err)
		return mark.Position
	})
	must(t, err)
}
