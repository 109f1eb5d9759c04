// Bench measures the rowtide binary against its peers, on real servers. See docs/development.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/rowtide/rowtide/internal/testbed"
)

type options struct {
	scenarios    []scenario
	rows, runs   int
	binary       string
	postgresAddr string
}

func main() {
	o := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() options {
	o := options{scenarios: scenarios}
	flag.Func("scenario", "`names`, separated by commas, among "+scenarioNames()+" (default all)", func(names string) (err error) {
		o.scenarios, err = findScenarios(names)
		return err
	})
	flag.IntVar(&o.rows, "rows", 0, "rows in each scenario (default: its own size)")
	flag.IntVar(&o.runs, "runs", 3, "runs of each scenario")
	flag.StringVar(&o.binary, "rowtide", "", "`path` of the binary (default: build it)")
	flag.StringVar(&o.postgresAddr, "postgres-addr", "", "`host:port` of PostgreSQL as ClickHouse reaches it (default: as in its URL)")
	for name, variable := range map[string]string{"postgres": "ROWTIDE_TEST_POSTGRES", "clickhouse": "ROWTIDE_TEST_CLICKHOUSE"} {
		flag.Func(name, "`URL` of your own server (default $"+variable+", or else start one)", func(url string) error {
			return os.Setenv(variable, url)
		})
	}
	flag.Parse()
	if o.rows < 0 || o.runs < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "bench takes only flags, and -rows and -runs must be positive")
		os.Exit(2)
	}
	return o
}

func scenarioNames() string {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}

func findScenarios(names string) (found []scenario, err error) {
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
		if i < 0 {
			return nil, errors.New("the scenarios are " + scenarioNames())
		}
		found = append(found, scenarios[i])
	}
	return found, nil
}

func run(ctx context.Context, o options) error {
	ws, err := testbed.NewWorkspace("binary", syscall.SIGKILL)
	if err != nil {
		return err
	}
	defer ws.Close()
	h := &harness{postgresAddr: o.postgresAddr, progress: os.Stderr}
	if h.binary, err = findOrBuild(ctx, o.binary, ws.Dir); err != nil {
		return err
	}
	// The larger limit keeps checkpoints, and the whole pages that they add to the log, out of a backlog.
	if h.postgres, err = testbed.OpenPostgres(ctx, "max_wal_size=4GB"); err != nil {
		return err
	}
	defer h.postgres.Close()
	if h.clickhouse, err = testbed.OpenClickHouse(ctx); err != nil {
		return err
	}
	defer h.clickhouse.Close()
	if err := h.printSetting(ctx, o.runs); err != nil {
		return err
	}
	var results []result
	for _, s := range o.scenarios {
		s.rows = cmp.Or(o.rows, s.rows)
		r, err := h.measure(ctx, s, o.runs)
		if err != nil {
			return err
		}
		results = append(results, r)
	}
	return report(os.Stdout, results)
}

// findOrBuild returns the absolute path of binary or, if that is empty, of one that it builds in dir.
func findOrBuild(ctx context.Context, binary, dir string) (string, error) {
	if binary == "" {
		binary = filepath.Join(dir, "rowtide")
		build := exec.CommandContext(ctx, "go", "build", "-o", binary, "github.com/rowtide/rowtide/cmd/rowtide")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		if err := build.Run(); err != nil {
			return "", fmt.Errorf("building rowtide: %w", err)
		}
	}
	binary, err := exec.LookPath(binary)
	if err != nil {
		return "", err
	}
	return filepath.Abs(binary)
}

// printSetting prints what a figure must be quoted with.
func (h *harness) printSetting(ctx context.Context, runs int) error {
	postgres, err := testbed.QueryPostgres(ctx, h.postgres.URL, "SHOW server_version")
	if err != nil {
		return err
	}
	clickhouse, err := h.clickhouse.Database("system").QueryContext(ctx, "SELECT version()")
	if err != nil {
		return err
	}
	fmt.Printf("PostgreSQL %s, ClickHouse %s, %s/%s with %d cores; median (range) of %d\n",
		postgres[0][0], clickhouse[0][0], runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runs)
	return nil
}
