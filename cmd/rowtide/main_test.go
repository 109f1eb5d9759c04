package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/engine"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/internal/store"
)

func same(t *testing.T, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestExitStatus(t *testing.T) {
	problem, warning := []change.Problem{{Message: "m"}}, []change.Problem{{Warning: true}}
	for err, want := range map[error]int{
		errors.New("failed"): 1,
		usagef("wrong"):      2,
		fmt.Errorf("job 3: %w", engine.ErrIncomplete):              75,
		fmt.Errorf("start: %w", &engine.Findings{Config: problem}): 2,
		&engine.Findings{Config: warning, Source: problem}:         1,
	} {
		if got := exitStatus(err); got != want {
			t.Errorf("%q gives %d, want %d", err, got, want)
		}
	}
}

// answer runs a command as at a terminal, and returns its exit status and what it asked.
func answer(typed string, args ...string) (status int, asked string) {
	var stderr strings.Builder
	a := newApp(strings.NewReader(typed), io.Discard, &stderr)
	a.interactive = true
	return a.execute(args), stderr.String()
}

func TestResumeOffersAChoice(t *testing.T) {
	for typed, want := range map[string]state.Action{"r\n": state.Resume, "Continue\r\n": state.Continue, "\n": "", "y\n": "", "": ""} {
		dir := t.TempDir()
		release, err := prepare(dir, "shop", true)
		must(t, err)
		release()

		status, asked := answer(typed, "resume", "--state", dir, "--name", "shop")
		if !strings.Contains(asked, "reloads 3 tables, about 3.0 GiB") || (status == 0) != (want != "") {
			t.Errorf("%q gives status %d after %q", typed, status, asked)
		}
		s, err := store.Open(t.Context(), dir)
		must(t, err)
		requests, err := s.Requests(t.Context(), "shop")
		must(t, errors.Join(err, s.Close()))
		var got state.Action
		for _, r := range requests {
			got += r.Action
		}
		same(t, want, got)
	}
}

func TestDropAsksFirst(t *testing.T) {
	// The source is a socket in an empty folder, so a drop that went ahead would fail in other words.
	dir := t.TempDir()
	status, asked := answer("\n", "drop", "--state", dir, "--source", "postgres:///shop?host="+dir)
	if status != 1 || !strings.HasSuffix(asked, "[y/N] rowtide: nothing was changed\n") {
		t.Errorf("got status %d after %q", status, asked)
	}
}

const stubbornVariable = "ROWTIDE_TEST_STUBBORN"

// stubborn is a process whose clean stop never ends.
func stubborn() {
	ctx, _ := untilSignal(context.Background(), newLogger(io.Discard))
	fmt.Println("running")
	<-ctx.Done()
	fmt.Println("stopping")
	_, _ = io.Copy(io.Discard, os.Stdin) // until the test is gone
	os.Exit(0)
}

func TestTheFirstSignalStopsAndTheSecondKills(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), stubbornVariable+"=1")
	stdin, err := cmd.StdinPipe()
	must(t, err)
	defer stdin.Close()
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	lines := bufio.NewScanner(stdout)
	for _, step := range []struct {
		line string
		then os.Signal
	}{{"running", syscall.SIGTERM}, {"stopping", syscall.SIGINT}} {
		lines.Scan()
		same(t, step.line, lines.Text())
		must(t, cmd.Process.Signal(step.then))
	}
	same(t, "exit status 130", fmt.Sprint(cmd.Wait()))
}
