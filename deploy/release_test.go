//go:build deploy

package deploy

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/internal/version"
)

// These build the last commit, not the working tree. Each clone is gone before its binary runs.

func TestArchive(t *testing.T) {
	first, commit := clone(t)
	second := t.TempDir()
	output(t, exec.Command("git", "clone", first, second))
	for _, dir := range []string{first, second} {
		output(t, exec.Command("make", "-C", dir, "dist", "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH))
	}
	sums := read(t, first, "dist/checksums.txt")
	if again := read(t, second, "dist/checksums.txt"); again != sums {
		t.Fatalf("two builds differ:\n%s%s", sums, again)
	}
	name := strings.Fields(sums)[1]
	contains(t, sums, fmt.Sprintf("%x  ", sha256.Sum256([]byte(read(t, first, "dist", name)))))

	dir := t.TempDir()
	files := output(t, exec.Command("tar", "-xvzf", filepath.Join(first, "dist", name), "-C", dir))
	contains(t, files, "/LICENSE", "/README.md", "/docs/deploy.md", "/deploy/systemd/rowtide@.service", "/deploy/helm/rowtide/Chart.yaml")
	if strings.Contains(files, ".go\n") {
		t.Errorf("the archive holds Go files:\n%s", files)
	}
	must(t, os.RemoveAll(first))
	must(t, os.RemoveAll(second))

	program := filepath.Join(dir, strings.TrimSuffix(name, ".tar.gz"), "rowtide")
	binary, err := elf.Open(program)
	must(t, err)
	defer binary.Close()
	if binary.Section(".interp") != nil {
		t.Error("the binary is not static")
	}
	contains(t, name, "rowtide_"+doesItsJob(t, program, commit).Version+"_")
}

func TestGoInstall(t *testing.T) {
	source, commit := clone(t)
	bin := t.TempDir()
	install := exec.Command("go", "install", "./cmd/rowtide")
	// Go's default, which some machines turn off.
	install.Dir, install.Env = source, append(os.Environ(), "GOBIN="+bin, "GOFLAGS=-buildvcs=auto")
	output(t, install)
	must(t, os.RemoveAll(source))
	doesItsJob(t, filepath.Join(bin, "rowtide"), commit)
}

func clone(t *testing.T) (dir, commit string) {
	dir = t.TempDir()
	output(t, exec.Command("git", "clone", "..", dir))
	return dir, strings.TrimSpace(output(t, exec.Command("git", "-C", dir, "rev-parse", "HEAD")))
}

func doesItsJob(t *testing.T, program, commit string) (build version.Build) {
	s := newShop(t)
	p := launch{program: program, args: []string{"run", "--source", s.source.URL, "--sink", s.sink.URL}}.start(t)
	s.copiedBy(t, p)
	output(t, p.command("verify", "--source", s.source.URL, "--sink", s.sink.URL))

	page, err := p.get("", "/", "")
	must(t, err)
	assets := regexp.MustCompile(`"(/[^"]+\.(?:js|css))"`).FindAllStringSubmatch(page, -1)
	if len(assets) == 0 {
		t.Fatalf("the console's page has no script or style:\n%s", page)
	}
	for _, asset := range assets {
		_, err := p.get("", asset[1], "")
		must(t, err)
	}

	must(t, json.Unmarshal([]byte(output(t, p.command("version", "--json"))), &build))
	if build.Revision() != commit || !strings.HasPrefix(build.Version, "v") || strings.HasSuffix(build.Version, "+dirty") {
		t.Errorf("a clean clone of %s is %s", commit, build)
	}
	contains(t, output(t, p.command("--version")), build.Text())
	metrics, err := p.get("", "/metrics", "")
	must(t, err)
	contains(t, metrics, fmt.Sprintf("rowtide_build_info{goversion=%q,platform=%q,revision=%q,version=%q} 1", build.Go, build.Platform, commit, build.Version))
	p.stop(t)
	return build
}
