package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// places give a new, empty place of each kind.
var places = map[string]func(*testing.T) string{
	"folder":   (*testing.T).TempDir,
	"postgres": func(t *testing.T) string { return testbed.Postgres(t).URL },
}

func onBoth(t *testing.T, test func(t *testing.T, place string)) {
	for kind, place := range places {
		t.Run(kind, func(t *testing.T) { test(t, place(t)) })
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, place string) *Store {
	t.Helper()
	s, err := Create(t.Context(), place)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func claim(t *testing.T, s *Store, pipeline string, history int) (*Claim, *state.State) {
	t.Helper()
	c, st, err := s.Claim(t.Context(), pipeline, history)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c, st
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func TestOpenMakesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	if _, err := Open(t.Context(), dir); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v, want ErrNotFound", err)
	}
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the folder was made: %v", err)
	}
}

func TestAnyFolderAndPipelineName(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, dir := range []string{"a b/c?mode=ro#x", "100%", "file:x", ":memory:", "größe", "."} {
		const name = "../a/b ?%"
		s := create(t, dir)
		claim(t, s, name, 10)
		if _, err := os.Stat(filepath.Join(dir, fileName)); err != nil || !s.Running(name) {
			t.Errorf("in %q: the file gives %v, and running is %v", dir, err, s.Running(name))
		}
	}
}

func TestEveryConnectionIsDurable(t *testing.T) {
	s := create(t, t.TempDir())
	for range 3 {
		conn, err := s.db.Conn(t.Context())
		must(t, err)
		defer conn.Close()
		var mode, synchronous string
		must(t, conn.QueryRowContext(t.Context(), `SELECT * FROM pragma_journal_mode, pragma_synchronous`).Scan(&mode, &synchronous))
		if mode != "wal" || synchronous != "2" {
			t.Errorf("journal_mode is %s and synchronous %s, want wal and 2", mode, synchronous)
		}
	}
}

func TestManyCreateAtOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, place string) {
		const writers = 8
		var group errgroup.Group
		for range writers {
			group.Go(func() error {
				s, err := Create(t.Context(), place)
				if err != nil {
					return err
				}
				defer s.Close()
				return s.Ask(t.Context(), "shop", state.Request{Action: state.Pause})
			})
		}
		must(t, group.Wait())
		requests, err := create(t, place).Requests(t.Context(), "shop")
		must(t, err)
		if len(requests) != writers {
			t.Errorf("got %d requests, want %d", len(requests), writers)
		}
	})
}

func TestMigrationKeepsTheRecords(t *testing.T) {
	onBoth(t, func(t *testing.T, place string) {
		claim(t, create(t, place), "shop", 10)
		released := migrations
		t.Cleanup(func() { migrations = released })

		migrations = slices.Concat(released, []string{`CREATE TABLE later (x TEXT); not SQL`})
		_, err := Open(t.Context(), place)
		wantError(t, err, "cannot open the state")

		// This would fail if the broken migration had left its table behind.
		migrations[len(released)] = `CREATE TABLE later (x TEXT)`
		st, err := create(t, place).Load(t.Context(), "shop")
		must(t, err)
		if st.Name != "shop" {
			t.Errorf("loaded %q", st.Name)
		}

		migrations = released
		_, err = Open(t.Context(), place)
		wantError(t, err, "use a newer rowtide")
	})
}

func TestUnusableState(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, fileName)
	must(t, os.WriteFile(file, []byte(strings.Repeat("not a database ", 100)), 0o600))
	_, err := Open(t.Context(), dir)
	wantError(t, err, "rowtide resync")

	_, err = Create(t.Context(), file)
	wantError(t, err, "--state")
	_, err = Open(t.Context(), file)
	wantError(t, err, "--state")
}
