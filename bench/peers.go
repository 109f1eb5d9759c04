package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// postgresqlFunction has ClickHouse pull the rows itself, into a table like the one that rowtide makes.
var postgresqlFunction = contender{name: "postgresql()", prepare: prepareFunction, run: insertFromPostgres}

func prepareFunction(ctx context.Context, e *entry) error {
	// The function ignores the offset of a timestamptz, and so is right only in UTC.
	if err := execute(ctx, e.source, "ALTER DATABASE "+e.source.Name+" SET timezone = 'UTC'"); err != nil {
		return err
	}
	if _, err := e.destination.QueryContext(ctx, "CREATE DATABASE "+e.destination.Name); err != nil {
		return err
	}
	_, err := e.destination.QueryContext(ctx, fmt.Sprintf(`
		CREATE TABLE %s (%s,
			_cdc_version UInt128 DEFAULT 1, _cdc_deleted UInt8, _cdc_op Enum8('r' = 114),
			_cdc_modified_at Nullable(DateTime64(6, 'UTC')), _cdc_loaded_at DateTime64(6, 'UTC') DEFAULT now64(6),
			INDEX _cdc_versions _cdc_version TYPE minmax GRANULARITY 1)
		ENGINE ReplacingMergeTree(_cdc_version, _cdc_deleted) ORDER BY id
		SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1`,
		e.workload.table, e.workload.list(func(c column) string { return c.name + " " + c.kind.clickhouse })))
	return err
}

func insertFromPostgres(ctx context.Context, e *entry) (usage, error) {
	source, err := pgconn.ParseConfig(e.source.URL)
	if err != nil {
		return usage{}, err
	}
	addr := cmp.Or(e.postgresAddr, net.JoinHostPort(source.Host, strconv.Itoa(int(source.Port))))
	names := e.workload.list(func(c column) string { return c.name })
	password := quote(source.Password)
	_, err = e.destination.QueryContext(ctx, fmt.Sprintf("INSERT INTO %[1]s (%[2]s) SELECT %[2]s FROM postgresql(%s, %s, %s, %s, %s)",
		e.workload.table, names, quote(addr), quote(source.Database), quote(e.workload.table), quote(source.User), password))
	if err != nil {
		return usage{}, errors.New(strings.ReplaceAll(err.Error(), password, "'***'"))
	}
	return usage{}, nil
}

// quote makes a ClickHouse string literal.
func quote(s string) string { return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(s) + "'" }

// recvlogical is PostgreSQL's own reader of the log, doing nothing with what it reads. Its slot and its publication
// bear the name of the source database, and go with it.
var recvlogical = contender{
	name:     "pg_recvlogical",
	discards: true,
	prepare: func(ctx context.Context, e *entry) error {
		e.postgres.Program("pg_recvlogical") // any installing must happen off the clock
		return execute(ctx, e.source,
			"CREATE PUBLICATION "+e.source.Name+" FOR TABLE "+e.workload.table,
			"SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')")
	},
	run: func(ctx context.Context, e *entry) (usage, error) {
		return e.command(ctx, e.postgres.Program("pg_recvlogical"), "--dbname", e.source.URL, "--slot", e.source.Name,
			"--start", "--endpos", e.end, "--no-loop", "--file", os.DevNull,
			"--option", "proto_version=1", "--option", "publication_names="+e.source.Name)
	},
}
