package main

import "context"

// rowtideLoad first meets the table when it is full.
var rowtideLoad = contender{name: "rowtide", run: rowtideSync, finish: rowtideDrop}

// rowtideFollow loads the table while it is empty, so that every row comes through the log.
var rowtideFollow = contender{
	name: "rowtide",
	prepare: func(ctx context.Context, e *entry) error {
		_, err := rowtideSync(ctx, e)
		return err
	},
	run:    rowtideSync,
	finish: rowtideDrop,
}

func rowtideSync(ctx context.Context, e *entry) (usage, error) {
	return e.rowtide(ctx, "sync")
}

func rowtideDrop(ctx context.Context, e *entry) error {
	_, err := e.rowtide(ctx, "drop", "--yes")
	return err
}

func (e *entry) rowtide(ctx context.Context, args ...string) (usage, error) {
	return e.command(ctx, e.binary, append(args, "--source", e.source.url, "--sink", e.destination.url(), "--state", e.workspace.Dir+"/state")...)
}
