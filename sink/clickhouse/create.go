package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/sink/clickhouse/internal/sqltext"
)

// Create makes the database and the table if they are missing, and fits the table's columns to t.
// Each step is worked out from what the server has, so a call that was cut short can be repeated.
func (s *Sink) Create(ctx context.Context, t sink.Table) error {
	l, err := s.layout(t)
	if err != nil {
		return err
	}
	// It takes a round to make the table, one to fit and mark it, and one to see that this held. The rest are for
	// pipelines that share the table and overwrite each other's marks.
	for range 6 {
		d, exists, err := s.describe(ctx, l)
		if err != nil {
			return err
		}
		done := false
		if exists {
			done, err = s.fit(ctx, l, d)
		} else {
			err = s.createTable(ctx, l)
		}
		if done || err != nil {
			return err
		}
	}
	return &change.Error{Class: change.Transient, Local: true, Err: fmt.Errorf("something else keeps altering the ClickHouse table %s", l.table())}
}

func (s *Sink) createTable(ctx context.Context, l *layout) error {
	// IF NOT EXISTS alone would need the privilege even when there is nothing to do.
	exists, err := s.databaseExists(ctx)
	if err != nil {
		return err
	}
	if name := sqltext.Name(l.database); !exists {
		if err := s.exec(ctx, queryTimeout, "CREATE DATABASE IF NOT EXISTS "+name); err != nil {
			return s.failure("create the database "+name, err)
		}
	}
	if err = s.exec(ctx, queryTimeout, l.createSQL()); err == nil {
		return nil
	}
	failure := s.tableFailure("create "+l.table(), err)
	if _, local := change.Classify(failure); local && codeOf(err) != codeAccessDenied {
		return change.TableErrorf("ClickHouse refused to create %s with %w, saying %q: correct the table's `rename`, `order_by` or `partition_by`",
			l.table(), refusal(codeOf(err)), serverMessage(err))
	}
	return failure
}

// tableSettings sync each new part to disk, and each merged one before it replaces its sources.
const tableSettings = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, " +
	"non_replicated_deduplication_window = 0, replicated_deduplication_window = 0"

func (l *layout) createSQL() string {
	var b strings.Builder
	settings := tableSettings
	fmt.Fprintf(&b, "CREATE TABLE IF NOT EXISTS %s (", l.table())
	for _, c := range l.columns {
		fmt.Fprintf(&b, "%s %s, ", sqltext.Name(c.name), c.typ)
		if strings.Contains(c.typ, "Nullable") && slices.Contains(l.placing, c.name) {
			settings = tableSettings + ", allow_nullable_key = 1"
		}
	}
	fmt.Fprintf(&b, "INDEX _cdc_versions %s TYPE minmax GRANULARITY 1) ", versionColumn)
	fmt.Fprintf(&b, "ENGINE = ReplacingMergeTree(%s) ", l.engineArguments())
	if l.partition != "" {
		fmt.Fprintf(&b, "PARTITION BY %s ", l.partition)
	}
	fmt.Fprintf(&b, "ORDER BY (%s) SETTINGS %s COMMENT %s", sqltext.Names(l.order), settings, l.mark(&destination{}).literal())
	return b.String()
}

// fit alters d to suit l, and reports whether it already did.
func (s *Sink) fit(ctx context.Context, l *layout, d *destination) (done bool, err error) {
	if p := l.obstacle(d); p != nil {
		return false, change.TableErrorf("%s: %s (to move it: %s)", p.Message, p.Fix, strings.TrimSuffix(p.SQL, ";"))
	}
	actions := l.alterations(d)
	if want := l.mark(d).literal(); want != d.mark.literal() {
		actions = append(actions, "MODIFY COMMENT "+want)
	}
	for _, action := range actions {
		sql := "ALTER TABLE " + l.table() + " " + action
		if err := s.exec(ctx, mutationTimeout, sql); err != nil {
			return false, s.tableFailure("run "+sql, err)
		}
	}
	return len(actions) == 0, nil
}

// Confirm returns change.ErrTableChanged if the table was dropped, replaced or altered since Create.
func (s *Sink) Confirm(ctx context.Context, t sink.Table) error {
	l, err := s.layout(t)
	if err != nil {
		return err
	}
	return s.confirm(ctx, l)
}

func (s *Sink) confirm(ctx context.Context, l *layout) error {
	d, exists, err := s.describe(ctx, l)
	if err != nil {
		return err
	}
	if !exists {
		return change.TableErrorf("%w: the ClickHouse table %s is gone, or the user has no grant on it", change.ErrTableChanged, l.table())
	}
	if drift := l.drift(d); drift != "" {
		return change.TableErrorf("%w: %s", change.ErrTableChanged, drift)
	}
	return nil
}
