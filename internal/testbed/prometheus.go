package testbed

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// Promtool returns the path of Prometheus's checker: the one on the PATH, or else Debian's. conda-forge's package lacks it.
func Promtool(t testing.TB) string {
	t.Helper()
	if path, err := exec.LookPath("promtool"); err == nil {
		return path
	}
	root, err := debian(t.Context(), "prometheus")
	must(t, err)
	return filepath.Join(root, "bin", "promtool")
}
