package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rowtide/rowtide/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestTradeInsertsUpdatesAndDeletes(t *testing.T) {
	shop := testbed.Postgres(t)
	shop.Exec(t, shopSQL)
	shop.Exec(t, "SELECT trade(); CREATE TABLE earlier AS TABLE orders; SELECT trade()")
	got := shop.Query(t, `
		SELECT e.status, o.status, count(*) FROM earlier e FULL JOIN orders o USING (id)
		WHERE e.status IS DISTINCT FROM o.status GROUP BY 1, 2 ORDER BY 1, 2`)
	want := [][]string{
		{"placed", "paid", "3"},
		{"placed", testbed.Null, "1"},
		{"paid", "shipped", "3"},
		{testbed.Null, "placed", "4"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("changes of status (-want +got):\n%s", diff)
	}
}

func TestPrintedCommandsSurviveTheShell(t *testing.T) {
	args := []string{"postgres://u@127.0.0.1:1/db", "/my folder/it's", "count(*)", "$HOME", ""}
	out, err := exec.Command("/bin/sh", "-c", `printf '%s\n' `+shell(args...)).Output()
	if want := strings.Join(args, "\n") + "\n"; err != nil || string(out) != want {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
}
