// Package clickhouse keeps ClickHouse tables equal to their source tables.
package clickhouse

import (
	"errors"

	"github.com/rowtide/rowtide/sink"
)

// Sink writes to one ClickHouse database.
type Sink struct{ sink.Sink }

// New returns the sink that url names. It does no I/O.
func New(url string) (*Sink, error) {
	return nil, errors.New("this build cannot write to ClickHouse")
}
