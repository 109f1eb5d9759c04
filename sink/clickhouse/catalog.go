package clickhouse

import (
	"context"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/rowtide/rowtide/sink/clickhouse/internal/sqltext"
)

// glimpse is every table of the database at one time. It lapses when this sink changes any of them.
type glimpse struct {
	tables  map[string]*destination
	changes int64
}

type glimpseKey struct{}

// Prefetch describes all tables in two queries, where each alone would take as many.
func (s *Sink) Prefetch(ctx context.Context) (context.Context, error) {
	g := &glimpse{changes: s.changes.Load()}
	var err error
	if g.tables, err = s.describeTables(ctx, ""); err != nil {
		return nil, s.failure("describe the tables", err)
	}
	return context.WithValue(ctx, glimpseKey{}, g), nil
}

// describe returns the table that has the name of l, or nil.
func (s *Sink) describe(ctx context.Context, l *layout) (*destination, error) {
	if g, ok := ctx.Value(glimpseKey{}).(*glimpse); ok && g.changes == s.changes.Load() {
		return g.tables[l.name], nil
	}
	tables, err := s.describeTables(ctx, l.name)
	if err != nil {
		return nil, s.failure("describe "+l.table(), err)
	}
	return tables[l.name], nil
}

// describeTables returns the named table, or with no name all of them.
func (s *Sink) describeTables(ctx context.Context, name string) (map[string]*destination, error) {
	where := func(column string) string {
		condition := " WHERE database = " + sqltext.String(s.endpoint.database)
		if name != "" {
			condition += " AND " + column + " = " + sqltext.String(name)
		}
		return condition
	}
	tables := map[string]*destination{}
	err := s.query(ctx, "SELECT name, toString(uuid), engine_full, comment FROM system.tables"+where("name"), func(rows driver.Rows) error {
		var table, comment string
		d := new(destination)
		err := rows.Scan(&table, &d.uuid, &d.engine, &comment)
		d.mark, tables[table] = parseMark(comment), d
		return err
	})
	if err != nil || len(tables) == 0 {
		return nil, err
	}
	return tables, s.query(ctx, "SELECT table, name, type, comment, trimBoth(default_kind || ' ' || default_expression), toBool(is_in_sorting_key), "+
		"toBool(is_in_partition_key) FROM system.columns"+where("table")+" ORDER BY position", func(rows driver.Rows) error {
		var (
			table string
			c     storedColumn
		)
		err := rows.Scan(&table, &c.name, &c.typ, &c.comment, &c.expression, &c.sorts, &c.partitions)
		if d := tables[table]; d != nil {
			d.columns = append(d.columns, c)
		}
		return err
	})
}

func (s *Sink) databaseExists(ctx context.Context) (bool, error) {
	exists, err := s.queryRow(ctx, "SELECT name FROM system.databases WHERE name = "+sqltext.String(s.endpoint.database), new(string))
	if err != nil {
		return false, s.failure("list the databases", err)
	}
	return exists, nil
}
