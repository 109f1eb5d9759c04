package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// report prints a table of medians and ranges. A ratio is taken within each run, where noise is most alike.
func report(w io.Writer, results []result) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "source\tsink\tscenario\trows\tby\trows/s\trowtide's ratio\tCPU µs/row\tpeak RSS MiB")
	for _, r := range results {
		for i, c := range r.contenders {
			var rate, ratio, cpu, rss []float64
			for _, samples := range r.runs {
				s := samples[i]
				rate = append(rate, float64(r.rows)/s.elapsed.Seconds())
				if i > 0 {
					ratio = append(ratio, s.elapsed.Seconds()/samples[0].elapsed.Seconds())
				}
				if s.usage != (usage{}) {
					cpu = append(cpu, s.cpu.Seconds()*1e6/float64(r.rows))
					rss = append(rss, float64(s.peakRSS)/(1<<20))
				}
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", r.sourceName, r.sinkName, r.name, humanize.Comma(int64(r.rows)), c.name,
				spread(rate, whole), spread(ratio, hundredths), spread(cpu, hundredths), spread(rss, whole))
		}
	}
	return table.Flush()
}

// Formats for humanize.FormatFloat.
const (
	whole      = "#,###."
	hundredths = "#,###.##"
)

// spread gives the median and the range.
func spread(values []float64, format string) string {
	n := len(values)
	if n == 0 {
		return "-"
	}
	slices.Sort(values)
	show := func(v float64) string { return humanize.FormatFloat(format, v) }
	return fmt.Sprintf("%s (%s–%s)", show((values[(n-1)/2]+values[n/2])/2), show(values[0]), show(values[n-1]))
}
