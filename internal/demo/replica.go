package main

import (
	"context"
	"strings"

	"github.com/rowtide/rowtide/internal/testbed"
)

// A sink is a kind of place that the shop can be copied into.
type sink struct {
	title string
	start func(context.Context) (*replica, error)
}

// A replica is the sink's copy of the shop.
type replica struct {
	url string
	// The commands by which the user sees the orders, and the products.
	orders, products []string
	close            func() error
}

var clickhouse = sink{"ClickHouse", startClickHouse}

func startClickHouse(ctx context.Context) (*replica, error) {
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
