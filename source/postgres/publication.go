package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source/postgres/internal/catalog"
	"github.com/rowtide/rowtide/source/postgres/internal/session"
)

// only names a table without the children that inherit from it, which may have no key. Partitions still count.
func only(t *change.Table) string { return "ONLY " + session.Ident(t.Schema, t.Name) }

func (s *Source) createPublication(ctx context.Context, tables []*change.Table) error {
	name, members := session.Ident(s.publication), ""
	if len(tables) > 0 {
		members = "FOR TABLE " + strings.Join(each(tables, only), ", ")
	}
	sql := fmt.Sprintf("CREATE PUBLICATION %s %s WITH (publish_via_partition_root = true); COMMENT ON PUBLICATION %[1]s IS %[3]s",
		name, members, session.Literal(comment(s.slot)))
	return s.pool.With(ctx, func(conn *pgx.Conn) error { return s.publish(ctx, conn, sql, tables) })
}

func (s *Source) dropPublication(ctx context.Context, name string) error {
	return s.pool.Exec(ctx, "DROP PUBLICATION IF EXISTS "+session.Ident(name))
}

// publish commits a statement that publishes tables only if they are still fit under its locks. The server would
// accept one with no replica identity, and then refuse the application's updates.
func (s *Source) publish(ctx context.Context, conn *pgx.Conn, sql string, tables []*change.Table) error {
	if _, err := conn.Exec(ctx, "BEGIN; "+sql); err != nil {
		return err
	}
	pairs, err := catalog.Match(ctx, conn, s.publication, tables)
	if err != nil {
		return err
	}
	for _, p := range pairs {
		if err := p.Err(); err != nil {
			return err
		}
	}
	_, err = conn.Exec(ctx, "COMMIT")
	return err
}

// Include adds a table to rowtide's own publication, or makes sure that an administrator's has it. The fingerprint
// is of the table as it is now, and so forgets any drift: a load must follow, unless none is wanted.
func (s *Source) Include(ctx context.Context, _ string, t *change.Table) (fingerprint string, err error) {
	v, err := s.survey(ctx, s.slot, s.publication)
	if err != nil {
		return "", err
	}
	if !v.Publication.Exists {
		return "", lost("publication %s was dropped", s.publication)
	}
	err = s.pool.With(ctx, func(conn *pgx.Conn) error {
		p, err := s.match(ctx, conn, t)
		if err == nil && p.Now.Published() == "" {
			if !v.ownsPublication() {
				return change.TableErrorf("%s", v.unpublished(p))
			}
			p, err = s.add(ctx, conn, p)
		}
		if err == nil {
			fingerprint = p.Fingerprint()
		}
		return err
	})
	return fingerprint, session.OfTable(t.ID(), err)
}

// add also undoes what someone may have edited: a row filter, a column list, or how partitions are published.
func (s *Source) add(ctx context.Context, conn *pgx.Conn, p catalog.Pair) (catalog.Pair, error) {
	alter := "ALTER PUBLICATION " + session.Ident(s.publication)
	sql := alter + " ADD TABLE " + only(p.Saved)
	if p.Now.Listed() {
		sql = alter + " DROP TABLE " + only(p.Saved) + "; " + sql
		if p.Saved.Partitioned {
			sql += "; " + alter + " SET (publish_via_partition_root = true)"
		}
	}
	if err := s.publish(ctx, conn, sql, []*change.Table{p.Saved}); err != nil {
		return p, err
	}
	return s.match(ctx, conn, p.Saved)
}

// Exclude takes a table out of rowtide's own publication, under whatever name it has now.
func (s *Source) Exclude(ctx context.Context, _ string, t *change.Table) error {
	v, err := s.survey(ctx, s.slot, s.publication)
	if err != nil || !v.ownsPublication() {
		return err
	}
	return session.OfTable(t.ID(), s.pool.With(ctx, func(conn *pgx.Conn) error {
		pairs, err := catalog.Match(ctx, conn, s.publication, []*change.Table{t})
		if err != nil || pairs[0].Now == nil || !pairs[0].Now.Listed() {
			return err
		}
		_, err = conn.Exec(ctx, fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE ONLY %s", session.Ident(s.publication), pairs[0].Now.SQL()))
		return err
	}))
}

func each[T, U any](list []T, f func(T) U) []U {
	out := make([]U, len(list))
	for i, item := range list {
		out[i] = f(item)
	}
	return out
}
