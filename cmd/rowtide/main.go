// Command rowtide replicates PostgreSQL, MySQL or MariaDB tables to ClickHouse, Kafka or JSON lines.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/rowtide/rowtide/engine"
	"github.com/rowtide/rowtide/internal/control"
	"github.com/rowtide/rowtide/internal/report"
)

// Exit statuses, which scripts rely on.
const (
	exitFailed     = 1
	exitUsage      = 2
	exitDiffers    = 3
	exitIncomplete = 75 // EX_TEMPFAIL
)

func main() {
	limitMemory(engine.DefaultMemory)
	os.Exit(newApp(os.Stdin, os.Stdout, os.Stderr).execute(os.Args[1:]))
}

// usageError is a mistake in the command line or the configuration.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// reported is an error that the command's own output has already explained.
type reported struct{ error }

func (e reported) Unwrap() error { return e.error }

func (a *app) execute(args []string) int {
	root := a.root()
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if !a.started {
		err = syntaxError(cmd, err)
	}
	if _, ok := errors.AsType[reported](err); !ok {
		fmt.Fprintln(a.stderr, "rowtide:", report.Lines(err.Error(), "  "))
	}
	return exitStatus(err)
}

func exitStatus(err error) int {
	_, usage := errors.AsType[usageError](err)
	_, mistake := errors.AsType[control.Mistake](err)
	findings, checked := errors.AsType[*engine.Findings](err)
	switch {
	case usage, mistake, checked && engine.Blocked(findings.Config):
		return exitUsage
	case errors.Is(err, errDiffers):
		return exitDiffers
	case errors.Is(err, engine.ErrIncomplete):
		return exitIncomplete
	}
	return exitFailed
}
