package main

import "context"

// A server is a source's server.
type server interface {
	// version names the product and its release.
	version(context.Context) (string, error)
	createDatabase(ctx context.Context, name string) (database, error)
	createTable(context.Context, database, workload) error
	// insert writes the rows, and then has the server do the work that the first reader would otherwise pay for.
	insert(ctx context.Context, db database, w workload, rows, perTransaction int) error
	checksum(context.Context, database, workload) (checksum, error)
	// position returns the end of the log, as the source's peers take it.
	position(context.Context) (string, error)
	Program(name string) string
	Close() error
}

// A database holds one trial's table.
type database struct {
	name, url string
	drop      func(context.Context) error
}

var openServer = map[string]func(context.Context) (server, error){"postgres": openPostgres, "mysql": openMySQL}

// first returns the first value of a result.
func first(result [][]string, err error) (string, error) {
	if err != nil {
		return "", err
	}
	return result[0][0], nil
}
