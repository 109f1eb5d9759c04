//go:build deploy

package deploy

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/internal/testbed"
)

func TestSystemd(t *testing.T) {
	root := t.TempDir()
	unit := strings.NewReplacer("/usr/local/bin/rowtide", testbed.Binary(t), "/etc/", root+"/etc/").Replace(read(t, "systemd/rowtide@.service"))
	path := filepath.Join(root, "rowtide@shop.service")
	write(t, path, unit)
	// An unknown key is only a warning.
	if out, err := exec.Command("systemd-analyze", "verify", path).CombinedOutput(); err != nil || len(out) > 0 {
		t.Fatalf("systemd-analyze verify, from the package systemd: %v\n%s", err, out)
	}
	// Exposure counts from 0 to 100, and the network alone costs some.
	output(t, exec.Command("systemd-analyze", "security", "--offline=true", "--threshold=20", path))

	setting := func(key string) string {
		return strings.ReplaceAll(regexp.MustCompile(`(?m)^` + key + `=(.*)`).FindStringSubmatch(unit)[1], "%i", "shop")
	}
	s := newShop(t)
	write(t, filepath.Join(root, "etc/rowtide/shop.yaml"),
		fmt.Sprintf("source: %s\nsink: %s\nstate: %s\n", s.source.URL, s.sink.URL, filepath.Join(root, setting("StateDirectory"))))
	command := strings.Fields(setting("ExecStart"))
	name, value, _ := strings.Cut(setting("Environment"), "=")
	p := launch{command[0], command[1:], map[string]string{name: value}}.start(t)
	s.copiedBy(t, p)
	p.stop(t)
}
