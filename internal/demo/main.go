// Demo replicates a busy little shop from PostgreSQL into ClickHouse until it is interrupted.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/rowtide/rowtide/internal/testbed"
)

func main() {
	binary := flag.String("rowtide", "bin/rowtide", "`path` of the binary")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *binary)
	interrupted := ctx.Err() != nil
	stop()
	if !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
	fmt.Println("\nThe demo has stopped, and its data is removed.")
}

// run returns why the demo ended. Its deferred calls stop rowtide before the servers.
func run(ctx context.Context, binary string) error {
	binary, err := filepath.Abs(binary)
	if err != nil {
		return err
	}
	fmt.Println("Starting PostgreSQL and ClickHouse.")
	postgres, err := testbed.StartPostgres(ctx)
	if err != nil {
		return err
	}
	defer postgres.Close()
	clickhouse, err := testbed.StartClickHouse(ctx)
	if err != nil {
		return err
	}
	defer clickhouse.Close()
	shop, err := openShop(ctx, postgres)
	if err != nil {
		return err
	}
	return replicate(ctx, binary, shop, clickhouse.Database(shop.Name))
}

// replicate runs rowtide and the shop until either stops.
func replicate(ctx context.Context, binary string, shop *testbed.PGDatabase, replica *testbed.CHDatabase) error {
	ws, err := testbed.NewWorkspace("demo", syscall.SIGTERM)
	if err != nil {
		return err
	}
	defer ws.Close()
	flags := []string{"--source", shop.URL, "--sink", replica.URL, "--state", filepath.Join(ws.Dir, "state")}
	cmd := exec.Command(binary, append([]string{"run"}, flags...)...)
	// Neither the user's rowtide.yaml nor their variables are meant for this pipeline.
	cmd.Dir = ws.Dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ROWTIDE_") })
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	fmt.Print(guide(binary, flags, shop, replica))
	exited, err := ws.Start(cmd)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		<-exited
		cancel(fmt.Errorf("rowtide ended: %s", cmd.ProcessState))
	}()
	cancel(trade(ctx, shop))
	return context.Cause(ctx)
}
