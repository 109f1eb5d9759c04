package main

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowtide/rowtide/internal/testbed"
)

//go:embed shop.sql
var shopSQL string

// openShop creates the shop's database, with its history.
func openShop(ctx context.Context, server *testbed.PGServer) (*testbed.PGDatabase, error) {
	shop, err := server.CreateDatabase(ctx, "shop")
	if err != nil {
		return nil, err
	}
	_, err = testbed.QueryPostgres(ctx, shop.URL, shopSQL)
	return shop, err
}

// trade keeps the shop busy until ctx ends or a statement fails.
func trade(ctx context.Context, shop *testbed.PGDatabase) error {
	conn, err := pgconn.Connect(ctx, shop.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	tick := time.Tick(200 * time.Millisecond)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick:
		}
		if err := conn.Exec(ctx, "SELECT trade()").Close(); err != nil {
			return fmt.Errorf("the shop: %w", err)
		}
	}
}
