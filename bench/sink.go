package main

import (
	"context"

	"github.com/rowtide/rowtide/internal/testbed"
)

// A sink is a sink's server.
type sink interface {
	// version names the product and, if it tells, its release.
	version(context.Context) (string, error)
	// destination names a place for one contender's rows, without creating it.
	destination(name string) destination
	Close() error
}

// A destination is a database or a prefix of topics.
type destination interface {
	url() string
	checksum(context.Context, workload) (checksum, error)
	Drop(context.Context) error
}

var openSink = map[string]func(context.Context) (sink, error){"clickhouse": openClickHouse, "kafka": openKafka}

type clickhouseServer struct{ *testbed.CHServer }

func openClickHouse(ctx context.Context) (sink, error) {
	s, err := testbed.OpenClickHouse(ctx)
	return clickhouseServer{s}, err
}

func (s clickhouseServer) version(ctx context.Context) (string, error) {
	return first(s.Database("system").QueryContext(ctx, "SELECT 'ClickHouse ' || version()"))
}

func (s clickhouseServer) destination(name string) destination {
	return clickhouseDatabase{s.Database(name)}
}

type clickhouseDatabase struct{ *testbed.CHDatabase }

func (db clickhouseDatabase) url() string { return db.URL }

// clickhouse is the destination of a contender that only ClickHouse's scenarios have.
func (e *entry) clickhouse() clickhouseDatabase { return e.destination.(clickhouseDatabase) }
