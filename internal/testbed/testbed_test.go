package testbed

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/google/go-cmp/cmp"
)

func TestMain(m *testing.M) {
	if os.Getenv("TESTBED_PARENT") != "" {
		holdServers()
	}
	Main(m)
}

func wantRows(t *testing.T, got [][]string, want ...[]string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("rows (-want +got):\n%s", diff)
	}
}

func TestPostgresCleanupLeavesNothing(t *testing.T) {
	var name string
	t.Run("user", func(t *testing.T) {
		db := Postgres(t)
		name = db.Name
		role, _ := db.Role(t, "REPLICATION")
		db.Exec(t, "CREATE TABLE t (); ALTER TABLE t OWNER TO "+role)
		db.Exec(t, "SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')")
		wantRows(t, db.Query(t, "SELECT 1; SELECT '', NULL, 1.50"), []string{"", Null, "1.50"})
	})
	wantRows(t, Postgres(t).Query(t, fmt.Sprintf(`
		SELECT datname FROM pg_database WHERE datname = '%[1]s' UNION ALL
		SELECT slot_name FROM pg_replication_slots WHERE slot_name = '%[1]s' UNION ALL
		SELECT rolname FROM pg_roles WHERE starts_with(rolname, '%[1]s')`, name)))
}

func TestRoleNeedsItsPassword(t *testing.T) {
	name, roleURL := Postgres(t).Role(t, "")
	rows, err := QueryPostgres(t.Context(), roleURL, "SELECT current_user")
	must(t, err)
	wantRows(t, rows, []string{name})
	_, err = QueryPostgres(t.Context(), strings.Replace(roleURL, "@", "x@", 1), "SELECT 1")
	if err == nil || !strings.Contains(err.Error(), "28P01") {
		t.Errorf("wrong password gave %v", err)
	}
}

func TestOwnPostgresRestarts(t *testing.T) {
	db := OwnPostgres(t, "wal_level=replica")
	wantRows(t, db.Query(t, "SHOW wal_level"), []string{"replica"})
	db.Exec(t, "ALTER SYSTEM SET wal_level = logical")
	for _, mode := range []string{"immediate", "fast"} {
		db.Server.Stop(t, mode)
		if _, err := db.TryQuery("SELECT 1"); err == nil {
			t.Errorf("the server answers after a stop in mode %s", mode)
		}
		db.Server.Start(t)
		wantRows(t, db.Query(t, "SHOW wal_level"), []string{"logical"})
	}
}

func TestClickHouseValuesAreExact(t *testing.T) {
	got := ClickHouse(t).Query(t, `SELECT NULL, '\\N', '', unhex('00FF0D0A222C5C09'), ['a\'b', NULL], (1, 'x'), -1.5 FROM numbers(2)`)
	want := []string{Null, `\N`, "", "\x00\xff\r\n\",\\\t", `['a\'b',NULL]`, "(1,'x')", "-1.5"}
	wantRows(t, got, want, want)
}

func TestClickHouseNeedsItsPassword(t *testing.T) {
	s := *ClickHouse(t).Server
	s.http.User = url.UserPassword(s.http.User.Username(), "wrong")
	if err := s.ping(t.Context()); err == nil || !strings.Contains(err.Error(), "AUTHENTICATION_FAILED") {
		t.Errorf("wrong password gave %v", err)
	}
}

func TestClickHouseOutlivesBadConnections(t *testing.T) {
	db := OwnClickHouse(t)
	for range 5 {
		conn, err := ch.Open(&ch.Options{Addr: []string{db.Server.native.Host}, Auth: ch.Auth{Username: "rowtide", Password: "wrong"}})
		must(t, err)
		if err := conn.Ping(t.Context()); err == nil || !strings.Contains(err.Error(), "code: 516") {
			t.Errorf("wrong password gave %v", err)
		}
		must(t, conn.Close())
		wantRows(t, db.Query(t, "SELECT 1"), []string{"1"})
	}
	if log := string(db.Server.ws.logTail()); strings.Contains(log, "<Trace>") || strings.Contains(log, "<Fatal>") {
		t.Errorf("the log should hold only warnings and errors:\n%s", log)
	}
}

