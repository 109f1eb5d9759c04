package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// DebianProgram returns the path of a program such as sysbench: the one on the
// PATH, or else the one in the Debian package of the same name.
func DebianProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := debianProgram(t.Context(), name)
	must(t, err)
	return path
}

func debianProgram(ctx context.Context, name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	root, err := debian(ctx, name)
	return filepath.Join(root, "bin", name), err
}

// debian unpacks packages into the cache, with those of their dependencies that
// the system lacks. The folder's bin holds a script for each program, which
// runs it with the unpacked libraries.
func debian(ctx context.Context, packages ...string) (root string, err error) {
	return cached("debian-"+packages[0], func(dir string) error {
		if _, err := exec.LookPath("apt-get"); err != nil {
			return fmt.Errorf("install %s and put it on the PATH: only a system with apt-get can fetch it", packages[0])
		}
		// State of its own needs no root, and does not depend on the system's lists being there or current.
		state := filepath.Join(dir, "apt")
		for _, sub := range []string{"lists/partial", "archives/partial"} {
			if err := os.MkdirAll(filepath.Join(state, sub), 0o755); err != nil {
				return err
			}
		}
		config := fmt.Sprintf(aptConfig, state)
		if err := os.WriteFile(filepath.Join(state, "apt.conf"), []byte(config), 0o644); err != nil {
			return err
		}
		apt := []string{"--quiet", "--yes", "--config-file", filepath.Join(state, "apt.conf")}
		download := append([]string{"install", "--download-only", "--reinstall", "--no-install-recommends"}, packages...)
		for _, args := range [][]string{{"update"}, download} {
			if err := run(exec.CommandContext(ctx, "apt-get", slices.Concat(apt, args)...)); err != nil {
				return err
			}
		}
		for _, archive := range glob(state, "archives/*.deb") {
			if err := run(exec.CommandContext(ctx, "dpkg-deb", "--extract", archive, dir)); err != nil {
				return err
			}
		}
		return errors.Join(os.RemoveAll(state), writeLaunchers(dir))
	})
}

// aptConfig drops the system's hooks, which work on the system's own folders.
const aptConfig = `Dir::State::Lists "%[1]s/lists";
Dir::Cache "%[1]s";
Debug::NoLocking "true";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
`

// launcher also tells sysbench where its workloads are, and MariaDB's client
// library where its plugins are, without which it cannot log in to MySQL.
const launcher = `#!/bin/sh
export LD_LIBRARY_PATH='%s' LUA_PATH='%[2]s/usr/share/%[3]s/?.lua;;'
for dir in '%[2]s'/usr/lib/*/libmariadb3/plugin; do [ -d "$dir" ] && export MARIADB_PLUGIN_DIR="$dir"; done
exec '%[4]s' "$@"
`

func writeLaunchers(root string) error {
	libraries := strings.Join(libraryDirs(root), ":")
	if err := os.MkdirAll(filepath.Join(root, "bin"), 0o755); err != nil {
		return err
	}
	for _, program := range glob(root, "usr/*bin/*") {
		name := filepath.Base(program)
		script := fmt.Sprintf(launcher, libraries, root, name, program)
		if err := os.WriteFile(filepath.Join(root, "bin", name), []byte(script), 0o755); err != nil {
			return err
		}
	}
	return nil
}

func libraryDirs(root string) []string {
	return append(glob(root, "usr/lib/*-linux-*"), glob(root, "lib/*-linux-*")...)
}

func glob(dir, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, pattern)) // fails only for a malformed pattern
	return paths
}
