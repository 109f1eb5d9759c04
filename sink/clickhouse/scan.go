package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/go-faster/city"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/sink/clickhouse/internal/sqltext"
)

var _ sink.Scanner = (*Sink)(nil)

const (
	// A scan may take long, as long as rows keep coming. Without a deadline the driver would impose its own.
	scanTimeout, scanSilence = 7 * 24 * time.Hour, 10 * time.Minute
	scanBlock                = 8192
	markersAtOnce            = 1 << 16
)

// Digest hashes each row's image, as the server does in Scan.
func (s *Sink) Digest(ctx context.Context, t sink.Table, b *change.Batch, yield func(key []byte, sum uint64)) error {
	l, err := s.layout(t)
	if err != nil {
		return err
	}
	if !l.matches(b) {
		return change.TableErrorf("%w: its rows do not have the columns of the ClickHouse table %s", change.ErrTableChanged, l.table())
	}
	srv, err := s.probe(ctx)
	if err != nil {
		return err
	}
	columns, identifies := make([]imager, len(b.Columns)), make([]bool, len(b.Columns))
	for i := range columns {
		columns[i], identifies[i] = newImager(&b.Columns[i], l.columns[i].format, srv.limits), l.Identifies(i)
	}
	var key, image []byte
	for row := range b.Rows {
		key, image = key[:0], image[:0]
		for i := range columns {
			start := len(image)
			if image = columns[i].append(image, row); identifies[i] {
				key = append(key, image[start:]...)
			}
		}
		yield(key, city.CH64(image))
	}
	return nil
}

// Scan gives the rows at or above since, which is the only way to see delete markers, and then what FINAL shows. So
// FINAL settles ties, and a key that has changed since is given even if it is deleted between the two queries.
func (s *Sink) Scan(ctx context.Context, t sink.Table, since lsn.Version, yield func(sink.Stored) error) error {
	l, err := s.layout(t)
	if err != nil {
		return err
	}
	if err := s.scannable(ctx, l); err != nil {
		return err
	}
	sum := "cityHash64(" + l.imageSQL(func(int) bool { return true }) + ")"
	if !l.Append {
		if err := s.scan(ctx, l, sum, "WHERE "+compareVersion(">=", since), yield); err != nil {
			return err
		}
	}
	return s.scan(ctx, l, sum, "FINAL", yield)
}

// owned reports whether the destination is there, with the mark of l. It asks less than Confirm, since a table that has
// lost its rows can still be compared.
func (s *Sink) owned(ctx context.Context, l *layout) (bool, error) {
	var comment string
	sql := fmt.Sprintf("SELECT comment FROM system.tables WHERE database = %s AND name = %s", sqltext.String(l.database), sqltext.String(l.name))
	if _, err := s.queryRow(ctx, sql, &comment); err != nil {
		return false, s.failure("describe "+l.table(), err)
	}
	return slices.Contains(parseMark(comment).Writers, l.writer()), nil
}

func (s *Sink) scannable(ctx context.Context, l *layout) error {
	if owned, err := s.owned(ctx, l); owned || err != nil {
		return err
	}
	return change.TableErrorf("%w: the ClickHouse table %s is gone or replaced, or the user has no grant on it", change.ErrTableChanged, l.table())
}

// scan streams keys and sums, so that no other value leaves the server.
func (s *Sink) scan(ctx context.Context, l *layout, sum, clause string, yield func(sink.Stored) error) error {
	sql := fmt.Sprintf("SELECT CAST(%s AS String), toUInt64(%s), toUInt64(bitShiftRight(%[3]s, 64)), toUInt64(%[3]s), toBool(%s) FROM %s %s",
		l.imageSQL(l.Identifies), sum, versionColumn, deletedColumn, l.table(), clause)
	var streamed error
	err := s.upToDate(ctx, l.name, func(conn ch.Conn, settings ch.Settings) error {
		streamed = s.stream(ctx, conn, settings, l, sql, yield)
		return nil
	})
	if err != nil {
		return s.explain(ctx, l, "read "+l.table(), err)
	}
	return streamed
}

// stream's errors are classified, or else are those of yield.
func (s *Sink) stream(ctx context.Context, conn ch.Conn, settings ch.Settings, l *layout, sql string, yield func(sink.Stored) error) error {
	settings["max_block_size"], settings["read_overflow_mode"], settings["result_overflow_mode"] = scanBlock, "throw", "throw"
	if s.endpoint.http {
		settings["wait_end_of_query"] = 0
	}
	if len(sql) > 64<<10 {
		settings["max_query_size"], settings["max_ast_elements"] = 2*len(sql), len(sql)
	}
	limited, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	silence := time.AfterFunc(scanSilence, cancel)
	defer silence.Stop()
	failure := func(err error) error {
		if limited.Err() != nil && ctx.Err() == nil {
			err = context.DeadlineExceeded
		}
		return s.explain(ctx, l, "read "+l.table(), err)
	}
	rows, err := conn.Query(ch.Context(limited, ch.WithSettings(settings)), sql)
	if err != nil {
		return failure(err)
	}
	defer rows.Close()
	defer cancel() // or Close would read all that is left
	var (
		key  string
		row  sink.Stored
		into = []any{&key, &row.Sum, &row.Version.Hi, &row.Version.Lo, &row.Deleted}
	)
	for n := 0; rows.Next(); n++ {
		if n%256 == 0 {
			silence.Reset(scanSilence)
		}
		if err := rows.Scan(into...); err != nil {
			return failure(err)
		}
		row.Key = append(row.Key[:0], key...)
		if err := yield(row); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return failure(err)
	}
	return nil
}

// Remove writes delete markers at the line, so a newer row wins whenever it lands.
func (s *Sink) Remove(ctx context.Context, t sink.Table, line lsn.Version, chosen func(key []byte) bool) error {
	l, err := s.layout(t)
	if err != nil {
		return err
	}
	if !t.Sweep || t.Append {
		return change.TableErrorf("the ClickHouse table %s keeps its history, and is never swept", l.table())
	}
	if err := s.scannable(ctx, l); err != nil {
		return err
	}
	markers := change.NewBatch(t.Table, new(change.Room))
	flush := func() error {
		defer markers.Reset()
		_, err := s.Write(ctx, t, markers, time.Now())
		return err
	}
	// The version is compared here, since with a WHERE the index could hide a key's newer row from FINAL.
	err = s.scan(ctx, l, "0", "FINAL", func(row sink.Stored) error {
		if row.Version.Compare(line) >= 0 || !chosen(row.Key) {
			return nil
		}
		if !l.pushKey(markers, row.Key) {
			return change.TableErrorf("%w: the ClickHouse table %s has keys of another type", change.ErrTableChanged, l.table())
		}
		if markers.Add(change.Row{Op: change.Delete, Version: line}, len(row.Key)); len(markers.Rows) < markersAtOnce {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// Holds leaves a table that the user cannot read for Check to report.
func (s *Sink) Holds(ctx context.Context, t sink.Table) (bool, error) {
	l, err := s.layout(t)
	if err != nil {
		return false, err
	}
	if owned, err := s.owned(ctx, l); !owned {
		return false, err
	}
	_, found, err := s.findVersion(ctx, l.name, "true")
	if err != nil && codeOf(err) != codeAccessDenied {
		return false, s.failure("read "+l.table(), err)
	}
	return found, nil
}
