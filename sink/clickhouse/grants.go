package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/sink/clickhouse/internal/sqltext"
)

// rebuilding notes what the user lacks for the rebuilds that privileges does not cover: the copy of a table that is not swept, and
// the reload of one with a TTL. A table can go for years without either, so these do not keep it from starting.
func (c *checker) rebuilding(ctx context.Context, l *layout, p pair) error {
	needed := map[string][]string{}
	switch {
	case l.rebuilds() && p.current != nil && p.current.mayExpire:
		needed[p.next.table()] = []string{"ALTER MATERIALIZE TTL"}
	case !l.Sweep && !l.Shared() && (p.current == nil || !l.shares(p.current)):
		needed[l.table()] = []string{"DROP TABLE"}
		needed[p.next.table()] = []string{"SELECT", "INSERT", "CREATE TABLE", "ALTER MODIFY COMMENT", "DROP TABLE"}
	}
	for table, privileges := range needed {
		missing, err := c.lacking(ctx, privileges, sqltext.Name(l.database)+".*", table)
		if err != nil {
			return err
		}
		c.later = append(c.later, missing...)
	}
	return nil
}

// viewing warns, once, if an append table cannot have its view.
func (c *checker) viewing(ctx context.Context, l *layout) error {
	if !l.Append || c.viewless {
		return nil
	}
	all := sqltext.Name(l.database) + ".*"
	missing, err := c.lacking(ctx, []string{"CREATE VIEW", "DROP VIEW"}, all, l.view().table())
	if c.viewless = len(missing) > 0; c.viewless {
		lack := c.lack("", missing, all)
		lack.Warning, lack.Message = true, lack.Message+", so append tables get no view as of a time"
		c.problems = append(c.problems, lack)
	}
	return err
}

// distributing notes what the user lacks to keep Distributed tables in the sink's database. rowtide neither reads nor writes them,
// but the server asks for SELECT and INSERT in a CREATE OR REPLACE.
func (c *checker) distributing(ctx context.Context) error {
	if err := c.require(ctx, "", []string{"TABLE ENGINE"}, "Distributed"); err != nil {
		return err
	}
	needed := []string{"CREATE DATABASE", "CREATE TABLE", "DROP TABLE", "SELECT", "INSERT", "ALTER MODIFY COMMENT"}
	return c.require(ctx, "", needed, sqltext.Name(c.endpoint.database)+".*")
}

// laterGrants is one warning for all that rebuilding has noted.
func (c *checker) laterGrants() []change.Problem {
	if len(c.later) == 0 {
		return nil
	}
	slices.Sort(c.later)
	problem := c.lack("", slices.Compact(c.later), sqltext.Name(c.endpoint.database)+".*")
	problem.Warning = true
	problem.Message += ", so a table will wait if a schema change calls for rebuilding it"
	return []change.Problem{problem}
}

// privileges cover a later reload or schema change too, which should not be the moment to find one missing.
func (l *layout) privileges() []string {
	needed := []string{"SELECT", "INSERT", "CREATE TABLE", "ALTER ADD COLUMN", "ALTER RENAME COLUMN", "ALTER MODIFY COLUMN", "ALTER MODIFY COMMENT"}
	if l.Sweep {
		needed = append(needed, "ALTER DELETE", "ALTER UPDATE", "ALTER DROP COLUMN", "DROP TABLE")
	}
	if !l.Sweep || l.Keyless() {
		needed = append(needed, "ALTER COMMENT COLUMN")
	}
	if !l.Sweep && l.Keyless() {
		needed = append(needed, "ALTER UPDATE")
	}
	if l.server.replicas && l.server.topology != cloud {
		needed = append(needed, "SYSTEM SYNC REPLICA")
	}
	return needed
}

// require notes the privileges that the user has on none of the scopes, which go from wide to narrow.
func (c *checker) require(ctx context.Context, table string, privileges []string, scopes ...string) error {
	missing, err := c.lacking(ctx, privileges, scopes...)
	if len(missing) > 0 {
		c.problems = append(c.problems, c.lack(table, missing, scopes[len(scopes)-1]))
	}
	return err
}

func (c *checker) lacking(ctx context.Context, privileges []string, scopes ...string) ([]string, error) {
	for _, scope := range scopes {
		var missing []string
		for _, privilege := range privileges {
			ok, err := c.has(ctx, privilege+" ON "+scope)
			if err != nil {
				return nil, err
			}
			if !ok {
				missing = append(missing, privilege)
			}
		}
		privileges = missing
	}
	return privileges, nil
}

func (c *checker) lack(table string, privileges []string, scope string) change.Problem {
	grant := strings.Join(privileges, ", ") + " ON " + scope
	return change.Problem{
		Table:   table,
		Message: fmt.Sprintf("the ClickHouse user %q lacks %s", c.endpoint.user, grant),
		SQL:     fmt.Sprintf("GRANT %s TO %s;", grant, sqltext.Name(c.endpoint.user)),
	}
}

func (c *checker) has(ctx context.Context, grant string) (bool, error) {
	if _, known := c.granted[grant]; !known {
		var result uint8
		if err := c.queryRow(ctx, "CHECK GRANT "+grant, &result); err != nil {
			return false, c.failure("check the user's privileges", err)
		}
		c.granted[grant] = result == 1
	}
	return c.granted[grant], nil
}
