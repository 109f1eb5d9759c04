package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rowtide/rowtide/internal/testbed"
)

// A contender is rowtide or a peer. Only run is timed, and only run is required.
type contender struct {
	name string
	// prepare sees the table while it is still empty.
	prepare func(context.Context, *entry) error
	// run reads every row, and returns once they are in the entry's destination.
	run func(context.Context, *entry) (usage, error)
	// finish undoes what the contender did to the source.
	finish func(context.Context, *entry) error
	// discards marks a baseline that has no destination to check.
	discards bool
}

// A trial is one run of a scenario. Its contenders share the source, and take turns.
type trial struct {
	*harness
	scenario
	server server
	source database
	// start and end are positions in the source's log, before the first row and after the last.
	start, end string
	want       checksum
}

// An entry is one contender's place in a trial.
type entry struct {
	*trial
	destination destination
	workspace   *testbed.Workspace
	connect     *testbed.ConnectWorker // Debezium's, once started
}

func (e *entry) close(ctx context.Context) (err error) {
	if e.connect != nil {
		err = e.connect.Close()
	}
	return errors.Join(err, e.workspace.Close(), e.destination.Drop(ctx))
}

// usage is what a contender's own process took. It is zero for one that runs inside a server.
type usage struct {
	cpu     time.Duration
	peakRSS int64 // bytes
	// wall replaces the time of the whole turn, for a contender that times itself.
	wall time.Duration
}

// command runs a program to its end, away from the user's rowtide.yaml and variables. An error leaves out the
// arguments, which may hold passwords.
func (e *entry) command(ctx context.Context, program string, args ...string) (usage, error) {
	var output bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = e.workspace.Dir, &output, &output
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ROWTIDE_") })
	exited, err := e.workspace.Start(cmd)
	if err != nil {
		return usage{}, err
	}
	select {
	case <-ctx.Done():
		return usage{}, ctx.Err() // closing the workspace ends the program
	case <-exited:
	}
	state := cmd.ProcessState
	if !state.Success() {
		return usage{}, fmt.Errorf("%s: %s\n%s", filepath.Base(program), state, &output)
	}
	rss := state.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS != "darwin" {
		rss *= 1024
	}
	return usage{cpu: state.UserTime() + state.SystemTime(), peakRSS: rss}, nil
}
