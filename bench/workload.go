package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/rowtide/rowtide/internal/testbed"
)

// A workload is a table, keyed by id, whose rows are a function of their number.
type workload struct {
	table   string
	columns []column
}

type column struct {
	name  string
	kind  kind
	value string // in PostgreSQL, for row i
}

// A kind is a type on each server, with a format there that gives the same text on both.
type kind struct{ postgres, postgresText, clickhouse, clickhouseText string }

var (
	bigint    = kind{"bigint", "%s", "Int64", "%s"}
	integer   = kind{"integer", "%s", "Int32", "%s"}
	text      = kind{"text", "%s", "String", "%s"}
	money     = kind{"numeric(12,2)", "(%s * 100)::bigint", "Decimal(12,2)", "toInt64(%s * 100)"}
	boolean   = kind{"boolean", "%s::integer", "Bool", "toUInt8(%s)"}
	uuid      = kind{"uuid", "%s", "UUID", "%s"}
	jsonb     = kind{"jsonb", "%s", "String", "%s"}
	timestamp = kind{"timestamptz", "(extract(epoch FROM %s) * 1000000)::bigint", "DateTime64(6,'UTC')", "toUnixTimestamp64Micro(%s)"}
)

// orders has about 180 bytes a row, as text.
var orders = workload{"orders", []column{
	{"id", bigint, "i"},
	{"customer_id", integer, "i * 7919 % 100000"},
	{"status", text, "(ARRAY['placed', 'paid', 'shipped', 'returned'])[1 + i % 4]"},
	{"amount", money, "i * 104729 % 1000000 / 100.0"},
	{"gift", boolean, "i % 7 = 0"},
	{"token", uuid, "md5(i::text)::uuid"},
	{"note", text, "encode(sha256(int8send(i)), 'hex')"},
	{"details", jsonb, "jsonb_build_object('sku', i % 5000, 'qty', 1 + i % 9)"},
	{"created_at", timestamp, "timestamptz '2026-01-01 00:00:00+00' + i * interval '1.000003 seconds'"},
}}

// list joins what format makes of each column.
func (w workload) list(format func(column) string) string {
	items := make([]string, len(w.columns))
	for i, c := range w.columns {
		items[i] = format(c)
	}
	return strings.Join(items, ", ")
}

// create makes the empty table. Autovacuum is off, since it would slow whichever contender it fell upon.
func (w workload) create(ctx context.Context, db *testbed.PGDatabase) error {
	return execute(ctx, db, fmt.Sprintf("CREATE TABLE %s (%s, PRIMARY KEY (id)) WITH (autovacuum_enabled = off)",
		w.table, w.list(func(c column) string { return c.name + " " + c.kind.postgres + " NOT NULL" })))
}

// insert writes the rows, and then has the server do the work that the first reader would otherwise pay for.
func (w workload) insert(ctx context.Context, db *testbed.PGDatabase, rows, perTransaction int) error {
	loop := fmt.Sprintf(`DO $$ BEGIN
		FOR start IN 1..%[1]d BY %[2]d LOOP
			SET LOCAL synchronous_commit = off;
			INSERT INTO %[3]s SELECT %[4]s FROM generate_series(start::bigint, least(start::bigint + %[2]d - 1, %[1]d)) i;
			COMMIT;
		END LOOP;
	END $$`, rows, perTransaction, w.table, w.list(func(c column) string { return c.value }))
	return execute(ctx, db, loop, "VACUUM (ANALYZE) "+w.table, "CHECKPOINT")
}

// execute runs each statement outside any transaction.
func execute(ctx context.Context, db *testbed.PGDatabase, statements ...string) error {
	for _, sql := range statements {
		if _, err := testbed.QueryPostgres(ctx, db.URL, sql); err != nil {
			return err
		}
	}
	return nil
}
