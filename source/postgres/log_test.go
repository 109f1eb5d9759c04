package postgres_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source"
)

func TestChanges(t *testing.T) {
	const large, full = `INSERT INTO t VALUES (1, 0, repeat('x', 9000));`, `ALTER TABLE t REPLICA IDENTITY FULL;`
	keepOld := func(t *change.Table) { t.KeepOld = true }
	for name, c := range map[string]struct {
		before, sql string
		adjust      func(*change.Table)
		want        []string
	}{
		"insert, update and delete": {before: toasted,
			sql:  `INSERT INTO t VALUES (1, NULL, 'a'); UPDATE t SET n = 2; DELETE FROM t`,
			want: []string{"c 1 NULL a", "u 1 2 a", "d 1 - -"}},
		"rolled back": {before: toasted,
			sql:  `BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; INSERT INTO t VALUES (2); ROLLBACK TO s; COMMIT; BEGIN; DELETE FROM t; ROLLBACK`,
			want: []string{"c 1 NULL NULL"}},
		"unchanged value":              {before: toasted + large, sql: `UPDATE t SET n = 1`, want: []string{"u 1 1 unchanged"}},
		"unchanged value in a new key": {before: toasted + large, sql: `UPDATE t SET id = 2`, want: []string{"d* 1 - -", "c* 2 0 unchanged"}},
		"whole old rows": {before: toasted + large + full, adjust: keepOld,
			sql:  `UPDATE t SET n = NULL; UPDATE t SET id = 2; DELETE FROM t`,
			want: []string{"u 1 NULL x×9000 | 1 0 x×9000", "d* 1 NULL x×9000", "c* 2 NULL x×9000", "d 2 NULL x×9000"}},
		"key out of line": {
			before: `CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL; INSERT INTO t VALUES (repeat('k', 2500), 0)`,
			sql:    `UPDATE t SET n = 1`, want: []string{"u k×2500 1"}},
		"row larger than the buffer": {before: toasted,
			sql: `INSERT INTO t VALUES (1, 0, repeat('x', 5000000)), (2, 0, 'y')`, want: []string{"c 1 0 x×5000000", "c 2 0 y"}},
		"included column is no key": {before: `CREATE TABLE t (id int, n int, PRIMARY KEY (id) INCLUDE (n)); INSERT INTO t VALUES (1, 0);` + full,
			sql: `UPDATE t SET n = 1`, want: []string{"u 1 1"}},
		"identity index is the key": {
			before: `CREATE TABLE t (id int PRIMARY KEY, e text NOT NULL UNIQUE); ALTER TABLE t REPLICA IDENTITY USING INDEX t_e_key; INSERT INTO t VALUES (1, 'a')`,
			sql:    `UPDATE t SET id = 2; UPDATE t SET e = 'b'; DELETE FROM t`, want: []string{"u 2 a", "d* - a", "c* 2 b", "d - b"}},
		"placing column": {before: toasted + full, adjust: func(t *change.Table) { t.Columns[1].Places = true },
			sql:  `INSERT INTO t VALUES (1, NULL, 'a'); UPDATE t SET n = 1; UPDATE t SET body = 'b'`,
			want: []string{"c 1 NULL a", "d* 1 NULL a", "c* 1 1 a", "u 1 1 b"}},
		"excluded column": {before: toasted + large, adjust: func(t *change.Table) { t.Columns = t.Columns[:2] },
			sql: `UPDATE t SET n = 1`, want: []string{"u 1 1"}},
		"generated and dropped columns": {
			before: `CREATE TABLE t (gone int, id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED, n int); ALTER TABLE t DROP gone`,
			sql:    `INSERT INTO t (id, n) VALUES (1, 5); UPDATE t SET n = 6`, want: []string{"c 1 5", "u 1 6"}},
		"partitions": {before: partitioned,
			sql:  `INSERT INTO t VALUES (1, 0, 'a'), (11, 0, 'b'); UPDATE t SET id = 12 WHERE id = 1`,
			want: []string{"c 1 0 a", "c 11 0 b", "d 1 - -", "c 12 0 a"}},
		"root claims whole old rows": {before: partitioned + full,
			sql: `INSERT INTO t VALUES (11, 0, 'b'); DELETE FROM t`, want: []string{"c 11 0 b", "d 11 - -"}},
		"child by inheritance": {before: toasted + `CREATE TABLE child () INHERITS (t)`,
			sql: `INSERT INTO child VALUES (1); INSERT INTO t VALUES (2); UPDATE t SET n = 1`, want: []string{"c 2 NULL NULL", "u 2 1 NULL"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, c.before).choose("t")
			if c.adjust != nil {
				c.adjust(f.tables[0])
			}
			f.start().follow().exec(c.sql)
			b := f.drain()[0]
			must(t, b.Err)
			equal(t, show(b), c.want)
		})
	}
}

