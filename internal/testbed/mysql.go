package testbed

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"syscall"
	"testing"
)

// testSettings make a server quick to start and to commit. It still hands each
// commit to the kernel, so it survives a kill, though not the machine's crash.
func (f *flavor) testSettings(more ...string) []string {
	return slices.Concat([]string{
		"sync_binlog=0",
		"innodb_flush_log_at_trx_commit=2",
		"innodb_flush_method=nosync",
		"innodb_doublewrite=OFF",
		"innodb_use_native_aio=OFF", // the kernel's limit on contexts is shared by all servers
		"innodb_buffer_pool_size=64M",
		"innodb_buffer_pool_dump_at_shutdown=OFF",
		"innodb_buffer_pool_load_at_startup=OFF",
		f.smallLog,
	}, more)
}

var sharedMySQL, sharedMariaDB = mysqlFlavor.shared(), mariadbFlavor.shared()

func (f *flavor) shared() func() (*MyServer, error) {
	return sync.OnceValues(func() (*MyServer, error) {
		s, err := f.open(context.Background(), f.testSettings())
		if err == nil {
			closeAtExit(s.Close)
		}
		return s, err
	})
}

// MySQL returns a new database on the server that the tests of this binary
// share. It is dropped at cleanup, with its users.
func MySQL(t testing.TB) *MyDatabase {
	t.Helper()
	return sharedMyDatabase(t, sharedMySQL)
}

// MariaDB is MySQL on a MariaDB server.
func MariaDB(t testing.TB) *MyDatabase {
	t.Helper()
	return sharedMyDatabase(t, sharedMariaDB)
}

func sharedMyDatabase(t testing.TB, server func() (*MyServer, error)) *MyDatabase {
	t.Helper()
	s, err := server()
	must(t, err)
	db, err := s.CreateDatabase(t.Context(), UniqueName("test"))
	must(t, err)
	t.Cleanup(func() {
		ctx, cancel := statementContext()
		defer cancel()
		must(t, db.Drop(ctx))
	})
	return db
}

// OwnMySQL returns a new database on a private server, which the test may
// reconfigure and restart. The settings are those of StartMySQL.
func OwnMySQL(t testing.TB, settings ...string) *MyDatabase {
	t.Helper()
	return mysqlFlavor.own(t, settings)
}

// OwnMariaDB is OwnMySQL on a MariaDB server.
func OwnMariaDB(t testing.TB, settings ...string) *MyDatabase {
	t.Helper()
	return mariadbFlavor.own(t, settings)
}

func (f *flavor) own(t testing.TB, settings []string) *MyDatabase {
	t.Helper()
	db, err := f.ownServer(t, settings).CreateDatabase(t.Context(), UniqueName("test"))
	must(t, err)
	return db
}

func (f *flavor) ownServer(t testing.TB, settings []string) *MyServer {
	t.Helper()
	s, err := f.start(t.Context(), f.testSettings(settings...))
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("end of %s's log:\n%s", f.server, s.ws.logTail())
		}
		must(t, s.Close())
	})
	return s
}

// Exec runs statements on a new connection. Each commits by itself, unless
// they say otherwise.
func (db *MyDatabase) Exec(t testing.TB, sql string) {
	t.Helper()
	db.Query(t, sql)
}

// Query is Exec that returns the last statement's rows, as MyConn.Run does.
func (db *MyDatabase) Query(t testing.TB, sql string) [][]string {
	t.Helper()
	rows, err := db.TryQuery(sql)
	must(t, err)
	return rows
}

// TryQuery is Query for a statement that may fail.
func (db *MyDatabase) TryQuery(sql string) ([][]string, error) {
	ctx, cancel := statementContext()
	defer cancel()
	return QueryMySQL(ctx, db.URL, sql)
}

// Conn opens a superuser connection that is closed at cleanup.
func (db *MyDatabase) Conn(t testing.TB) *MyConn {
	t.Helper()
	conn, err := ConnectMySQL(t.Context(), db.URL)
	must(t, err)
	t.Cleanup(func() { conn.socket.Close() })
	return conn
}

// Exec runs statements in this session, and returns the last one's rows.
func (c *MyConn) Exec(t testing.TB, sql string) [][]string {
	t.Helper()
	ctx, cancel := statementContext()
	defer cancel()
	rows, err := c.Run(ctx, sql)
	must(t, err)
	return rows
}

// User creates a user that logs in with a password from any host. It has the
// attributes, such as "WITH MAX_USER_CONNECTIONS 2", and the grants, such as
// "REPLICATION SLAVE ON *.*" or "SELECT ON *", which means this database. User
// returns its name and its URL to this database.
func (db *MyDatabase) User(t testing.TB, attributes string, grants ...string) (name, userURL string) {
	t.Helper()
	name, password := UniqueName(db.Name), rand.Text()
	db.Exec(t, fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s' %s", name, password, attributes))
	for _, grant := range grants {
		db.Exec(t, "GRANT "+grant+" TO "+name)
	}
	u, err := url.Parse(db.URL)
	must(t, err)
	u.User = url.UserPassword(name, password)
	return name, u.String()
}

// Stop ends a server from OwnMySQL or OwnMariaDB. The mode is "clean", or "kill" for a crash.
func (s *MyServer) Stop(t testing.TB, mode string) {
	t.Helper()
	sig, ok := map[string]syscall.Signal{"clean": syscall.SIGTERM, "kill": syscall.SIGKILL}[mode]
	if !ok || s.ws == nil {
		t.Fatalf(`testbed: Stop(%q) needs a server from OwnMySQL or OwnMariaDB, and "clean" or "kill"`, mode)
	}
	must(t, s.ws.Stop(sig))
}

// Start starts a stopped server again, with the same data and port, and with
// any further settings.
func (s *MyServer) Start(t testing.TB, settings ...string) {
	t.Helper()
	s.settings = append(s.settings, settings...)
	must(t, s.start(t.Context()))
}
