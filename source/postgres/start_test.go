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
	st "github.com/rowtide/rowtide/source/internal/sourcetest"
)

const (
	madeSQL   = `SELECT 'slot' FROM pg_replication_slots WHERE slot_name = '$name' UNION ALL SELECT 'publication' FROM pg_publication`
	dropSlot  = `SELECT pg_drop_replication_slot('$name');`
	makeSlot  = `SELECT pg_create_logical_replication_slot('$name', 'pgoutput');`
	theirs    = "CREATE PUBLICATION $name FOR TABLE t\n\n" + makeSlot
	memberSQL = `SELECT tablename FROM pg_publication_tables ORDER BY 1`
)

func (f *fixture) release() string {
	f.T.Helper()
	f.hangUp()
	report, err := f.Release(f.Ctx, f.Memo)
	st.Must(f.T, err)
	return strings.ReplaceAll(strings.Join(report, "\n"), f.db.Name, "$name")
}

func TestOwnSlotAndPublication(t *testing.T) {
	f := setUp(t, toasted+`CREATE TABLE late (id int PRIMARY KEY); CREATE TABLE keyless (a int)`).choose("t").start()
	st.Must(t, f.TryStart(source.Setup{})) // as after a crash
	st.Lines(t, f.query(madeSQL), "slot", "publication")

	late := f.Find("late").Table
	for range 2 {
		_, err := f.Include(f.Ctx, f.Memo, late)
		st.Must(t, err)
	}
	_, err := f.Include(f.Ctx, f.Memo, f.Find("keyless").Table)
	st.Classified(t, err, change.Permanent, true)
	st.Lines(t, f.query(memberSQL), "late", "t")

	f.exec(`ALTER TABLE late RENAME TO renamed`)
	for range 2 {
		st.Must(t, f.Exclude(f.Ctx, f.Memo, late))
	}
	st.Lines(t, f.query(memberSQL), "t")

	status, err := f.Status(f.Ctx, f.Memo, func() lsn.Position { return f.From.Position })
	st.Must(t, err)
	st.Equal(t, status.Retained > 0 && status.End.Value > f.From.Value && status.End.Time.After(f.From.Time), true)

	st.Equal(t, f.release(), "dropped slot $name\ndropped publication $name")
	st.Lines(t, f.query(madeSQL))
	st.Equal(t, f.release(), "")
}

func TestLostState(t *testing.T) {
	f := setUp(t, toasted).choose("t").start()
	f.Memo = ""
	_, err := f.Check(f.Ctx, f.Memo, f.Chosen)
	st.Fails(t, err, change.ErrHistoryLost, "no record")
	st.Fails(t, f.TryStart(source.Setup{}), change.ErrHistoryLost, "no record")
	st.Equal(t, f.Memo, "")
	st.Must(t, f.TryStart(source.Setup{Renew: true}))
	f.follow().exec(`INSERT INTO t VALUES (1)`)
	st.Lines(t, st.Show(f.Drain()...), "c 1 NULL NULL")

	f.Memo = ""
	f.release()
	st.Lines(t, f.query(madeSQL))
}

func TestReleaseSparesASlotInUse(t *testing.T) {
	f := setUp(t, toasted).choose("t").start().follow()
	_, err := f.Release(f.Ctx, "")
	st.Classified(t, err, change.Transient, false)
	st.Lines(t, f.query(madeSQL), "slot", "publication")
}

func TestAdministratorsSlotAndPublication(t *testing.T) {
	f := setUp(t, toasted+"CREATE TABLE late (id int PRIMARY KEY); GRANT SELECT ON t TO PUBLIC;"+theirs)
	_, url := f.db.Role(t, "REPLICATION")
	f.connect(url)
	f.choose("t").start().follow().exec(`INSERT INTO t VALUES (1)`)
	st.Lines(t, st.Show(f.Drain()...), "c 1 NULL NULL")
	st.Lines(t, st.Show(f.Load(f.Chosen[0])...), "r 1 NULL NULL")

	_, err := f.Include(f.Ctx, f.Memo, f.Find("late").Table)
	st.Fails(t, err, nil, `ADD TABLE ONLY "public"."late";`)
	st.Classified(t, err, change.Permanent, true)
	st.Must(t, f.Exclude(f.Ctx, f.Memo, f.Chosen[0]))
	st.Equal(t, f.release(), "left slot $name to its administrator; it retains log until: SELECT pg_drop_replication_slot('$name');\n"+
		"left publication $name to its administrator")
	st.Lines(t, f.query(madeSQL), "slot", "publication")
	st.Lines(t, f.query(memberSQL), "t")
}

