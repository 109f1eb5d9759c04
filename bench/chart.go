package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"slices"

	"github.com/dustin/go-humanize"
)

// The chart has a background of its own, since a page's theme need not be the browser's.
const chartStyle = `<style>
svg{font:12px -apple-system,"Segoe UI",Helvetica,Arial,sans-serif}
.page{fill:#fff;stroke:#d1d9e0}text{fill:#1f2328}.soft{fill:#59636e}.ours{fill:#0969da}.peer{fill:#afb8c1}
.title{font-size:15px}.title,.bold{font-weight:600}
@media(prefers-color-scheme:dark){
.page{fill:#0d1117;stroke:#3d444d}text{fill:#f0f6fc}.soft{fill:#9198a1}.ours{fill:#4493f8}.peer{fill:#656c76}}
</style>
`

const (
	margin, columnWidth = 20, 430
	labelWidth          = 80
	longestBar          = 170
	barPitch            = 16
)

var productNames = map[string]string{"postgres": "PostgreSQL", "mysql": "MySQL", "clickhouse": "ClickHouse", "kafka": "Kafka"}

// A panel is results that share a scale, in a column for each source.
type panel struct {
	title, unit string
	results     []result
}

// chart draws the medians of the results that have peers or, if none has, of all.
func chart(results []result) []byte {
	if compared := slices.DeleteFunc(slices.Clone(results), func(r result) bool { return len(r.Contenders) < 2 }); len(compared) > 0 {
		results = compared
	}
	var sources, notes []string
	for _, r := range results {
		sources, notes = addNew(sources, r.Source), addNew(notes, "Medians, on "+r.Hardware+".")
	}
	var c canvas
	y := margin
	for _, p := range panels(results) {
		y = c.panel(p, sources, y)
	}
	for _, r := range results {
		if slices.ContainsFunc(r.Contenders, r.leavesOutStart) {
			notes = addNew(notes, "The times of Debezium and MaterializedPostgreSQL leave out start-up; rowtide's include it.")
		}
		if r.Sink != "discard" && slices.Contains(r.Contenders, binlogSyncer.name) {
			notes = addNew(notes, "go-mysql only decodes the rows, and writes them nowhere.")
		}
	}
	for _, note := range notes {
		c.text(margin, y+4, "soft", note)
		y += barPitch
	}
	width, height := 2*margin+max(2, len(sources))*columnWidth, y+margin/2
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>rowtide against its peers</title>
%s<rect class="page" x=".5" y=".5" width="%d" height="%d" rx="6"/>
%s</svg>
`, width, height, chartStyle, width-1, height-1, &c)
}

func panels(results []result) (all []panel) {
	for _, r := range results {
		p := panel{title: "Into " + cmp.Or(productNames[r.Sink], r.Sink), unit: "rows a second; more is better"}
		if r.Sink == "discard" {
			p.title = "Reading only"
		}
		if r.Rate > 0 {
			if r.summaries()[0].P99.Median == 0 {
				continue
			}
			p.unit = fmt.Sprintf("p99 from commit to readable, at %s rows a second; less is better", humanize.Comma(int64(r.Rate)))
		}
		i := slices.IndexFunc(all, func(old panel) bool { return old.title == p.title && old.unit == p.unit })
		if i < 0 {
			i, all = len(all), append(all, p)
		}
		all[i].results = append(all[i].results, r)
	}
	return all
}

// bar returns the length of a contender's, and its label.
func (r result) bar(s summary) (float64, string) {
	switch {
	case r.Rate == 0:
		return s.Rate.Median, humanize.FormatFloat(whole, s.Rate.Median)
	case s.Missed > 0:
		return s.P99.Median, humanize.FormatFloat(whole, s.P99.Median) + " ms (rate missed)"
	}
	return s.P99.Median, humanize.FormatFloat(whole, s.P99.Median) + " ms"
}

type canvas struct{ bytes.Buffer }

func (c *canvas) text(x, y int, class, text string) {
	fmt.Fprintf(c, "<text x=\"%d\" y=\"%d\" class=%q>%s</text>\n", x, y, class, html.EscapeString(text))
}

// panel draws one at top, and returns its bottom.
func (c *canvas) panel(p panel, sources []string, top int) (bottom int) {
	fmt.Fprintf(c, "<text x=\"%d\" y=\"%d\"><tspan class=\"title\">%s</tspan><tspan class=\"soft\" dx=\"10\">%s</tspan></text>\n",
		margin, top+14, html.EscapeString(p.title), p.unit)
	var most float64
	for _, r := range p.results {
		for _, s := range r.summaries() {
			value, _ := r.bar(s)
			most = max(most, value)
		}
	}
	for column, source := range sources {
		x, y := margin+column*columnWidth, top+48
		for _, r := range p.results {
			if r.Source != source {
				continue
			}
			if y == top+48 {
				c.text(x, y-9, "bold", "from "+cmp.Or(productNames[source], source))
			}
			y = c.group(r, x, y, longestBar/most) + 9
		}
		bottom = max(bottom, y+10)
	}
	return bottom
}

// group draws a scenario's bars, and returns their bottom.
func (c *canvas) group(r result, x, y int, scale float64) int {
	c.text(x, y+11, "", r.Scenario)
	for i, s := range r.summaries() {
		class := "ours"
		if i > 0 {
			class = "peer"
			c.text(x, y+11, "soft", humanize.FormatFloat(tenths, s.Ratio.Median)+"×")
		}
		value, label := r.bar(s)
		width := max(1, int(value*scale))
		fmt.Fprintf(c, "<rect class=%q x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"2\"/>\n", class, x+labelWidth, y, width, barPitch-2)
		fmt.Fprintf(c, "<text x=\"%d\" y=\"%d\">%s<tspan class=\"soft\" dx=\"5\">%s</tspan></text>\n",
			x+labelWidth+width+6, y+11, label, html.EscapeString(s.By))
		y += barPitch
	}
	return y
}
