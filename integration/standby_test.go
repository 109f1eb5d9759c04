package integration

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/testbed"
)

// sharedState returns the URL of an empty database, for a user with the least privileges.
func sharedState(t *testing.T, pg *testbed.PGDatabase) string {
	role, url := pg.Role(t, "")
	pg.Exec(t, "CREATE SCHEMA rowtide AUTHORIZATION "+role)
	return url
}

// standBy starts one more process, and waits until it has found the pipeline taken.
func (p *pipeline) standBy(args ...string) *pipeline {
	p.t.Helper()
	other := *p
	other.start(args...)
	other.awaitLog("standing by")
	return &other
}

func (p *pipeline) awaitLog(text string) {
	p.t.Helper()
	p.await(text+" in the log", func() bool { return strings.Contains(p.process.log(), text) })
}

// loads counts the jobs that have loaded tables.
func (p *pipeline) loads() (n int) {
	p.t.Helper()
	for _, j := range p.jobs() {
		if j.Type != "incremental" {
			n++
		}
	}
	return n
}

// keepWriting changes the workload's tables until stop is called. More waits for some further commits.
func (r pairRig) keepWriting() (more, stop func()) {
	var (
		writers   sync.WaitGroup
		committed atomic.Int64
	)
	w, exec := writer{rand.New(rand.NewPCG(1, 1)), r.db.dialect}, r.db.session(r.t)
	for _, k := range workloadKeys {
		exec(w.rows(k.table, 0, workloadRows/3))
	}
	writing, cancel := context.WithCancel(r.t.Context())
	writers.Go(func() {
		for ; writing.Err() == nil; time.Sleep(40 * time.Millisecond) {
			w.transaction(exec)
			committed.Add(1)
		}
	})
	stop = func() { cancel(); writers.Wait() }
	r.t.Cleanup(stop)
	return func() {
		for goal := committed.Load() + 15; committed.Load() < goal; {
			time.Sleep(50 * time.Millisecond)
		}
	}, stop
}

func TestAStandbyTakesOverFromTheKilledAndTheFrozen(t *testing.T) {
	t.Parallel()
	for source, sink := range map[string]string{"postgres": "clickhouse", "mysql": "kafka"} {
		t.Run(source+" to "+sink, func(t *testing.T) {
			r := newPair(t, source, sink)
			r.exec(r.db.workload)
			r.configure("state: " + sharedState(t, testbed.Postgres(t)) + "\n" + `tables: ["*", {name: parts, sweep: true}]`)
			more, stop := r.keepWriting()
			r.start()
			r.catchUp()

			second := r.standBy()
			r.kill()
			second.awaitLog("taking the pipeline over")
			third := r.standBy()
			second.catchUp()
			equal(t, r.loads(), 1)

			more()
			must(t, second.process.cmd.Process.Signal(syscall.SIGSTOP))
			r.exec("TRUNCATE plain")
			r.do("resync", "pairs")
			third.awaitLog("taking the pipeline over")
			third.catchUp()
			must(t, second.process.cmd.Process.Signal(syscall.SIGCONT))
			second.awaitLog("has lost its claim")
			third.awaitLog("swept again")
			compare := func(active *pipeline) {
				active.catchUp()
				for _, k := range workloadKeys {
					if r.ch != nil {
						same(t, r.db, r.ch, k.table, k.key+", n, body")
					} else {
						r.same(k.table, k.key+", n, body")
					}
				}
			}
			stop()
			compare(third)

			// The one that woke has become a standby, and works again.
			third.stop(syscall.SIGTERM)
			r.exec("UPDATE tokens SET n = n + 1 WHERE n < 100")
			compare(second)
			contains(t, second.process.log(), "lease_ran_out=true")
			equal(t, r.loads(), 2)
			second.stop(syscall.SIGTERM)
		})
	}
}

