package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

var sharedBinary = sync.OnceValues(func() (string, error) {
	ws, err := NewWorkspace("binary", syscall.SIGKILL)
	if err != nil {
		return "", err
	}
	closeAtExit(ws.Close)
	path := filepath.Join(ws.Dir, "rowtide")
	build := exec.Command("go", "build", "-o", path, "github.com/rowtide/rowtide/cmd/rowtide")
	build.Dir = packageDir
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	return path, run(build)
})

// packageDir is inside the module, unlike a folder that a test has moved to.
var packageDir, _ = os.Getwd()

// Binary builds rowtide as it is released, once for each test binary, and returns its path.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := sharedBinary()
	must(t, err)
	return path
}
