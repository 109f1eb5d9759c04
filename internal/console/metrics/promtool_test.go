//go:build promtool

package metrics

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/internal/testbed"
)

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testbed.Promtool(t), args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func TestPromtoolFiresEveryAlert(t *testing.T) {
	tests := strings.TrimSuffix(alertsFile, ".yml") + "_test.yml"
	promtool(t, "", "check", "rules", alertsFile)
	promtool(t, "", "test", "rules", tests)
	for _, r := range alerts(t) {
		if len(matches(`alertname: `+r.Alert+`\s+exp_alerts:\s+- `, string(contents(t, tests)))) == 0 {
			t.Errorf("no test fires %s", r.Alert)
		}
	}
}

// promtool parses queries only as rules.
func TestPromtoolParsesTheDashboard(t *testing.T) {
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, q := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, strings.ReplaceAll(q.Expr, "$__rate_interval", "1m"))
	}
	path := filepath.Join(t.TempDir(), "dashboard.yml")
	must(t, os.WriteFile(path, []byte(rules), 0o600))
	promtool(t, "", "check", "rules", path)
}

func TestPromtoolAcceptsTheNames(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, "shop", busy)
	promtool(t, scrape(t, handler(t, dir)), "check", "metrics")
}