func TestVersionsCountRowsAndRepeatOnReplay(t *testing.T) {
	f := setUp(t, toasted+`CREATE TABLE other (id int PRIMARY KEY)`).choose("t", "other").start()
	f.from.Epoch = 7
	txn := f.query(`INSERT INTO t VALUES (1); INSERT INTO other VALUES (1); UPDATE t SET id = 2; TRUNCATE t, other;
		INSERT INTO t VALUES (3); SELECT pg_current_xact_id()::xid`)
	b := f.follow().drain()
	first := b[0].Rows[0]
	nth := func(n uint64) lsn.Version { return lsn.ChangeVersion(7, first.Version.Value(), n) }
	equal(t, []lsn.Version{first.Version, b[0].Rows[1].Version, b[0].Rows[2].Version, b[0].Truncates[0].Version, b[0].Rows[3].Version},
		[]lsn.Version{nth(0), nth(1), nth(2), nth(3), nth(4)})
	equal(t, b[1].Truncates[0].Version, nth(1))
	lines(t, txn, fmt.Sprint(first.Txn))
	checkpoint := f.log.Checkpoint()
	equal(t, checkpoint.Epoch, 7)
	equal(t, checkpoint.Time.UnixMicro(), first.Committed)
	lines(t, f.query(fmt.Sprintf(`SELECT to_timestamp(%d / 1e6) BETWEEN '%s' AND now()`, first.Committed, f.from.Time.Format(time.RFC3339Nano))), "t")
	equal(t, f.follow().drain()[0].Rows, b[0].Rows)
}

// The insert that survives is logged before the delete that made way for it.
func TestVersionsFollowCommitOrder(t *testing.T) {
	f := setUp(t, toasted).choose("t").start().follow()
	a := f.session(`BEGIN; INSERT INTO t VALUES (7, 0, 'A')`)
	wait := background(func() error { _, err := f.db.TryQuery(`INSERT INTO t VALUES (7, 0, 'B')`); return err })
	f.await(`EXISTS (SELECT FROM pg_stat_activity WHERE datname = '$name' AND wait_event = 'transactionid')`)
	f.on(a, `DELETE FROM t; COMMIT`)
	must(t, wait())
	b := f.drain()[0]
	lines(t, show(b), "c 7 0 A", "d 7 - -", "c 7 0 B")
	equal(t, b.Rows[2].Version.Compare(b.Rows[1].Version), 1)
}

func TestResumeBetweenAdjacentCommits(t *testing.T) {
	f := setUp(t, toasted).choose("t").start().follow()
	a, b := f.session(`BEGIN; INSERT INTO t VALUES (10)`), f.session(`BEGIN; INSERT INTO t VALUES (11)`)
	f.on(a, "COMMIT")
	f.on(b, "COMMIT")
	room := boundless()
	batches := f.batches(room)
	for boundary := false; !boundary || len(batches[0].Rows) == 0; {
		var err error
		boundary, err = f.log.Next(batches, room, time.Time{})
		must(t, err)
	}
	lines(t, show(batches...), "c 10 NULL NULL")
	f.from = f.log.Checkpoint()
	f.log.Acknowledge(f.from.Position)
	lines(t, show(f.follow().drain()...), "c 11 NULL NULL")
	lines(t, f.query(`SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '$name'`), f.from.Text)
}

func TestRoomSplitsATransaction(t *testing.T) {
	f := setUp(t, toasted).choose("t").start().follow()
	f.exec(`INSERT INTO t SELECT generate_series(1, 25)`)
	for _, want := range []int{10, 10, 5} {
		room := boundless()
		room.Rows = 10
		batches := f.batches(room)
		for len(batches[0].Rows) == 0 {
			_, err := f.log.Next(batches, room, time.Time{})
			must(t, err)
		}
		equal(t, len(batches[0].Rows), want)
		equal(t, f.log.Reached() > batches[0].Rows[0].Version.Value(), want == 5)
	}
}

