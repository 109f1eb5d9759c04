package postgres_test

import (
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/testbed"
	"github.com/rowtide/rowtide/source"
	st "github.com/rowtide/rowtide/source/internal/sourcetest"
	"github.com/rowtide/rowtide/source/postgres"
)

// serverProgram runs a program as the user who owns the server's data.
func serverProgram(t *testing.T, db *testbed.PGDatabase, name string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), db.Server.Program(name), args...)
	cmd.Dir = db.Server.DataDir
	if os.Geteuid() == 0 {
		info, err := os.Stat(cmd.Dir)
		st.Must(t, err)
		owner := info.Sys().(*syscall.Stat_t)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}}
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
}

func TestServerSettings(t *testing.T) {
	t.Parallel()
	db := testbed.OwnPostgres(t, "wal_level=replica", "max_replication_slots=0", "max_wal_senders=0",
		"synchronous_commit=local", "synchronous_standby_names=ANY 1 (a, *)")
	f := setUpOn(t, db, toasted).choose("t")
	st.Lines(t, f.check(), "wal_level is replica, and must be logical", "no replication slot is free (max_replication_slots is 0)",
		"no WAL sender is free (max_wal_senders is 0)",
		"synchronous_standby_names (ANY 1 (a, *)) matches rowtide, so commits would wait for the destination")
	st.Fails(t, f.TryStart(source.Setup{}), nil, "ALTER SYSTEM SET wal_level = logical;")
	st.Lines(t, f.query(madeSQL))

	f.mend()
	f.exec(`ALTER SYSTEM SET synchronous_standby_names = 'a'`)
	db.Server.Stop(t, "fast")
	_, err := f.Tables(f.Ctx)
	st.Classified(t, err, change.Transient, false)
	db.Server.Start(t)
	st.Lines(t, f.check())
}

func TestInvalidatedSlot(t *testing.T) {
	t.Parallel()
	f := setUpOn(t, testbed.OwnPostgres(t, "max_slot_wal_keep_size=1MB"), toasted).choose("t").start()
	f.exec(strings.Repeat("INSERT INTO t VALUES (9); DELETE FROM t; SELECT pg_switch_wal()\n\n", 2) + "CHECKPOINT")
	f.requireLost("invalidated")
}

func TestAnotherServer(t *testing.T) {
	f := setUp(t, toasted).choose("t").start()
	// The testbed's servers are copies of one, so it is the memo that must differ.
	f.Memo = strings.Replace(f.Memo, `"system":"`, `"system":"1`, 1)
	f.requireLost("another server")
}

// A server that shuts down waits for its readers, and Stop fails if it waits for ever.
func TestShutdownIsNotHeldUp(t *testing.T) {
	t.Parallel()
	db := testbed.OwnPostgres(t)
	f := setUpOn(t, db, toasted).choose("t").start()
	for _, reading := range []bool{true, false} {
		f.follow().exec(`INSERT INTO t SELECT count(*) FROM t`)
		readOn := func() (err error) {
			for room := st.Boundless(); err == nil; {
				_, err = f.Log.Next(f.Batches(room), room, time.Time{})
			}
			return err
		}
		if reading {
			readOn = st.Background(readOn)
		}
		db.Server.Stop(t, "fast")
		st.Classified(t, readOn(), change.Transient, false)
		db.Server.Start(t)
		f.connect(db.URL)
	}
	st.Lines(t, st.FirstColumn(f.follow().Drain()...), "0", "1")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	db := testbed.OwnPostgres(t)
	f := setUpOn(t, db, toasted)
	verified := db.URL + "?sslmode=verify-full&sslrootcert=" + db.ServeTLS(t)
	f.connect(verified)
	f.choose("t").start().follow().Drain()
	// A deadline that passes must leave the encrypted stream usable.
	for room, boundary := st.Boundless(), true; boundary; {
		var err error
		boundary, err = f.Log.Next(f.Batches(room), room, time.Now().Add(10*time.Millisecond))
		st.Must(t, err)
	}
	f.exec(`INSERT INTO t VALUES (1, 0, repeat('x', 90000))`)
	st.Lines(t, st.Show(f.Drain()[0], f.Load(f.Chosen[0])[0]), "c 1 0 x×90000", "r 1 0 x×90000")

	// The pool keeps its connection, so it is the replication connection that meets the other CA's certificate.
	f.hangUp()
	db.ServeTLS(t)
	st.Must(t, f.status())
	_, followErr := f.TryFollow()
	f.connect(verified)
	for _, err := range []error{followErr, f.status()} {
		st.Fails(t, err, nil, "certificate")
		st.Classified(t, err, change.Permanent, false)
	}
}

func TestRefusedConnections(t *testing.T) {
	const password = "hunter2"
	f := setUp(t, "")
	role, _ := f.db.Role(t, "")
	for want, edit := range map[string]func(*url.URL){
		"check the user and password": func(u *url.URL) { u.User = url.UserPassword(role, password) },
		"check the database name":     func(u *url.URL) { u.Path = "/" + f.db.Name + "_missing" },
		"check sslmode":               func(u *url.URL) { u.RawQuery = "sslmode=verify-full" },
	} {
		u, err := url.Parse(f.db.URL)
		st.Must(t, err)
		edit(u)
		f.connect(u.String())
		_, err = f.Tables(f.Ctx)
		st.Fails(t, err, nil, want)
		st.Classified(t, err, change.Permanent, false)
		st.Equal(t, strings.Contains(err.Error(), password) || strings.Contains(err.Error(), "\n"), false)
	}
}

func TestBadConfig(t *testing.T) {
	const good = "postgres://app:hunter2@db.invalid/shop"
	for want, c := range map[string]postgres.Config{
		"not PostgreSQL's": {URL: "mysql://app:hunter2@db.invalid/shop", Slot: "s", Publication: "p"},
		"ambiguous":        {URL: "postgres://app:hunter2/x@db.invalid/shop", Slot: "s", Publication: "p"},
		"URL is not valid": {URL: "postgres://app:hunter2@db.invalid:port/shop", Slot: "s", Publication: "p"},
		"slot name":        {URL: good, Slot: "My-Slot", Publication: "p"},
		"publication name": {URL: good, Slot: "s", Publication: strings.Repeat("p", 64)},
	} {
		_, err := postgres.New(c)
		st.Fails(t, err, nil, want)
		st.Equal(t, strings.Contains(err.Error(), "hunter2"), false)
	}
	name, err := postgres.Database(good)
	st.Must(t, err)
	st.Equal(t, name, "shop")
}

func TestParsePosition(t *testing.T) {
	var src postgres.Source
	p, err := src.ParsePosition("1/a")
	st.Must(t, err)
	st.Equal(t, p.Value, 1<<32|10)
	st.Equal(t, p.Text, "1/A")
	for _, text := range []string{"0/0", "1234567/89ABCDEF", "FFFFFFFF/FFFFFFFF"} {
		p, err := src.ParsePosition(text)
		st.Must(t, err)
		st.Equal(t, p.Text, text)
	}
	for _, bad := range []string{"", "12", "1/2/3", "1/100000000", "1/2 "} {
		_, err := src.ParsePosition(bad)
		st.Fails(t, err, nil, "write an LSN")
	}
}