func TestOwnClickHouseKeepsDataThroughKill(t *testing.T) {
	db := OwnClickHouse(t)
	db.Exec(t, "CREATE DATABASE "+db.Name)
	db.Exec(t, "CREATE TABLE t (id Int32) ENGINE MergeTree ORDER BY id")
	db.Exec(t, "INSERT INTO t VALUES (1), (2)")
	db.Exec(t, "DELETE FROM t WHERE id = 1")
	db.Server.Kill(t)
	if _, err := db.TryQuery("SELECT 1"); err == nil {
		t.Error("the server answers after Kill")
	}
	db.Server.Start(t)
	wantRows(t, db.Query(t, "SELECT id FROM "+db.Name+".t"), []string{"2"})
}

func TestTLSProxy(t *testing.T) {
	addr, caFile := TLSProxy(t, ClickHouse(t).Server.http.Host)
	ca, err := os.ReadFile(caFile)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	resp, err := client.Get("https://" + addr + "/ping")
	must(t, err)
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); string(body) != "Ok.\n" {
		t.Errorf("ping through the proxy gave %q", body)
	}
}

func TestMissingInstallerIsNamed(t *testing.T) {
	t.Setenv("ROWTIDE_TEST_CACHE", t.TempDir())
	t.Setenv("PATH", "")
	_, pgErr := StartPostgres(t.Context())
	_, chErr := StartClickHouse(t.Context())
	for _, err := range []error{pgErr, chErr} {
		if err == nil || !strings.Contains(err.Error(), "install micromamba") {
			t.Errorf("got %v, want advice to install micromamba", err)
		}
	}
}

// holdServers is the parent that TestServersEndWithKilledParent kills.
func holdServers() {
	ctx, cancel := statementContext()
	defer cancel()
	pg, err := StartPostgres(ctx)
	if err != nil {
		panic(err)
	}
	ch, err := StartClickHouse(ctx)
	if err != nil {
		panic(err)
	}
	u, _ := url.Parse(pg.URL)
	fmt.Println(u.Host, pg.ws.Dir, ch.native.Host, ch.ws.Dir)
	<-ctx.Done()
	panic("not killed")
}

func TestServersEndWithKilledParent(t *testing.T) {
	parent := exec.CommandContext(t.Context(), os.Args[0])
	parent.Env, parent.Stderr = append(os.Environ(), "TESTBED_PARENT=1"), os.Stderr
	out, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	var addrs, dirs [2]string
	_, err = fmt.Fscan(bufio.NewReader(out), &addrs[0], &dirs[0], &addrs[1], &dirs[1])
	must(t, err)
	must(t, parent.Process.Kill())
	_ = parent.Wait()

	deadline := time.Now().Add(30 * time.Second)
	for i, dir := range dirs {
		for exists(dir) {
			if time.Now().After(deadline) {
				t.Fatalf("%s is left behind", dir)
			}
			time.Sleep(20 * time.Millisecond)
		}
		if conn, err := net.Dial("tcp", addrs[i]); err == nil {
			conn.Close()
			t.Errorf("%s still listens", addrs[i])
		}
	}
}

func TestEnvironmentNamesRunningServers(t *testing.T) {
	ownPG, ownCH := Postgres(t), ClickHouse(t).Server
	t.Setenv("ROWTIDE_TEST_POSTGRES", ownPG.URL)
	t.Setenv("ROWTIDE_TEST_CLICKHOUSE", ownCH.native.String()+"?http_port="+ownCH.http.Port())
	pg, err := OpenPostgres(t.Context())
	must(t, err)
	ch, err := OpenClickHouse(t.Context())
	must(t, err)
	must(t, errors.Join(pg.Close(), ch.Close()))
	must(t, errors.Join(pg.ping(t.Context()), ch.ping(t.Context()))) // Close leaves them running
	if pg.URL != ownPG.URL || ch.native.String() != ownCH.native.String() {
		t.Errorf("opened %s and %s, not the servers named", pg.URL, ch.native.Redacted())
	}
}
