// Package store keeps the state of pipelines in SQLite, in SQL that PostgreSQL accepts too.
//
// Records are JSON documents; only what queries sort or filter by has a column of its own. Anyone may read, and
// add requests. All else is written by the one process that holds the pipeline's claim.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// ErrNotFound says that there is no such state, pipeline, job or checkpoint.
var ErrNotFound = errors.New("not found")

const fileName = "state.db"

// migrations[n] takes the format from version n to n+1. Released entries never change.
var migrations = []string{`
CREATE TABLE pipelines (name TEXT PRIMARY KEY, claim TEXT NOT NULL, doc TEXT NOT NULL);
CREATE TABLE memos (pipeline TEXT PRIMARY KEY, doc TEXT NOT NULL);
CREATE TABLE objects (pipeline TEXT NOT NULL, name TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (pipeline, name));
CREATE TABLE jobs (
	pipeline TEXT NOT NULL, id BIGINT NOT NULL, type TEXT NOT NULL, status TEXT NOT NULL, started_at BIGINT NOT NULL,
	doc TEXT NOT NULL, PRIMARY KEY (pipeline, id));
CREATE INDEX jobs_by_status ON jobs (pipeline, status, id);
CREATE TABLE checkpoints (
	pipeline TEXT NOT NULL, place TEXT NOT NULL, committed_at BIGINT NOT NULL, published INTEGER NOT NULL,
	doc TEXT NOT NULL, PRIMARY KEY (pipeline, place));
CREATE INDEX checkpoints_by_time ON checkpoints (pipeline, committed_at);
CREATE TABLE requests (id TEXT PRIMARY KEY, pipeline TEXT NOT NULL, made_at BIGINT NOT NULL, doc TEXT NOT NULL);
`, `
CREATE INDEX jobs_by_type ON jobs (pipeline, type, id);
CREATE TABLE totals (pipeline TEXT PRIMARY KEY, doc TEXT NOT NULL);
CREATE TABLE samples (
	pipeline TEXT NOT NULL, began_at BIGINT NOT NULL, loaded BIGINT NOT NULL, bytes BIGINT NOT NULL, timed BIGINT NOT NULL,
	latency_sum DOUBLE PRECISION NOT NULL, latency_min BIGINT NOT NULL, latency_max BIGINT NOT NULL,
	PRIMARY KEY (pipeline, began_at));
`}

// Store is the state in one folder.
type Store struct {
	db  *sql.DB
	dir string
	// file is as it was opened.
	file fs.FileInfo
}

// Create opens the state in dir, making it if need be.
func Create(ctx context.Context, dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the state's folder: %w; name a folder that you can write to with --state", err)
	}
	return open(ctx, dir)
}

// Open opens the state in dir, and returns ErrNotFound if there is none.
func Open(ctx context.Context, dir string) (*Store, error) {
	if _, err := os.Stat(filepath.Join(dir, fileName)); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("state in %s: %w", dir, ErrNotFound)
	} else if err != nil {
		return nil, fmt.Errorf("cannot open the state: %w; name a folder that you can read with --state", err)
	}
	return open(ctx, dir)
}

func open(ctx context.Context, dir string) (*Store, error) {
	// A checkpoint is acknowledged once it is saved, so a save must survive a loss of power: synchronous(FULL).
	dsn := "file:" + url.PathEscape(filepath.Join(dir, fileName)) +
		"?_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=synchronous(FULL)&_pragma=secure_delete(1)"
	db, err := sql.Open("sqlite", dsn)
	if err != nil {
		return nil, err
	}
	s := &Store{db: db, dir: dir}
	if err = s.migrate(ctx); err == nil {
		s.file, err = os.Stat(filepath.Join(dir, fileName))
	}
	if err != nil {
		db.Close()
		return nil, fmt.Errorf("cannot open the state in %s: %w", dir, err)
	}
	return s, nil
}

// Replaced reports whether the state was removed since it was opened, so that s reads what nobody writes.
func (s *Store) Replaced() bool {
	now, err := os.Stat(filepath.Join(s.dir, fileName))
	return err != nil || !os.SameFile(now, s.file)
}

// Close closes the state.
func (s *Store) Close() error { return s.db.Close() }

func (s *Store) migrate(ctx context.Context) error {
	const current = `SELECT COALESCE(MAX(version), 0) FROM migrations`
	var version int
	// Readers of an up-to-date state take no write lock.
	if s.db.QueryRowContext(ctx, current).Scan(&version) == nil && version == len(migrations) {
		return nil
	}
	// SQLite does not wait for a lock when it changes the journal mode, so processes take turns at it.
	turn, err := lock(ctx, filepath.Join(s.dir, fileName+"-setup"), setupPatience)
	if err != nil {
		return err
	}
	defer turn.Close()
	if _, err := s.db.ExecContext(ctx, `PRAGMA journal_mode = WAL`); err != nil {
		return withAdvice(err)
	}
	return s.write(ctx, func(tx *txn) {
		tx.exec(`CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY)`)
		tx.scan(&version, current)
		if version > len(migrations) {
			tx.err = fmt.Errorf("it has format %d, and this rowtide reads up to %d; use a newer rowtide", version, len(migrations))
		}
		for ; version < len(migrations); version++ {
			tx.exec(migrations[version])
			tx.exec(`INSERT INTO migrations VALUES ($1)`, version+1)
		}
	})
}

// withAdvice tells a full disk from a damaged file, since removing a sound state costs a reload of every table.
func withAdvice(err error) error {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		if code := e.Code() & 0xff; code == sqlite3.SQLITE_FULL || code == sqlite3.SQLITE_IOERR {
			return fmt.Errorf("%w; check that its disk has room and can be written to", err)
		}
	}
	return fmt.Errorf("%w; if %s is damaged, restore it, or remove it and run `rowtide resync`", err, fileName)
}
