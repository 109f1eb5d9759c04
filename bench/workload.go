package main

import "strings"

// A workload is a table, keyed by id, whose rows are a function of their number.
type workload struct {
	table   string
	columns []column
}

type column struct {
	name  string
	kind  kind
	value string // in the source, for row i
}

// A kind is a type in the source and in ClickHouse, with a format there that gives the same text on both.
type kind struct {
	source, sourceText, clickhouse, clickhouseText string
	// eventText gives that text from the value in an event.
	eventText func(string) string
}

// The kinds that every source has.
var (
	bigint  = kind{"bigint", "%s", "Int64", "%s", asIs}
	integer = kind{"integer", "%s", "Int32", "%s", asIs}
	text    = kind{"text", "%s", "String", "%s", asIs}
)

// list joins what format makes of each column.
func (w workload) list(format func(column) string) string {
	items := make([]string, len(w.columns))
	for i, c := range w.columns {
		items[i] = format(c)
	}
	return strings.Join(items, ", ")
}

// definitions lists the columns and the key, as CREATE TABLE takes them in the source.
func (w workload) definitions() string {
	return w.list(func(c column) string { return c.name + " " + c.kind.source + " NOT NULL" }) + ", PRIMARY KEY (id)"
}

// values lists the expressions that make row i.
func (w workload) values() string { return w.list(func(c column) string { return c.value }) }
