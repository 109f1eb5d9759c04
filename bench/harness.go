package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/rowtide/rowtide/internal/testbed"
)

// A harness runs scenarios, in databases of its own that it drops afterwards.
type harness struct {
	servers map[string]server // by the name of the source
	sinks   map[string]sink
	// addrs is where ClickHouse finds a source, if not where we do.
	addrs    map[string]string
	binary   string
	progress io.Writer
}

// A sample is one contender's part in one run.
type sample struct {
	elapsed time.Duration
	usage
}

// A result holds a scenario's samples, by run and then by contender.
type result struct {
	scenario
	runs [][]sample
}

func (h *harness) measure(ctx context.Context, s scenario, runs int) (result, error) {
	r := result{scenario: s}
	for run := range runs {
		fmt.Fprintf(h.progress, "%s, run %d of %d: writing %d rows\n", s.title(), run+1, runs, s.rows)
		samples, err := h.runOnce(ctx, s, run)
		if err != nil {
			return r, fmt.Errorf("%s: %w", s.title(), err)
		}
		r.runs = append(r.runs, samples)
	}
	return r, nil
}

// runOnce gives each contender a turn on a new source. Who goes first changes from run to run.
func (h *harness) runOnce(ctx context.Context, s scenario, run int) (samples []sample, err error) {
	source, err := h.servers[s.sourceName].createDatabase(ctx, testbed.UniqueName("bench"))
	if err != nil {
		return nil, err
	}
	var entries []*entry
	defer func() {
		// Even after an interrupt: a forgotten slot would fill the server's disk.
		ctx := context.WithoutCancel(ctx)
		for _, e := range entries {
			err = errors.Join(err, e.close(ctx))
		}
		err = errors.Join(err, source.drop(ctx))
	}()
	shared := &trial{harness: h, scenario: s, server: h.servers[s.sourceName], source: source}
	for range s.contenders {
		ws, err := testbed.NewWorkspace("bench", syscall.SIGKILL)
		if err != nil {
			return nil, err
		}
		entries = append(entries, &entry{trial: shared, destination: h.sinks[s.sinkName].destination(testbed.UniqueName("bench")), workspace: ws})
	}
	if err := shared.setUp(ctx, entries); err != nil {
		return nil, err
	}
	samples = make([]sample, len(entries))
	for turn := range entries {
		i := (run + turn) % len(entries)
		if samples[i], err = entries[i].takeTurn(ctx, s.contenders[i]); err != nil {
			return nil, fmt.Errorf("%s: %w", s.contenders[i].name, err)
		}
	}
	return samples, nil
}

// setUp shows each contender the empty table, and then fills it.
func (t *trial) setUp(ctx context.Context, entries []*entry) (err error) {
	if err := t.server.createTable(ctx, t.source, t.workload); err != nil {
		return err
	}
	for i, c := range t.contenders {
		if c.prepare == nil {
			continue
		}
		if err := c.prepare(ctx, entries[i]); err != nil {
			return fmt.Errorf("preparing %s: %w", c.name, err)
		}
	}
	if t.start, err = t.server.position(ctx); err != nil {
		return err
	}
	if err := t.server.insert(ctx, t.source, t.workload, t.rows, cmp.Or(t.perTransaction, t.rows)); err != nil {
		return err
	}
	if t.want, err = t.server.checksum(ctx, t.source, t.workload); err != nil {
		return err
	}
	t.end, err = t.server.position(ctx)
	return err
}

func (e *entry) takeTurn(ctx context.Context, c contender) (sample, error) {
	start := time.Now()
	used, err := c.run(ctx, e)
	s := sample{cmp.Or(used.wall, time.Since(start)), used}
	if err == nil && !c.discards {
		err = e.verify(ctx)
	}
	if err == nil && c.finish != nil {
		err = c.finish(ctx, e)
	}
	if err != nil {
		return s, err
	}
	fmt.Fprintf(e.progress, "  %s took %s\n", c.name, s.elapsed.Round(time.Millisecond))
	// Now, or its merges would slow the next contender.
	return s, e.destination.Drop(ctx)
}

func (e *entry) verify(ctx context.Context) error {
	got, err := e.destination.checksum(ctx, e.workload)
	if err == nil && got != e.want {
		err = fmt.Errorf("the destination differs: it has %s, and the source has %s", got, e.want)
	}
	return err
}
