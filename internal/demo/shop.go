package main

import (
	"context"
	_ "embed"
	"fmt"
	"net/url"
	"time"

	"github.com/rowtide/rowtide/internal/testbed"
)

// A source is a kind of database that the shop can live in.
type source struct {
	title string
	// schema holds the shop's tables.
	schema string
	// start starts a server with an empty database.
	start func(context.Context) (*shop, error)
	query func(ctx context.Context, url, sql string) ([][]string, error)
	// setup makes the tables and their history, and trade is one moment of business.
	setup, trade string
}

// A shop is the source's database.
type shop struct {
	url string
	// ask returns the command by which the user runs a statement there.
	ask   func(sql string) []string
	close func() error
}

var (
	//go:embed postgres.sql
	postgresSQL string
	//go:embed mysql.sql
	mysqlSQL string
)

var sources = map[string]source{
	"postgres": {"PostgreSQL", "public", startPostgres, testbed.QueryPostgres, postgresSQL, "SELECT trade()"},
	"mysql":    {"MySQL", databaseName, startMySQL(testbed.StartMySQL, "mysql"), testbed.QueryMySQL, mysqlSQL, "CALL trade()"},
	"mariadb":  {"MariaDB", databaseName, startMySQL(testbed.StartMariaDB, "mariadb"), testbed.QueryMySQL, mysqlSQL, "CALL trade()"},
}

const databaseName = "shop"

func startPostgres(ctx context.Context) (*shop, error) {
	server, err := testbed.StartPostgres(ctx)
	if err != nil {
		return nil, err
	}
	db, err := server.CreateDatabase(ctx, databaseName)
	if err != nil {
		server.Close()
		return nil, err
	}
	psql := func(sql string) []string { return []string{server.Program("psql"), db.URL, "-c", sql} }
	return &shop{db.URL, psql, server.Close}, nil
}

func startMySQL(start func(context.Context, ...string) (*testbed.MyServer, error), client string) func(context.Context) (*shop, error) {
	return func(ctx context.Context) (*shop, error) {
		server, err := start(ctx)
		if err != nil {
			return nil, err
		}
		db, err := server.CreateDatabase(ctx, databaseName)
		if err != nil {
			server.Close()
			return nil, err
		}
		u, _ := url.Parse(db.URL) // CreateDatabase has parsed it
		ask := func(sql string) []string {
			return []string{server.Program(client), "--no-defaults", "-h", u.Hostname(), "-P", u.Port(), "-u", u.User.Username(), db.Name, "-e", sql}
		}
		return &shop{db.URL, ask, server.Close}, nil
	}
}

// keepBusy trades until ctx ends or a statement fails.
func (s source) keepBusy(ctx context.Context, shop *shop) error {
	tick := time.Tick(200 * time.Millisecond)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick:
		}
		if _, err := s.query(ctx, shop.url, s.trade); err != nil {
			return fmt.Errorf("the shop: %w", err)
		}
	}
}
