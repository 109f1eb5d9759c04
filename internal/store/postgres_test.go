package store

import (
	"net/url"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/testbed"
	"github.com/rowtide/rowtide/source"
)

func TestOpenMakesNoSchema(t *testing.T) {
	pg := testbed.Postgres(t)
	_, err := Open(t.Context(), pg.URL)
	wantIs(t, err, ErrNotFound)
	same(t, 0, len(pg.Query(t, `SELECT FROM pg_namespace WHERE nspname = 'rowtide'`)))
}

func TestOwningTheSchemaIsEnough(t *testing.T) {
	pg := testbed.Postgres(t)
	role, asRole := pg.Role(t, "")
	_, err := Create(t.Context(), asRole)
	wantError(t, err, "must own the schema rowtide")
	pg.Exec(t, `CREATE SCHEMA rowtide AUTHORIZATION `+role)
	c, st := claim(t, create(t, asRole), "shop", 10)
	must(t, c.Save(t.Context(), st))
}

func TestCommitsWaitForTheDiskAtLeast(t *testing.T) {
	pg := testbed.Postgres(t)
	for set, want := range map[string]string{"off": "on", "remote_apply": "remote_apply"} {
		pg.Exec(t, `ALTER DATABASE `+pg.Name+` SET synchronous_commit = `+set)
		var got string
		must(t, create(t, pg.URL).db.QueryRow(`SHOW synchronous_commit`).Scan(&got))
		same(t, want, got)
	}
}

func TestOnlyAServerThatTakesWritesWillDo(t *testing.T) {
	pg := testbed.Postgres(t)
	u, err := url.Parse(pg.URL)
	must(t, err)
	down := testbed.NewLink(t, u.Host)
	down.Cut()
	claim(t, create(t, strings.Replace(pg.URL, u.Host, down.Addr+","+u.Host, 1)), "shop", 10)

	pg.Exec(t, `ALTER DATABASE `+pg.Name+` SET default_transaction_read_only = on`)
	t.Cleanup(func() { pg.Exec(t, `BEGIN READ WRITE; ALTER DATABASE `+pg.Name+` RESET ALL; COMMIT`) })
	_, err = Open(t.Context(), pg.URL)
	wantIs(t, err, ErrUnavailable)
	wantError(t, err, "read only")
}

func TestLabelHoldsNoPassword(t *testing.T) {
	for place, want := range map[string]string{
		"a/b:c":                                   "a/b:c",
		"postgres://u:secret@a:1,b/db":            "postgres://u@a:1,b/db",
		"postgresql://h/db?password=secret":       "postgresql://h/db",
		"postgres://u:se@cret@h/db":               "postgres://…",
		"postgres://u:1/secret@h/db":              "postgres://…",
		"postgres://h/db?sslpassword=se@cret&a=b": "postgres://…",
	} {
		same(t, want, Label(place))
	}
}

func TestOutsideDropsOnlyAWholeState(t *testing.T) {
	pg := testbed.Postgres(t)
	create(t, pg.URL)
	found := []source.Found{{Table: &change.Table{Schema: "public", Name: "jobs"}}, {Table: &change.Table{Schema: schema, Name: "mine"}}}
	for _, row := range pg.Query(t, `SELECT tablename FROM pg_tables WHERE schemaname = 'rowtide'`) {
		found = append(found, source.Found{Table: &change.Table{Schema: schema, Name: row[0]}})
	}
	same(t, found[:2], Outside(found))
	same(t, found[:4], Outside(found[:4]))
}
