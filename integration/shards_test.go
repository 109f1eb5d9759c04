package integration

import (
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/rowtide/rowtide/internal/report"
	"github.com/rowtide/rowtide/internal/testbed"
)

// shardedRig writes to the cluster "main" of two servers, and reads through the first.
type shardedRig struct {
	pairRig
	shards [2]*testbed.CHDatabase
	// grants are those of rowtide's user, from the next weigh on.
	grants []string
}

func newShardedRig(t *testing.T) shardedRig {
	t.Parallel()
	first := testbed.OwnClickHouse(t)
	r := shardedRig{pairRig{postgres: true}, [2]*testbed.CHDatabase{first, testbed.OwnClickHouse(t).Server.Database(first.Name)}, manualsGrants(first.Name)}
	r.db, r.ch = origins["postgres"](t, false), first
	sink, err := url.Parse(first.URL + "?cluster=main")
	must(t, err)
	sink.User = url.UserPassword(shardUser, shardPassword)
	r.pipeline = newPipeline(t, r.db.url, sink.String())
	return r
}

const shardUser, shardPassword = "writer", "the same on each"

// manualsGrants are those that docs/clickhouse.md lists for shards.
func manualsGrants(name string) []string {
	grants := []string{"GRANT SELECT ON system.clusters", "GRANT TABLE ENGINE ON ReplacingMergeTree", "GRANT TABLE ENGINE ON Distributed"}
	for _, database := range []string{name, name + "_local"} {
		grants = append(grants, "GRANT CREATE DATABASE, CREATE TABLE, DROP TABLE, CREATE VIEW, DROP VIEW, SELECT, INSERT, "+
			"ALTER ADD COLUMN, ALTER RENAME COLUMN, ALTER MODIFY COLUMN, ALTER DROP COLUMN, ALTER COMMENT COLUMN, "+
			"ALTER MODIFY COMMENT, ALTER DELETE, ALTER UPDATE, ALTER MATERIALIZE TTL ON "+database+".*")
	}
	return grants
}

// weigh restarts the servers with a cluster whose shards have these weights.
func (r shardedRig) weigh(weights ...int) {
	xml := ""
	for i, weight := range weights {
		u, err := url.Parse(r.shards[i].URL)
		must(r.t, err)
		xml += fmt.Sprintf("<shard><weight>%d</weight><replica><host>127.0.0.1</host><port>%s</port></replica></shard>", weight, u.Port())
	}
	for _, db := range r.shards {
		db.Server.Configure(r.t, `<remote_servers replace="replace"><main>`+xml+"</main></remote_servers>"+testbed.CHUser(shardUser, shardPassword, "", r.grants...))
	}
}

// spreads requires the tables to mirror the source's, and each shard to have rows, and only those that the Distributed table would send it.
// The first shard has 1 of the weights.
func (r shardedRig) spreads(weights int, tables ...string) {
	r.t.Helper()
	for _, table := range tables {
		r.mirrors(table)
		engine := r.ch.Query(r.t, "SELECT engine_full FROM system.tables WHERE database = currentDatabase() AND name = '"+table+"'")[0][0]
		key := engine[strings.Index(engine, "cityHash64") : len(engine)-1]
		for i, db := range r.shards {
			holds(r.t, db, fmt.Sprintf("SELECT DISTINCT toUInt8(%s %% %d > 0) FROM %s_local.%s FINAL", key, weights, db.Name, table), fmt.Sprint(i))
		}
	}
}

func TestShardsEachGetTheRowsOfTheirKeys(t *testing.T) {
	r := newShardedRig(t)
	r.weigh(1, 1)
	r.fill("t", 40)
	r.exec(`CREATE TABLE u (a uuid, b text, c smallint, d date, PRIMARY KEY (a, b, c, d));
		INSERT INTO u SELECT md5(g::text)::uuid, 'é' || g, g - 20, '2026-01-01' FROM generate_series(1, 40) g;
		CREATE TABLE loose (n int); ALTER TABLE loose REPLICA IDENTITY FULL; INSERT INTO loose VALUES (1), (1), (2);
		CREATE TABLE history (id int PRIMARY KEY); INSERT INTO history SELECT generate_series(1, 9)`)
	r.configure("tables: [t, u, loose, {name: history, mode: append}]")
	r.do("check").says("loose is kept on one shard")
	r.start()
	r.catchUp()
	r.spreads(2, "t", "u")

	r.shards[1].Server.Kill(t)
	r.exec(`UPDATE t SET id = -id WHERE id < 9; DELETE FROM t WHERE id > 30; DELETE FROM loose WHERE n = 2; DELETE FROM history WHERE id > 5;
		TRUNCATE u; INSERT INTO u SELECT md5(g::text)::uuid, '', 1, '2026-01-01' FROM generate_series(1, 20) g`)
	r.awaitHealth(report.Attention, "cannot be reached")
	r.shards[1].Server.Start(t)
	r.exec("ALTER TABLE t ALTER id TYPE bigint, ADD extra int DEFAULT 7; ALTER TABLE u RENAME b TO e; UPDATE t SET n = 0 WHERE id < 20")
	r.await("the new columns", func() bool {
		_, err := r.ch.TryQuery("SELECT (SELECT max(extra) FROM t), (SELECT max(e) FROM u)")
		return err == nil
	})
	r.catchUp()
	r.spreads(2, "t", "u")
	holds(t, r.ch, "SELECT n FROM loose FINAL", "1", "1")
	holds(t, r.ch, "SELECT count() FROM history_as_of(time = '2100-01-01')", "5")
	r.do("verify")

	// A copy of a row on the wrong shard has the right values, and would outlast the row's next change.
	r.shards[0].Exec(t, fmt.Sprintf("INSERT INTO %[1]s_local.t SELECT * FROM t WHERE _shard_num = 2 AND id > 20 AND id <= 30 ORDER BY id LIMIT 1", r.ch.Name))
	r.exits(differs, "verify", "t").says("on shard 1")
	r.do("verify", "--repair", "t")
	r.spreads(2, "t")
	r.stop(syscall.SIGTERM)
}