func TestALateInsertIsSweptWhenItsFrozenProcessWakes(t *testing.T) {
	r := newPair(t, "postgres", "clickhouse")
	sink := faultEndAt(t, r.sink, nil, nil)
	r.sink = sink.url
	r.fill("t", 10)
	r.configure("state: " + sharedState(t, testbed.Postgres(t)))
	r.start()
	r.catchUp()
	standby := r.standBy()

	// LZ4 leaves a text as it is if nothing in it repeats.
	sink.link.DelayRequest("comes-tardy")
	r.exec("INSERT INTO t VALUES (11, 0, 'comes-tardy')")
	r.awaitWaitingOn("has yet to answer")
	must(t, r.process.cmd.Process.Signal(syscall.SIGSTOP))
	r.exec("TRUNCATE t; INSERT INTO t VALUES (1, 1, 'new')")
	standby.awaitLog("taking the pipeline over")
	standby.catchUp()
	r.mirrors("t")

	sink.link.Heal(t)
	standby.await("the insert to land", func() bool { return len(r.ch.Query(t, "SELECT id FROM t FINAL WHERE id = 11")) == 1 })
	must(t, r.process.cmd.Process.Signal(syscall.SIGCONT))
	standby.awaitLog("swept again")
	r.mirrors("t")
}

func TestAStandbyLogsInToBothServersFirst(t *testing.T) {
	r := newPair(t, "postgres", "clickhouse")
	r.fill("t", 10)
	r.configure("state: " + sharedState(t, testbed.Postgres(t)))
	r.start()
	r.catchUp()
	_, role := r.db.server.(*testbed.PGDatabase).Role(t, "") // the superuser needs no password
	r.exits(failed, "run", "--source", edited(t, role, wrongPassword)).says("does not stand by", "password")
	r.exits(failed, "run", "--sink", edited(t, r.sink, wrongPassword)).says("does not stand by", "password")

	// A server that is down may be back by the takeover.
	contains(t, r.standBy("--sink", "clickhouse://"+closedPort(t)+"/shop").process.log(), "could not take over now")
}

func TestAStandbyIsReadyAndOthersAreRefused(t *testing.T) {
	r := newPair(t, "postgres", "clickhouse")
	r.fill("t", 10)
	// The source's own database has the state, whose tables are not replicated.
	r.configure("state: " + r.db.url)
	r.start()
	r.catchUp()
	address, err := testbed.FreeAddress()
	must(t, err)
	standby := r.standBy("--listen", address)
	response, err := http.Get("http://" + address + "/readyz")
	must(t, err)
	response.Body.Close()
	equal(t, response.StatusCode, http.StatusOK)

	for _, command := range [][]string{{"sync"}, {"drop", "--yes"}, {"state", "copy", "--to", "elsewhere"}} {
		r.exits(failed, command...).says("is already running in process")
	}
	r.do("verify")
	equal(t, len(r.status().Objects), 1)
	equal(t, strings.Count(standby.process.log(), "standing by"), 1)
	standby.stop(syscall.SIGTERM)
	r.stop(syscall.SIGTERM)
	r.do("drop", "--yes").says("removed the state")
}

func TestRunOutlastsARestartOfTheStatesServer(t *testing.T) {
	r := newPair(t, "mysql", "clickhouse")
	pg := testbed.OwnPostgres(t)
	r.fill("t", 10)
	r.configure("state: " + pg.URL)
	r.start()
	r.catchUp()
	pg.Server.Stop(t, "immediate")
	r.awaitLog("has stopped replicating")
	r.exits(failed, "run").says("its server is unavailable")
	r.exec("UPDATE t SET n = 0")
	pg.Server.Start(t)
	r.awaitLog("taking the pipeline over")
	r.catchUp()
	r.mirrors("t")
	equal(t, r.loads(), 1)
	r.stop(syscall.SIGTERM)
}

func TestStateCopyThereAndBack(t *testing.T) {
	r := newPair(t, "postgres", "kafka")
	shared := sharedState(t, testbed.Postgres(t))
	r.fill("t", 10)
	r.do("sync")
	from, to := ".rowtide", shared
	for range 2 {
		said := r.do("state", "copy", "--state", from, "--to", to)
		said.says("Moved the state", "no reload")
		// Were these to find no pipeline, they would start afresh, or remove the slot.
		for _, command := range [][]string{{"run"}, {"check"}, {"status"}, {"resync"}, {"drop", "--yes"}} {
			o := r.exits(failed, append(command, "--state", from)...)
			o.says("was moved to")
			said.stderr += o.stderr
		}
		(&pipeline{t: t, source: shared}).keepsSecrets(said.stdout + said.stderr)
		r.exec("UPDATE t SET n = n + 1")
		r.do("sync", "--state", to)
		r.mirrors("t")
		from, to = to, from
	}
	equal(t, r.loads(), 1)
}
