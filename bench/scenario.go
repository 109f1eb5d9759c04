package main

import "slices"

// A scenario is a job that each contender does on the same data.
type scenario struct {
	sourceName string
	name       string
	workload   workload
	rows       int
	// perTransaction is how many rows are committed together, or 0 for all.
	perTransaction int
	// contenders starts with the one that ratios are about.
	contenders []contender
}

var scenarios = slices.Concat(
	scenariosOn("postgres", postgresOrders, postgresqlFunction, recvlogical),
	scenariosOn("mysql", mysqlOrders, mysqlFunction, binlogSyncer),
)

func scenariosOn(source string, orders workload, loader, follower contender) []scenario {
	return []scenario{
		{source, "load", orders, 2_000_000, 0, []contender{rowtideLoad, loader}},
		{source, "backlog", orders, 1_000_000, 100, []contender{rowtideFollow, follower}},
		{source, "huge", orders, 5_000_000, 0, []contender{rowtideFollow}},
	}
}
