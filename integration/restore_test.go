package integration

import (
	"os/exec"
	"testing"
)

// mirrorFolder makes one folder a copy of another, with its owners.
func mirrorFolder(t *testing.T, from, to string) {
	t.Helper()
	if out, err := exec.Command("sh", "-c", `rm -rf "$2" && cp -a "$1" "$2"`, "sh", from, to).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// restoreSource takes the source back to before changes that were replicated, and writes more than those.
func restoreSource(p *pipeline, db, sink server, dataDir string, whileStopped func(func())) {
	t, backup := p.t, dataDir+"-backup"
	p.do("sync")
	whileStopped(func() { mirrorFolder(t, dataDir, backup) })
	db.Query(t, "INSERT INTO t VALUES (3, 0, 'undone')")
	p.do("sync")
	whileStopped(func() { mirrorFolder(t, backup, dataDir) })
	for range 5 {
		db.Query(t, "UPDATE t SET n = n + 1, body = repeat('x', 1000)")
	}
	p.exits(failed, "sync").says("history is lost", "rowtide resync")
	p.do("resync")
	p.do("sync")
	same(t, db, sink, "t", "id, n, body")
}

func TestRestoredSourceStopsUntilAResync(t *testing.T) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) {
		r := fromOwnPostgres(t, twoRows)
		restoreSource(r.pipeline, r.pg, r.ch, r.pg.Server.DataDir, func(f func()) {
			r.pg.Server.Stop(t, "fast")
			f()
			r.pg.Server.Start(t)
		})
	})
	t.Run("mysql", func(t *testing.T) {
		r := fromMySQL(t, ownMySQL(), twoRows)
		restoreSource(r.pipeline, r.my, r.ch, r.my.Server.DataDir, func(f func()) {
			r.my.Server.Stop(t, "clean")
			f()
			r.my.Server.Start(t)
		})
	})
}

func TestInvalidatedSlotStopsUntilAResync(t *testing.T) {
	r := fromOwnPostgres(t, twoRows, "max_slot_wal_keep_size=1MB")
	r.do("sync")
	r.await("the slot to be invalidated", func() bool {
		r.exec("UPDATE t SET n = n + 1\nSELECT pg_switch_wal()\nCHECKPOINT")
		return len(r.pg.Query(t, "SELECT FROM pg_replication_slots WHERE wal_status = 'lost'")) > 0
	})
	r.exits(failed, "sync").says("history is lost", "rowtide resync")
	r.do("resync")
	r.do("sync")
	r.same("t", "id, n")
}
