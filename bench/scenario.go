package main

import "slices"

// A scenario is a job that each contender does on the same data.
type scenario struct {
	sourceName, sinkName string
	name                 string
	workload             workload
	rows                 int
	// perTransaction is how many rows are committed together, or 0 for all.
	perTransaction int
	// contenders starts with the one that ratios are about.
	contenders []contender
}

var scenarios = slices.Concat(
	scenariosOn("postgres", "clickhouse", postgresOrders, postgresqlFunction, recvlogical),
	scenariosOn("mysql", "clickhouse", mysqlOrders, mysqlFunction, binlogSyncer),
	scenariosOn("postgres", "kafka", postgresOrders, debeziumLoad, debeziumFollow),
	scenariosOn("mysql", "kafka", mysqlOrders, debeziumLoad, debeziumFollow),
)

func scenariosOn(source, sink string, orders workload, loader, follower contender) []scenario {
	return []scenario{
		{source, sink, "load", orders, 2_000_000, 0, []contender{rowtideLoad, loader}},
		{source, sink, "backlog", orders, 1_000_000, 100, []contender{rowtideFollow, follower}},
		{source, sink, "huge", orders, 5_000_000, 0, []contender{rowtideFollow}},
	}
}

func (s scenario) title() string { return s.sourceName + " to " + s.sinkName + " " + s.name }

func (s scenario) withoutPeers() scenario {
	s.contenders = s.contenders[:1]
	return s
}
