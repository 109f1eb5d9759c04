package testbed

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"sync/atomic"
	"testing"
)

// Replica starts a private server that replicates db's, which must be from OwnMySQL, by GTID. It returns the same
// database there, once that has caught up. The settings are those of StartMySQL.
func (db *MyDatabase) Replica(t testing.TB, settings ...string) *MyDatabase {
	t.Helper()
	s := mysqlFlavor.ownServer(t, settings)
	replica := &MyDatabase{Name: db.Name, URL: s.URL + "/" + db.Name, Server: s}
	s.Replicate(t, db.Server)
	s.CatchUp(t, db.Server)
	return replica
}

// Query runs statements in no database, and returns the last one's rows.
func (s *MyServer) Query(t testing.TB, sql string) [][]string {
	t.Helper()
	return (&MyDatabase{URL: s.URL}).Query(t, sql)
}

// Replicate makes a server of MySQL a replica of another.
func (s *MyServer) Replicate(t testing.TB, primary *MyServer) {
	t.Helper()
	u, err := url.Parse(primary.URL)
	must(t, err)
	s.Query(t, fmt.Sprintf(`CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = 'root',
		SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1; START REPLICA`, u.Hostname(), u.Port()))
}

// CatchUp waits until a replica has executed all that its primary has by now.
func (s *MyServer) CatchUp(t testing.TB, primary *MyServer) {
	t.Helper()
	s.Query(t, "DO WAIT_FOR_EXECUTED_GTID_SET('"+primary.Query(t, "SELECT @@GLOBAL.gtid_executed")[0][0]+"')")
}

// Promote ends a server's replication, and discards what it has received and not applied.
func (s *MyServer) Promote(t testing.TB) {
	t.Helper()
	s.Query(t, "STOP REPLICA; RESET REPLICA ALL")
}

// A MyAddress is an address that can move between servers. As with a name in DNS, open connections stay where they are.
type MyAddress struct {
	addr    string
	servers atomic.Pointer[[]*MyServer]
	turn    atomic.Uint64
}

// NewMyAddress relays to a server until the test ends.
func NewMyAddress(t testing.TB, s *MyServer) *MyAddress {
	t.Helper()
	listener, err := net.Listen("tcp", loopback("0"))
	must(t, err)
	a := &MyAddress{addr: listener.Addr().String()}
	a.Move(s)
	t.Cleanup(accept(listener, func(ctx context.Context, client net.Conn) {
		servers := *a.servers.Load()
		u, _ := url.Parse(servers[a.turn.Add(1)%uint64(len(servers))].URL) // it has been connected to
		relay(ctx, client, u.Host)
	}))
	return a
}

// Move sends new connections to the servers, in turn.
func (a *MyAddress) Move(servers ...*MyServer) { a.servers.Store(&servers) }

// URL returns a URL with the address in place of its own.
func (a *MyAddress) URL(t testing.TB, direct string) string {
	t.Helper()
	u, err := url.Parse(direct)
	must(t, err)
	u.Host = a.addr
	return u.String()
}
