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
	for name, url := range map[string]string{
		"postgres": testbed.Postgres(t).URL, "mysql": testbed.MySQL(t).URL, "mariadb": testbed.MariaDB(t).URL,
	} {
		t.Run(name, func(t *testing.T) {
			s := sources[name]
			query := func(sql string) [][]string {
				rows, err := s.query(t.Context(), url, sql)
				if err != nil {
					t.Fatal(err)
				}
				return rows
			}
			query(s.setup)
			query(s.trade)
			const orders = "SELECT id, status FROM orders"
			steps := map[string]string{}
			for _, row := range query(orders) {
				steps[row[0]] = row[1]
			}
			query(s.trade)
			for _, row := range query(orders) {
				steps[row[0]] += ">" + row[1]
			}
			got := map[string]int{}
			for _, step := range steps {
				got[step]++
			}
			want := map[string]int{"placed>paid": 3, "paid>shipped": 3, "placed": 1, ">placed": 4, "placed>placed": 36, "shipped>shipped": 20000}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("changes of status (-want +got):\n%s", diff)
			}
			if rows := query(ordersByStatus); len(rows) != 3 || rows[0][0] != "paid" {
				t.Errorf("the guide's query gave %v", rows)
			}
		})
	}
}

func TestPrintedCommandsSurviveTheShell(t *testing.T) {
	args := []string{"postgres://u@127.0.0.1:1/db", "/my folder/it's", "count(*)", "$HOME", ""}
	out, err := exec.Command("/bin/sh", "-c", `printf '%s\n' `+shell(args...)).Output()
	if want := strings.Join(args, "\n") + "\n"; err != nil || string(out) != want {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
}
