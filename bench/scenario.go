package main

// A scenario is a job that each contender does on the same data.
type scenario struct {
	name     string
	workload workload
	rows     int
	// perTransaction is how many rows are committed together, or 0 for all.
	perTransaction int
	// contenders starts with the one that ratios are about.
	contenders []contender
}

var scenarios = []scenario{
	{name: "load", workload: orders, rows: 2_000_000, contenders: []contender{rowtideLoad, postgresqlFunction}},
	{name: "backlog", workload: orders, rows: 1_000_000, perTransaction: 100, contenders: []contender{rowtideFollow, recvlogical}},
	{name: "huge", workload: orders, rows: 5_000_000, contenders: []contender{rowtideFollow}},
}
