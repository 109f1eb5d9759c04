package main

import (
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func examples() (loaded, steady result) {
	where := setting{Versions: []string{"A 1", "B 2"}, Hardware: "2 cores & more"}
	run := func(ours, theirs float64, rss int64) []sample {
		return []sample{{Seconds: ours, CPUSeconds: ours / 1000, PeakRSS: rss << 20}, {Seconds: theirs}}
	}
	return result{
			Source: "postgres", Sink: "kafka", Scenario: "load", setting: where, Rows: 4000, Bytes: 8e6,
			Contenders: []string{"rowtide", "Debezium"}, Runs: [][]sample{run(4, 4, 60), run(1, 5, 50), run(2, 8, 90)},
		}, result{
			Source: "mysql", Sink: "clickhouse", Scenario: "latency", setting: where, Rows: 1000, Bytes: 1e6, Rate: 1000, PollMillis: 20,
			Contenders: []string{"rowtide", "peer"}, Runs: [][]sample{{{Seconds: 1, P50: 5, P99: 10}, {Seconds: 2, P50: 9, P99: 30, RateMissed: true}}},
		}
}

func TestReportGivesMediansAndRanges(t *testing.T) {
	loaded, steady := examples()
	var out strings.Builder
	if err := report(&out, []result{loaded, steady}); err != nil {
		t.Fatal(err)
	}
	const want = `source    sink        scenario  rows   runs  by        rows/s               MB/s           rowtide's ratio   CPU µs/row        peak RSS MiB  p50 ms  p99 ms
postgres  kafka       load      4,000  3     rowtide   2,000 (1,000–4,000)  4.0 (2.0–8.0)  -                 0.50 (0.25–1.00)  60 (50–90)    -       -
postgres  kafka       load      4,000  3     Debezium  800 (500–1,000)      1.6 (1.0–2.0)  4.00 (1.00–5.00)  -                 -             -       -
mysql     clickhouse  latency   1,000  1     rowtide   1,000                1.0            -                 -                 -             5       10
mysql     clickhouse  latency   1,000  1     peer      500                  0.5            3.00              -                 -             9       30

Figures are medians, with their ranges.
A 1, B 2; 2 cores & more.
Debezium's time leaves out its start-up; rowtide's includes its own.
In latency, ClickHouse is polled every 20 ms, which its latencies include.
In latency, the ratio is the peer's p99 over rowtide's.
In mysql to clickhouse latency by peer, the writer could not hold 1,000 rows/s in 1 of 1 runs.
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestALaterFileReplacesAScenario(t *testing.T) {
	loaded, steady := examples()
	again := loaded
	again.Runs = loaded.Runs[:1]
	a, b := t.TempDir(), t.TempDir()
	if err := errors.Join(save(a, []result{loaded, steady}), save(b, []result{again})); err != nil {
		t.Fatal(err)
	}
	got, err := load([]string{filepath.Join(a, "results.json"), filepath.Join(b, "results.json")})
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]result{again, steady}, got, cmp.AllowUnexported(result{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	svg, err := os.ReadFile(filepath.Join(a, "chart.svg"))
	if err := errors.Join(err, xml.Unmarshal(svg, new(struct{}))); err != nil || !strings.Contains(string(svg), "30 ms (rate missed)") {
		t.Errorf("%v in the chart:\n%s", err, svg)
	}
}

func TestOtherFilesAreRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	for _, text := range []string{"", "{}", "[{}]", `[{"rows": 1, "contenders": ["a", "b"], "runs": [[{"seconds": 1}]]}]`} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := load([]string{path}); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}
