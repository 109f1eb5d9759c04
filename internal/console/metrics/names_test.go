package metrics

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"go.yaml.in/yaml/v3"
)

const (
	docFile       = "../../../docs/metrics.md"
	alertsFile    = "../../../deploy/prometheus/alerts.yml"
	dashboardFile = "../../../deploy/grafana/dashboard.json"
)

// served is a metric as a scrape has it, with the values of each label.
type served struct {
	kind   string
	values map[string][]string
}

func parse(t *testing.T, text string) map[string]served {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	must(t, err)
	all := map[string]served{}
	for name, f := range families {
		all[name] = served{strings.ToLower(f.GetType().String()), map[string][]string{}}
		for _, m := range f.GetMetric() {
			for _, l := range m.GetLabel() {
				all[name].values[l.GetName()] = append(all[name].values[l.GetName()], l.GetValue())
			}
		}
	}
	return all
}

func everyMetric(t *testing.T) map[string]served {
	dir := t.TempDir()
	save(t, dir, "shop", busy)
	return parse(t, scrape(t, handler(t, dir)))
}

func contents(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return text
}

func matches(pattern, text string) [][]string {
	return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
}

type rule struct {
	Alert, Expr string
	Labels      map[string]string
	Annotations map[string]string
}

func alerts(t *testing.T) (rules []rule) {
	var file struct{ Groups []struct{ Rules []rule } }
	must(t, yaml.Unmarshal(contents(t, alertsFile), &file))
	for _, g := range file.Groups {
		rules = append(rules, g.Rules...)
	}
	return rules
}

type query struct{ Expr, LegendFormat string }

func dashboardQueries(t *testing.T) (queries []query) {
	var file struct{ Panels []struct{ Targets []query } }
	must(t, json.Unmarshal(contents(t, dashboardFile), &file))
	for _, p := range file.Panels {
		queries = append(queries, p.Targets...)
	}
	if len(queries) == 0 {
		t.Fatal("found no query in the dashboard")
	}
	return queries
}

func TestDocListsWhatIsServed(t *testing.T) {
	all, doc := everyMetric(t), string(contents(t, docFile))
	want, got := map[string][]string{}, map[string][]string{}
	for name, m := range all {
		if strings.HasPrefix(name, "rowtide_") {
			want[name] = append(slices.Sorted(maps.Keys(m.values)), m.kind)
		}
	}
	for _, row := range matches("(?m)^\\| `(rowtide_\\w+)` \\| (\\w+) \\|([^|]*)\\|", doc) {
		labels := regexp.MustCompile(`\w+`).FindAllString(row[3], -1)
		slices.Sort(labels)
		got[row[1]] = append(labels, row[2])
	}
	for _, r := range alerts(t) {
		want[r.Alert] = []string{r.Labels["severity"]}
	}
	for _, row := range matches("(?m)^\\| `(Rowtide\\w+)` \\| (\\w+) \\|", doc) {
		got[row[1]] = row[2:]
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-real +documented):\n%s", diff)
	}
	for _, name := range []string{"go_goroutines", "process_start_time_seconds"} {
		if all[name].kind == "" {
			t.Errorf("%s is not served", name)
		}
	}
}

func TestQueriesNameWhatIsServed(t *testing.T) {
	all := everyMetric(t)
	// Prometheus adds these.
	all["up"] = served{values: map[string][]string{"job": {"rowtide"}}}
	buckets := served{values: maps.Clone(all["rowtide_row_latency_seconds"].values)}
	buckets.values["le"] = []string{"+Inf"}
	all["rowtide_row_latency_seconds_bucket"] = buckets

	queries := dashboardQueries(t)
	for _, variable := range matches(`label_values\((\w+), (\w+)\)`, string(contents(t, dashboardFile))) {
		queries = append(queries, query{variable[1], "{{" + variable[2] + "}}"})
	}
	for _, r := range alerts(t) {
		queries = append(queries, query{r.Expr, r.Annotations["summary"] + r.Annotations["description"]})
	}
	for _, q := range queries {
		t.Run(q.Expr, func(t *testing.T) { checkQuery(t, all, q) })
	}
}

func checkQuery(t *testing.T, all map[string]served, q query) {
	labels := []string{"instance"}
	selectors := matches(`\b(rowtide_\w+|up\b)(\{[^}]*\})?`, q.Expr)
	if len(selectors) == 0 {
		t.Error("it names no metric of rowtide's")
	}
	for _, selector := range selectors {
		m, ok := all[selector[1]]
		if !ok {
			t.Errorf("%s is not served", selector[1])
		}
		labels = slices.AppendSeq(labels, maps.Keys(m.values))
		for _, matcher := range matches(`(\w+)[=!~]+"([^"]*)"`, selector[2]) {
			for value := range strings.SplitSeq(strings.ReplaceAll(matcher[2], "$pipeline", "shop"), "|") {
				if !slices.Contains(m.values[matcher[1]], value) {
					t.Errorf("%s has no %s=%q", selector[1], matcher[1], value)
				}
			}
		}
	}
	named := slices.Concat(matches(`\b(?:by|without|on|ignoring) ?\(([^)]*)\)`, q.Expr), matches(`\{\{ ?(?:\$labels\.)?(\w+)`, q.LegendFormat))
	for _, list := range named {
		for label := range strings.SplitSeq(list[1], ",") {
			if !slices.Contains(labels, strings.TrimSpace(label)) {
				t.Errorf("its metrics have no label %q", label)
			}
		}
	}
}
