// Bench measures the rowtide binary against its peers, on real servers. See docs/development.md.
package main

import (
	"cmp"
	"context"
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
	sources, scenarios []string
	rows, runs         int
	binary             string
	addrs              map[string]string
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
	o := options{addrs: map[string]string{}}
	for _, s := range scenarios {
		o.sources, o.scenarios = addNew(o.sources, s.sourceName), addNew(o.scenarios, s.name)
	}
	for _, source := range o.sources {
		flag.Func(source+"-addr", "`host:port` of that server as ClickHouse reaches it (default: as in its URL)", func(addr string) error {
			o.addrs[source] = addr
			return nil
		})
	}
	narrowFlag("source", &o.sources)
	narrowFlag("scenario", &o.scenarios)
	flag.IntVar(&o.rows, "rows", 0, "rows in each scenario (default: its own size)")
	flag.IntVar(&o.runs, "runs", 3, "runs of each scenario")
	flag.StringVar(&o.binary, "rowtide", "", "`path` of the binary (default: build it)")
	for _, name := range append([]string{"clickhouse"}, o.sources...) {
		variable := "ROWTIDE_TEST_" + strings.ToUpper(name)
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

func addNew(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

// narrowFlag defines a flag that chooses among names.
func narrowFlag(name string, names *[]string) {
	known := *names
	among := strings.Join(known, ", ")
	flag.Func(name, "`names`, separated by commas, among "+among+" (default all)", func(list string) error {
		*names = nil
		for item := range strings.SplitSeq(list, ",") {
			if !slices.Contains(known, item) {
				return fmt.Errorf("the %ss are %s", name, among)
			}
			*names = addNew(*names, item)
		}
		return nil
	})
}

func run(ctx context.Context, o options) error {
	ws, err := testbed.NewWorkspace("binary", syscall.SIGKILL)
	if err != nil {
		return err
	}
	defer ws.Close()
	h := &harness{servers: map[string]server{}, addrs: o.addrs, progress: os.Stderr}
	if h.binary, err = findOrBuild(ctx, o.binary, ws.Dir); err != nil {
		return err
	}
	if h.clickhouse, err = testbed.OpenClickHouse(ctx); err != nil {
		return err
	}
	defer h.clickhouse.Close()
	var results []result
	for _, source := range o.sources {
		more, err := h.measureSource(ctx, source, o)
		if err != nil {
			return err
		}
		results = append(results, more...)
	}
	return report(os.Stdout, results)
}

// measureSource has the source's server running only meanwhile, so that it takes nothing from another.
func (h *harness) measureSource(ctx context.Context, source string, o options) (results []result, err error) {
	server, err := openServer[source](ctx)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	h.servers[source] = server
	if err := h.printSetting(ctx, server, o.runs); err != nil {
		return nil, err
	}
	for _, s := range scenarios {
		if s.sourceName != source || !slices.Contains(o.scenarios, s.name) {
			continue
		}
		s.rows = cmp.Or(o.rows, s.rows)
		r, err := h.measure(ctx, s, o.runs)
		if err != nil {
			return nil, err
		}
		results = append(results, r)
	}
	return results, nil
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
func (h *harness) printSetting(ctx context.Context, s server, runs int) error {
	source, err := s.version(ctx)
	if err != nil {
		return err
	}
	clickhouse, err := h.clickhouse.Database("system").QueryContext(ctx, "SELECT version()")
	if err != nil {
		return err
	}
	fmt.Printf("%s, ClickHouse %s, %s/%s with %d cores; median (range) of %d\n",
		source, clickhouse[0][0], runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runs)
	return nil
}
