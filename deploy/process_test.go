//go:build deploy

package deploy

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// A launch is how a deployment file starts rowtide, with its paths and servers replaced by the test's.
type launch struct {
	program string
	args    []string
	// env is the whole environment.
	env map[string]string
}

type process struct {
	launch
	ws      *testbed.Workspace
	exited  <-chan struct{}
	cmd     *exec.Cmd
	address string
}

// start runs it in an empty folder, and on a free loopback port whatever address it was given.
func (l launch) start(t *testing.T) *process {
	t.Helper()
	if l.env["ROWTIDE_LISTEN"] != "" && len(l.env["ROWTIDE_TOKEN"]) < 16 {
		t.Fatal("the token is too short for an address off loopback")
	}
	p := &process{launch: l}
	var err error
	p.address, err = testbed.FreeAddress()
	must(t, err)
	p.ws, err = testbed.NewWorkspace("deployed", syscall.SIGKILL)
	must(t, err)
	t.Cleanup(func() { must(t, p.ws.Close()) })
	p.cmd = p.command(l.args...)
	p.cmd.Stderr = t.Output()
	p.exited, err = p.ws.Start(p.cmd)
	must(t, err)
	return p
}

// command is like one under `kubectl exec` or `docker exec`.
func (p *process) command(args ...string) *exec.Cmd {
	cmd := exec.Command(p.program, args...)
	cmd.Dir = p.ws.Dir
	for name, value := range p.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Env = append(cmd.Env, "ROWTIDE_LISTEN="+p.address)
	return cmd
}

func (p *process) stop(t *testing.T) {
	t.Helper()
	must(t, p.ws.Stop(syscall.SIGTERM))
	if !p.cmd.ProcessState.Success() {
		t.Fatalf("after SIGTERM: %s", p.cmd.ProcessState)
	}
}

// get asks by the host name, if one is given.
func (p *process) get(host, path, token string) (string, error) {
	req, err := http.NewRequest(http.MethodGet, "http://"+p.address+path, nil)
	if err != nil {
		return "", err
	}
	req.Host = cmp.Or(host, p.address)
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, resp.Status, body)
	}
	return string(body), err
}

func (p *process) passes(t *testing.T, probe string) {
	t.Helper()
	p.await(t, func() error { _, err := p.get("", probe, ""); return err })
}

func (p *process) await(t *testing.T, check func() error) {
	t.Helper()
	limit := time.After(2 * time.Minute)
	for err := check(); err != nil; err = check() {
		select {
		case <-p.exited:
			t.Fatalf("rowtide ended (%s): %v", p.cmd.ProcessState, err)
		case <-limit:
			t.Fatal(err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// A shop is a source and a sink.
type shop struct {
	source *testbed.PGDatabase
	sink   *testbed.CHDatabase
}

func newShop(t *testing.T) shop {
	s := shop{testbed.Postgres(t), testbed.ClickHouse(t)}
	s.source.Exec(t, "CREATE TABLE orders (id serial PRIMARY KEY, item text); INSERT INTO orders (item) VALUES ('tea')")
	return s
}

// copiedBy waits for the sink to equal the source, and again after a write, which only the log can bring.
func (s shop) copiedBy(t *testing.T, p *process) {
	t.Helper()
	equal := func() error {
		want := s.source.Query(t, "SELECT id, item FROM orders ORDER BY id")
		got, err := s.sink.TryQuery("SELECT id, item FROM orders FINAL ORDER BY id")
		if err == nil && !slices.EqualFunc(got, want, slices.Equal) {
			err = fmt.Errorf("the sink has %v, and the source %v", got, want)
		}
		return err
	}
	p.await(t, equal)
	s.source.Exec(t, "INSERT INTO orders (item) VALUES ('jam')")
	p.await(t, equal)
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(text)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in:\n%s", part, text)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
