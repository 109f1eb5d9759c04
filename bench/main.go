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
	sources, sinks, scenarios []string
	peers                     bool
	rows, runs                int
	binary                    string
	addrs                     map[string]string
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
		o.sinks = addNew(o.sinks, s.sinkName)
	}
	for _, source := range o.sources {
		flag.Func(source+"-addr", "`host:port` of that server as ClickHouse reaches it (default: as in its URL)", func(addr string) error {
			o.addrs[source] = addr
			return nil
		})
	}
	narrowFlag("source", &o.sources)
	narrowFlag("sink", &o.sinks)
	narrowFlag("scenario", &o.scenarios)
	flag.BoolVar(&o.peers, "peers", true, "measure the peers too")
	flag.IntVar(&o.rows, "rows", 0, "rows in each scenario (default: its own size)")
	flag.IntVar(&o.runs, "runs", 3, "runs of each scenario")
	flag.StringVar(&o.binary, "rowtide", "", "`path` of the binary (default: build it)")
	for _, name := range slices.Concat(o.sinks, o.sources) {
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
	h := &harness{servers: map[string]server{}, sinks: map[string]sink{}, addrs: o.addrs, progress: os.Stderr}
	if h.binary, err = findOrBuild(ctx, o.binary, ws.Dir); err != nil {
		return err
	}
	var results []result
	for _, sink := range o.sinks {
		more, err := h.measureSink(ctx, sink, o)
		if err != nil {
			return err
		}
		results = append(results, more...)
	}
	return report(os.Stdout, results)
}

// measureSink has the sink's server running only meanwhile, so that it takes nothing from another.
func (h *harness) measureSink(ctx context.Context, sink string, o options) (results []result, err error) {
	if h.sinks[sink], err = openSink[sink](ctx); err != nil {
		return nil, err
	}
	defer h.sinks[sink].Close()
	for _, source := range o.sources {
		more, err := h.measureSource(ctx, source, sink, o)
		if err != nil {
			return nil, err
		}
		results = append(results, more...)
	}
	return results, nil
}

// measureSource does likewise with the source's server.
func (h *harness) measureSource(ctx context.Context, source, sink string, o options) (results []result, err error) {
	server, err := openServer[source](ctx)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	h.servers[source] = server
	if err := printSetting(ctx, server, h.sinks[sink], o.runs); err != nil {
		return nil, err
	}
	for _, s := range scenarios {
		if s.sourceName != source || s.sinkName != sink || !slices.Contains(o.scenarios, s.name) {
			continue
		}
		s.rows = cmp.Or(o.rows, s.rows)
		if !o.peers {
			s = s.withoutPeers()
		}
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
func printSetting(ctx context.Context, from server, to sink, runs int) error {
	source, err := from.version(ctx)
	if err != nil {
		return err
	}
	sink, err := to.version(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%s, %s, %s/%s with %d cores; median (range) of %d\n",
		source, sink, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runs)
	return nil
}
