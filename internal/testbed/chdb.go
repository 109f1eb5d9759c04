package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// chDB is ClickHouse's own build of the whole engine as a library. Unlike the
// server program it comes as a package, and it can listen on both protocols.
const chdbVersion = "26.7.3-stable.1"

var chdbPlatforms = map[string]string{
	"linux/amd64":  "linux-x64-gnu",
	"linux/arm64":  "linux-arm64-gnu",
	"darwin/amd64": "darwin-x64",
	"darwin/arm64": "darwin-arm64",
}

// chdbEnv holds the library's path in the process that is to be the server.
const chdbEnv = "ROWTIDE_TESTBED_CHDB"

// The server is this same executable, run again, so that it can be killed by
// itself and nothing has to be compiled for it.
func init() {
	if library := os.Getenv(chdbEnv); library != "" {
		fmt.Fprintln(os.Stderr, serveChDB(library, os.Args[1:]))
		os.Exit(1)
	}
}

// chdbCommand prepares a server process from a configuration file.
func chdbCommand(ctx context.Context, config string) (*exec.Cmd, error) {
	library, err := installChDB(ctx)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// The endless last statement keeps the listeners open.
	cmd := exec.Command(self, "clickhouse", "--config-file="+config, "--interactive", "--log-level=warning",
		"--query=SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP; "+
			"SELECT sleep(1) FROM system.numbers SETTINGS max_block_size=1 FORMAT Null")
	cmd.Env = append(os.Environ(), chdbEnv+"="+library)
	return cmd, nil
}

// serveChDB returns only if the server fails.
func serveChDB(library string, args []string) error {
	// Unless it is interactive, which takes a terminal as input, chDB aborts at a wrong password or a reset socket.
	// See https://github.com/ClickHouse/ClickHouse/issues/115666.
	terminal, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY, 0)
	if err == nil {
		err = unix.Dup2(terminal, unix.Stdin)
	}
	if err != nil {
		return fmt.Errorf("opening a pseudo-terminal: %w", err)
	}
	handle, err := purego.Dlopen(library, purego.RTLD_NOW)
	if err != nil {
		return err
	}
	var query func(argc int32, argv **byte) uintptr
	var resultError func(result uintptr) string
	purego.RegisterLibFunc(&query, handle, "chdb_query_cmdline")
	purego.RegisterLibFunc(&resultError, handle, "chdb_result_error")
	argv := make([]*byte, len(args)+1)
	for i, arg := range args {
		argv[i] = &append([]byte(arg), 0)[0]
	}
	result := query(int32(len(args)), &argv[0])
	runtime.KeepAlive(argv)
	return fmt.Errorf("chDB stopped: %s", resultError(result))
}

func installChDB(ctx context.Context) (library string, err error) {
	const member = "package/libchdb.so"
	dir, err := cached("chdb-"+chdbVersion, func(dir string) error {
		platform, ok := chdbPlatforms[runtime.GOOS+"/"+runtime.GOARCH]
		if !ok {
			return fmt.Errorf("chDB has no build for %s/%s: put clickhouse on the PATH", runtime.GOOS, runtime.GOARCH)
		}
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		pack, err := npm(ctx, "pack", "--loglevel=error", "@chdb/lib-"+platform+"@"+chdbVersion)
		if err != nil {
			return fmt.Errorf("fetching ClickHouse needs npm: %w", err)
		}
		pack.Dir = dir
		if err := run(pack); err != nil {
			return err
		}
		archive := filepath.Join(dir, "chdb-lib-"+platform+"-"+chdbVersion+".tgz")
		if err := run(exec.CommandContext(ctx, "tar", "-xzf", archive, "-C", dir, member)); err != nil {
			return err
		}
		return os.Remove(archive)
	})
	return filepath.Join(dir, member), err
}

// npm prepares an npm command, installing Node.js on a machine without it.
func npm(ctx context.Context, args ...string) (*exec.Cmd, error) {
	if _, err := exec.LookPath("npm"); err == nil {
		return exec.CommandContext(ctx, "npm", args...), nil
	}
	bin, err := conda(ctx, "nodejs", "22")
	if err != nil {
		return nil, err
	}
	return exec.CommandContext(ctx, filepath.Join(bin, "node"), append([]string{filepath.Join(bin, "npm")}, args...)...), nil
}
