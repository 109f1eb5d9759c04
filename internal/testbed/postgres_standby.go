package testbed

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// SyncsSlots reports whether the server is of a version whose standbys can keep copies of logical slots.
func (db *PGDatabase) SyncsSlots(t testing.TB) bool {
	t.Helper()
	return db.Query(t, "SELECT current_setting('server_version_num')::int >= 170000")[0][0] == "t"
}

// Standby returns a database from OwnPostgres as a new standby has it. That streams through the physical slot
// "standby", and synchronizes logical slots if it can.
func (db *PGDatabase) Standby(t testing.TB) *PGDatabase {
	t.Helper()
	port, err := freePort()
	must(t, err)
	ws, err := NewWorkspace("postgres", syscall.SIGQUIT)
	must(t, err)
	s := &PGServer{URL: "postgres://postgres@" + loopback(port) + "/postgres", DataDir: filepath.Join(ws.Dir, "data"), bin: db.Server.bin, ws: ws}
	s.closeAtCleanup(t)
	backup, err := s.command(t.Context(), "pg_basebackup", "--dbname", db.Server.URL, "--pgdata", s.DataDir,
		"--create-slot", "--slot=standby", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	must(t, err)
	must(t, run(backup))
	settings := "port = " + port + "\nhot_standby_feedback = on\n"
	if db.SyncsSlots(t) {
		settings += "sync_replication_slots = on\n"
	}
	file := filepath.Join(s.DataDir, "postgresql.conf")
	inherited, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file, append(inherited, settings...), 0o600))
	s.Start(t)
	db.await(t, "SELECT FROM pg_replication_slots WHERE slot_name = 'standby' AND active")
	return &PGDatabase{Name: db.Name, URL: strings.TrimSuffix(s.URL, "postgres") + db.Name, Server: s}
}

// Set changes a setting of a server from OwnPostgres, and waits until new sessions have it.
func (db *PGDatabase) Set(t testing.TB, name, value string) {
	t.Helper()
	db.Exec(t, fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, value))
	db.Exec(t, "SELECT pg_reload_conf()")
	db.await(t, fmt.Sprintf("SELECT WHERE current_setting('%s') = '%s'", name, value))
}

// AwaitStandby waits until a standby has replayed all so far, and has a lasting copy of each failover slot. A copy
// lasts only once the slot has been advanced, so a test that is its reader passes a function for that.
func (db *PGDatabase) AwaitStandby(t testing.TB, standby *PGDatabase, advance func()) {
	t.Helper()
	for _, slot := range db.Query(t, `SELECT slot_name FROM pg_replication_slots s WHERE to_jsonb(s) @> '{"failover": true}'`) {
		awaitPostgres(t, "a copy of slot "+slot[0], func() bool {
			// Each would otherwise happen only after many seconds. The reload wakes the worker that copies slots.
			db.Exec(t, "SELECT pg_log_standby_snapshot()")
			advance()
			standby.Exec(t, "SELECT pg_reload_conf()")
			return len(standby.Query(t, "SELECT FROM pg_replication_slots WHERE synced AND NOT temporary AND slot_name = '"+slot[0]+"'")) > 0
		})
	}
	standby.await(t, "SELECT WHERE pg_last_wal_replay_lsn() >= '"+db.Query(t, "SELECT pg_current_wal_flush_lsn()")[0][0]+"'")
}

// Promote makes a standby the primary.
func (db *PGDatabase) Promote(t testing.TB) {
	t.Helper()
	db.Exec(t, "SELECT pg_promote(wait => false)")
	db.await(t, "SELECT WHERE NOT pg_is_in_recovery()")
}

// URLWith returns the database's URL with another server as its second host.
func (db *PGDatabase) URLWith(t testing.TB, other *PGDatabase) string {
	t.Helper()
	u, err := url.Parse(other.URL)
	must(t, err)
	return strings.Replace(db.URL, "/"+db.Name, ","+u.Host+"/"+db.Name, 1)
}

// await returns once a query gives a row.
func (db *PGDatabase) await(t testing.TB, sql string) {
	t.Helper()
	awaitPostgres(t, sql, func() bool { return len(db.Query(t, sql)) > 0 })
}

func awaitPostgres(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("testbed: waited in vain for %s", what)
		}
	}
}
