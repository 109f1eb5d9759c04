package main

import (
	"context"
	"strings"

	"github.com/rowtide/rowtide/internal/testbed"
)

// A sink is a kind of place that the shop can be copied into.
type sink struct {
	title string
	// invitation introduces the commands that show the orders on both sides.
	invitation string
	start      func(ctx context.Context, schema string) (*replica, error)
}

// A replica is the sink's copy of the shop.
type replica struct {
	url string
	// The commands by which the user sees the orders, and the products.
	orders, products []string
	close            func() error
}

var sinks = map[string]sink{
	"clickhouse": {"ClickHouse", "ask both sides the same question", startClickHouse},
	"kafka":      {"Kafka", "count the orders, and follow their changes as they happen", startKafka},
}

func startClickHouse(ctx context.Context, _ string) (*replica, error) {
	server, err := testbed.StartClickHouse(ctx)
	if err != nil {
		return nil, err
	}
	db := server.Database(databaseName)
	curl := func(sql string) []string {
		return []string{"curl", "-sS", strings.TrimSuffix(db.HTTPURL, db.Name), "-d", sql + " FORMAT PrettyCompact"}
	}
	return &replica{
		url:      db.URL,
		orders:   curl("SELECT status, count(*), sum(total) FROM shop.orders FINAL GROUP BY 1 ORDER BY 1"),
		products: curl("SELECT id, name, price, _cdc_op, _cdc_modified_at FROM shop.products FINAL ORDER BY id"),
		close:    server.Close,
	}, nil
}

func startKafka(ctx context.Context, schema string) (*replica, error) {
	kcat, err := testbed.Kcat(ctx)
	if err != nil {
		return nil, err
	}
	server, err := testbed.StartKafka(ctx)
	if err != nil {
		return nil, err
	}
	read := func(table string, flags ...string) []string {
		return append([]string{kcat, "-C", "-q", "-Z", "-K", " ", "-b", server.Addr, "-t", databaseName + "." + schema + "." + table}, flags...)
	}
	return &replica{
		url:      server.Prefix(databaseName).URL,
		orders:   read("orders", "-o", "end"),
		products: read("products", "-e"),
		close:    server.Close,
	}, nil
}
