package testbed

import (
	"context"
	"fmt"
	"html"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

var sharedClickHouse = sync.OnceValues(func() (*CHServer, error) {
	s, err := OpenClickHouse(context.Background())
	if err == nil {
		closeAtExit(s.Close)
	}
	return s, err
})

// ClickHouse names a new database, without creating it, on the server that the
// tests of this binary share. It is dropped at cleanup.
func ClickHouse(t testing.TB) *CHDatabase {
	t.Helper()
	s, err := sharedClickHouse()
	must(t, err)
	db := s.Database(UniqueName("test"))
	t.Cleanup(func() {
		ctx, cancel := statementContext()
		defer cancel()
		must(t, db.Drop(ctx))
	})
	return db
}

// OwnClickHouse is ClickHouse on a private server, which the test may kill.
func OwnClickHouse(t testing.TB) *CHDatabase {
	t.Helper()
	s, err := StartClickHouse(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s.Database(UniqueName("test"))
}

// Exec runs one statement.
func (db *CHDatabase) Exec(t testing.TB, sql string) {
	t.Helper()
	db.Query(t, sql)
}

// Query runs one statement and returns its rows, as QueryContext does.
func (db *CHDatabase) Query(t testing.TB, sql string) [][]string {
	t.Helper()
	rows, err := db.TryQuery(sql)
	must(t, err)
	return rows
}

// TryQuery is Query for a statement that may fail.
func (db *CHDatabase) TryQuery(sql string) ([][]string, error) {
	ctx, cancel := statementContext()
	defer cancel()
	return db.QueryContext(ctx, sql)
}

// Kill crashes a server from OwnClickHouse.
func (s *CHServer) Kill(t testing.TB) {
	t.Helper()
	if s.ws == nil {
		t.Fatal("testbed: Kill needs a server from OwnClickHouse")
	}
	must(t, s.ws.Stop(syscall.SIGKILL))
}

// Start starts a killed server again, with the same data and ports.
func (s *CHServer) Start(t testing.TB) {
	t.Helper()
	must(t, s.start(t.Context()))
}

// Configure restarts a server from OwnClickHouse with more elements in its configuration.
func (s *CHServer) Configure(t testing.TB, xml string) {
	t.Helper()
	s.Kill(t)
	dir := filepath.Join(s.ws.Dir, "config.d")
	must(t, os.MkdirAll(dir, 0o700))
	// The server merges the files in the order of their names, and the last wins.
	earlier, err := os.ReadDir(dir)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%04d.xml", len(earlier))), []byte("<clickhouse>"+xml+"</clickhouse>"), 0o600))
	s.Start(t)
}

// User adds a user to a server from OwnClickHouse, and returns the database as that user reaches it. The profile
// is XML, such as "<readonly>1</readonly>", and each grant is like "GRANT SELECT ON db.*".
// It restarts the server, because chDB has no CREATE USER and reads its users only at start.
func (db *CHDatabase) User(t testing.TB, password, profile string, grants ...string) (name string, as *CHDatabase) {
	t.Helper()
	name = UniqueName("user")
	s := db.Server
	s.Configure(t, CHUser(name, password, profile, grants...))
	return name, newCHServer(url.UserPassword(name, password), s.native.Hostname(), s.native.Port(), s.http.Port()).Database(db.Name)
}

// CHUser describes a user for Configure, as several servers can then share. The arguments are those of User.
func CHUser(name, password, profile string, grants ...string) (xml string) {
	// With no grant at all, a user from a file may do everything.
	queries := "<query>GRANT USAGE ON *.*</query>"
	for _, grant := range grants {
		queries += "<query>" + html.EscapeString(grant) + "</query>"
	}
	return fmt.Sprintf(`<profiles><%[1]s>%[2]s</%[1]s></profiles><users><%[1]s>
		<password>%[3]s</password><profile>%[1]s</profile><networks><ip>127.0.0.1</ip></networks><grants replace="replace">%[4]s</grants>
		</%[1]s></users>`, name, profile, html.EscapeString(password), queries)
}
