package testbed

import (
	"context"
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
