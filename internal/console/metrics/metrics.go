// Package metrics serves the saved state of pipelines to Prometheus.
//
// Nothing is counted in memory. Each scrape reads the state, so counters outlive a restart, and a process that
// replicates nothing can serve them for pipelines that `sync` drives.
package metrics

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rowtide/rowtide/internal/control"
	"github.com/rowtide/rowtide/internal/store"
	"github.com/rowtide/rowtide/internal/version"
)

// readTimeout ends a scrape's reads once Prometheus has long given up on it.
const readTimeout = time.Minute

// Handler serves the metrics of the fleet's pipelines, and those of this process.
func Handler(fleet *control.Fleet) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector{fleet},
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

type collector struct{ fleet *control.Fleet }

// Describe describes nothing, which lets the set of series follow the state.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	out := output{metrics: metrics}
	build := version.Current()
	out.put(buildInfo, 1, build.Version, build.Revision(), build.Go, build.Platform)

	pipelines, err := c.fleet.Pipelines(ctx)
	readable := err == nil
	for _, p := range pipelines {
		saved, err := read(ctx, p)
		if errors.Is(err, store.ErrNotFound) {
			continue // dropped since it was listed
		}
		out.put(pipelineReadable, truth(err == nil), p.Name)
		if err != nil {
			readable = false
			continue
		}
		saved.collect(out.with(p.Name))
	}
	out.put(stateReadable, truth(readable))
}