func TestOwnSlotBesideAdministratorsPublication(t *testing.T) {
	f := setUp(t, toasted+`CREATE PUBLICATION $name FOR ALL TABLES`).choose("t").start().start()
	st.Equal(t, f.release(), "dropped slot $name\nleft publication $name to its administrator")
	st.Lines(t, f.query(madeSQL), "publication")
}

func TestTakeOverAtAPosition(t *testing.T) {
	f := setUp(t, toasted).choose("t")
	st.Fails(t, f.TryStart(source.Setup{At: "0/1"}), nil, "a new slot cannot start at 0/1")
	st.Lines(t, f.query(madeSQL))

	f.exec(theirs + "\n\nINSERT INTO t VALUES (1)")
	at, err := f.Mark(f.Ctx)
	st.Must(t, err)
	f.exec(`INSERT INTO t VALUES (2)`)
	for _, bad := range []string{"0/1", "FFFF/0"} {
		st.Fails(t, f.TryStart(source.Setup{At: bad}), nil, "give a position from")
	}
	st.Equal(t, f.Memo, "")
	st.Must(t, f.TryStart(source.Setup{At: at.Text}))
	st.Lines(t, st.Show(f.follow().Drain()...), "c 2 NULL NULL")
}

func TestFailedStartLeavesNothing(t *testing.T) {
	f := setUp(t, toasted).choose("t")
	refusal := errors.New("the disk is full")
	_, err := f.Start(f.Ctx, source.Setup{Tables: f.Chosen, Save: func(string) error { return refusal }})
	st.Fails(t, err, refusal, "")
	st.Lines(t, f.query(madeSQL))

	// It is given up while an open transaction holds up the slot.
	writer := f.session(`BEGIN; SELECT pg_current_xact_id()`)
	whole := f.Ctx
	ctx, cancel := context.WithCancel(whole)
	defer cancel()
	f.Ctx = ctx
	err = f.TryStart(source.Setup{Waiting: func(blocker string) {
		if strings.Contains(blocker, fmt.Sprint("process ", writer.PID())) {
			cancel()
		}
	}})
	f.Ctx = whole
	st.Fails(t, err, context.Canceled, "")
	st.Lines(t, f.query(madeSQL))
	st.Equal(t, f.Memo, "")
	f.on(writer, "ROLLBACK")

	f.exec(`ALTER TABLE t DROP CONSTRAINT t_pkey`)
	st.Fails(t, f.TryStart(source.Setup{}), nil, "no primary key")
	st.Lines(t, f.query(madeSQL))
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
			st.Must(t, f.status())
			f.exec(sql)
			f.requireLost(strings.ReplaceAll(reason, "$name", f.db.Name))
		})
	}
}

func (f *fixture) requireLost(reason string) {
	f.T.Helper()
	st.Fails(f.T, f.status(), change.ErrHistoryLost, reason)
	_, err := f.TryFollow()
	st.Fails(f.T, err, change.ErrHistoryLost, reason)
	st.Must(f.T, f.TryStart(source.Setup{Renew: true}))
	f.follow().exec(`INSERT INTO t VALUES (4)`)
	st.Lines(f.T, st.Show(f.Drain()...), "c 4 NULL NULL")
}

func TestCheckpointBeyondTheLogIsLostHistory(t *testing.T) {
	f := setUp(t, toasted).choose("t").start()
	f.From.Value += 1 << 40
	f.requireLost("the server's log ends at")
}

func TestMemoOfAnotherDatabaseIsLostHistory(t *testing.T) {
	other := setUp(t, toasted).choose("t").start()
	f := setUp(t, toasted).choose("t")
	f.Memo = other.Memo
	f.requireLost("another database")
	st.Must(t, other.status())

	ours, err := f.Identify(f.Ctx)
	st.Must(t, err)
	others, err := other.Identify(f.Ctx)
	st.Must(t, err)
	st.Equal(t, ours == others, false)
}

func TestCheckpointThatMovesDuringStatusIsNoAlarm(t *testing.T) {
	f := setUp(t, toasted).choose("t").start()
	_, err := f.Status(f.Ctx, f.Memo, func() lsn.Position {
		f.exec(`INSERT INTO t VALUES (1)`)
		mark, err := f.Mark(f.Ctx)
		st.Must(t, err)
		return mark.Position
	})
	st.Must(t, err)
}
