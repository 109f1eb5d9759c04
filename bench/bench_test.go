package main

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rowtide/rowtide/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// newHarness starts servers of its own, since ClickHouse in a container could not reach a source by our URL.
func newHarness(t *testing.T) *harness {
	return &harness{
		// A user's server need not be in UTC.
		servers: map[string]server{
			"postgres": postgresServer{testbed.OwnPostgres(t, "timezone=Asia/Tokyo").Server},
			"mysql":    mysqlServer{testbed.OwnMySQL(t, "default_time_zone=+09:00").Server},
		},
		sinks:    map[string]sink{"clickhouse": clickhouseServer{testbed.OwnClickHouse(t).Server}},
		progress: t.Output(),
	}
}

func TestEveryScenarioEndsWithTheRightRows(t *testing.T) {
	h := newHarness(t)
	h.binary, h.sinks["kafka"] = testbed.Binary(t), kafkaServer{testbed.Kafka(t).Server}
	for _, s := range scenarios {
		t.Run(s.title(), func(t *testing.T) {
			if s.sinkName == "kafka" {
				s = s.withoutPeers() // Debezium is slow to install and to start
			}
			s.rows = 250
			if _, err := h.measure(t.Context(), s, 1); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestWrongDestinationFailsTheRun(t *testing.T) {
	h := newHarness(t)
	for _, damage := range []string{
		"DELETE WHERE id = 2",
		"UPDATE amount = amount + toDecimal64('0.01', 2) WHERE id = 2",
		"UPDATE created_at = addMicroseconds(created_at, 1) WHERE id = 2",
	} {
		for _, s := range []scenario{
			{sourceName: "postgres", sinkName: "clickhouse", workload: postgresOrders, rows: 3, contenders: []contender{postgresqlFunction, recvlogical}},
			{sourceName: "mysql", sinkName: "clickhouse", workload: mysqlOrders, rows: 3, contenders: []contender{mysqlFunction, binlogSyncer}},
		} {
			careless := s.contenders[0]
			careless.name = "careless"
			careless.run = func(ctx context.Context, e *entry) (usage, error) {
				used, err := s.contenders[0].run(ctx, e)
				e.clickhouse().Exec(t, "ALTER TABLE orders "+damage+" SETTINGS mutations_sync = 1")
				return used, err
			}
			s.contenders = append(s.contenders, careless)
			if _, err := h.measure(t.Context(), s, 1); err == nil || !strings.Contains(err.Error(), "careless: the destination differs") {
				t.Errorf("%s gave %v", damage, err)
			}
		}
	}
	left, pgErr := testbed.QueryPostgres(t.Context(), h.servers["postgres"].(postgresServer).URL, "SELECT datname FROM pg_database WHERE datname LIKE 'bench%'")
	inMySQL, myErr := testbed.QueryMySQL(t.Context(), h.servers["mysql"].(mysqlServer).URL, "SHOW DATABASES LIKE 'bench%'")
	left = append(left, inMySQL...)
	left = append(left, h.sinks["clickhouse"].(clickhouseServer).Database("system").Query(t, "SHOW DATABASES LIKE 'bench%'")...)
	if err := errors.Join(pgErr, myErr); err != nil || len(left) > 0 {
		t.Errorf("databases left behind: %v, %v", left, err)
	}
}

func TestEveryValueOfAnEventCounts(t *testing.T) {
	const event = `{"before":null,"after":{"id":7,"customer_id":1,"status":"paid","amount":"0.50","gift":true,"token":"t",` +
		`"note":"n","details":"{\"qty\": 2}","created_at":"2026-01-01T00:00:07.000021Z"},"op":"c"}`
	sumOf := func(event string) (checksum, error) {
		var sum eventSum
		err := sum.add(postgresOrders, []byte(`{"id":7}`), []byte(event))
		return sum.checksum(), err
	}
	want, err := sumOf(event)
	if err != nil {
		t.Fatal(err)
	}
	for right, wrong := range map[string]string{
		`"id":7`: `"id":8`, "paid": "placed", "0.50": "0.05", "true": "false", `"note":"n",`: "", "2}": "3}", "21Z": "22Z", event: "",
	} {
		if got, err := sumOf(strings.Replace(event, right, wrong, 1)); err == nil && got == want {
			t.Errorf("%q in place of %q goes unnoticed", wrong, right)
		}
	}
}

func TestReportGivesMediansAndRanges(t *testing.T) {
	run := func(ours, theirs time.Duration, rss int64) []sample {
		return []sample{{ours * time.Second, usage{cpu: ours * time.Millisecond, peakRSS: rss << 20}}, {elapsed: theirs * time.Second}}
	}
	r := result{scenarios[0], [][]sample{run(4, 4, 60), run(1, 5, 50), run(2, 8, 90)}}
	r.rows = 4000
	var out strings.Builder
	if err := report(&out, []result{r}); err != nil {
		t.Fatal(err)
	}
	const want = `source    sink        scenario  rows   by            rows/s               rowtide's ratio   CPU µs/row        peak RSS MiB
postgres  clickhouse  load      4,000  rowtide       2,000 (1,000–4,000)  -                 0.50 (0.25–1.00)  60 (50–90)
postgres  clickhouse  load      4,000  postgresql()  800 (500–1,000)      4.00 (1.00–5.00)  -                 -
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