func TestIdleSlotAdvancesOnlyWhenAcknowledged(t *testing.T) {
	f := setUp(t, toasted+`CREATE TABLE unpublished (a int)`).choose("t").start().follow()
	f.exec(`INSERT INTO unpublished VALUES (1)`)
	equal(t, f.drain()[0].Empty(), true)
	f.await(`(SELECT reply_time IS NOT NULL FROM pg_stat_replication r JOIN pg_replication_slots ON active_pid = r.pid WHERE slot_name = '$name')`)
	const confirmed = `(SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '$name')`
	lines(t, f.query("SELECT "+confirmed), f.from.Text)
	checkpoint := f.log.Checkpoint()
	equal(t, checkpoint.Compare(f.from.Position), 1)
	f.log.Acknowledge(checkpoint.Position)
	f.await(confirmed + " = '" + checkpoint.Text + "'")
}

func TestSlotSurvivesBackPressure(t *testing.T) {
	t.Parallel()
	f := setUp(t, toasted).choose("t").start()
	f.connect(f.db.URL + "?wal_sender_timeout=2s")
	f.follow().exec(`INSERT INTO t SELECT g, 0, repeat('x', 1000) FROM generate_series(1, 20000) g`)
	time.Sleep(3 * time.Second) // the reader is away for longer than the server's timeout
	equal(t, len(f.drain()[0].Rows), 20000)
}

func TestChangedTableFailsAlone(t *testing.T) {
	for reason, sql := range map[string]string{
		"column extra was added":       `ALTER TABLE t ADD extra int`,
		"the log lacks column body":    `ALTER TABLE t DROP body`,
		"the type of column n changed": `ALTER TABLE t ALTER n TYPE bigint`,
		"no longer holds column id":    `ALTER TABLE t REPLICA IDENTITY NOTHING`,
	} {
		t.Run(reason, func(t *testing.T) {
			f := setUp(t, toasted+`CREATE TABLE other (id int PRIMARY KEY)`).choose("t", "other").start().follow()
			f.exec("INSERT INTO t VALUES (1)\n\n" + sql + "; INSERT INTO t VALUES (2); INSERT INTO other VALUES (3)")
			b := f.drain()
			fails(t, b[0].Err, change.ErrTableChanged, reason)
			classified(t, b[0].Err, change.Permanent, true)
			lines(t, show(b...), "c 1 NULL NULL", "c 3")
		})
	}
}

func TestOlderShapeIsSkippedBelowFrom(t *testing.T) {
	f := setUp(t, toasted).choose("t").start()
	f.exec("INSERT INTO t VALUES (1)\n\nALTER TABLE t DROP body")
	floor, err := f.Fence(f.ctx, nil)
	must(t, err)
	f.choose("t").exec(`INSERT INTO t VALUES (2)`)
	f.log, err = f.Follow(f.ctx, f.memo, f.from, []source.Followed{{Table: f.tables[0], From: floor.Value}})
	must(t, err)
	b := f.drain()[0]
	must(t, b.Err)
	lines(t, show(b), "c 2 NULL")
}

func TestCanceledLogStillAcknowledges(t *testing.T) {
	f := setUp(t, toasted).choose("t").start()
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	var err error
	f.log, err = f.Follow(ctx, f.memo, f.from, []source.Followed{{Table: f.tables[0]}})
	must(t, err)
	f.exec(`INSERT INTO t VALUES (1)`)
	f.drain()
	cancel()
	for room := boundless(); err == nil; {
		_, err = f.log.Next(f.batches(room), room, time.Time{})
	}
	fails(t, err, context.Canceled, "")
	checkpoint := f.log.Checkpoint()
	f.log.Acknowledge(checkpoint.Position)
	f.hangUp()
	lines(t, f.query(`SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '$name'`), checkpoint.Text)
}

func TestBusySlotAndLostConnectionAreTransient(t *testing.T) {
	f := setUp(t, toasted).choose("t").start().follow()
	_, err := f.tryFollow()
	fails(t, err, nil, "55006")
	classified(t, err, change.Transient, false)

	f.exec(`SELECT pg_terminate_backend(active_pid, 60000) FROM pg_replication_slots WHERE slot_name = '$name'; INSERT INTO t VALUES (1)`)
	_, err = f.tryDrain()
	classified(t, err, change.Transient, false)
	lines(t, show(f.follow().drain()...), "c 1 NULL NULL")
}
