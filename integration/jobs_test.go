package integration

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/report"
	"github.com/rowtide/rowtide/internal/testbed"
)

const (
	thousandRows = toasted + "INSERT INTO t SELECT g, g, 'row' FROM generate_series(1, 1000) g;"
	smallTable   = "CREATE TABLE small (id int PRIMARY KEY); INSERT INTO small VALUES (1);"
)

// summary gives a job's type and status, and each object's status and rows.
func summary(j report.Job) string {
	text := fmt.Sprint(j.Type, " ", j.Status)
	for _, o := range j.Objects {
		text += fmt.Sprintf(", %s %s %d", o.Name[strings.Index(o.Name, ".")+1:], o.Status, o.RowsLoaded)
	}
	return text
}

// history summarizes the jobs, oldest first.
func (p *pipeline) history() (jobs []string) {
	p.t.Helper()
	for _, j := range slices.Backward(p.jobs()) {
		jobs = append(jobs, summary(j))
	}
	return jobs
}

func TestQuotaSpreadsALoadOverRuns(t *testing.T) {
	r := fromPostgres(t, thousandRows+smallTable)
	quota := func(rows int) {
		r.configure(fmt.Sprintf("tables: [small, {name: t, mode: append, quota: {rows: %d, per: 1h}}]", rows))
	}
	quota(400)
	r.exits(deferred, "sync").says("the quota of 400 rows per 1h on public.t")
	r.exits(deferred, "sync")
	if o := r.object(); o.RetryAt == nil || o.Offset == nil || o.Progress.Rows != 400 {
		t.Fatalf("the deferred object does not say where it stands: %+v", o)
	}
	quota(800)
	r.exits(deferred, "sync")
	quota(1200)
	r.do("sync")
	equal(t, r.history(), []string{
		"historical deferred, small completed 1, t deferred 400",
		"historical deferred, small skipped 0, t deferred 0",
		"historical deferred, small skipped 0, t deferred 400",
		"historical completed, small skipped 0, t completed 200",
		"incremental completed, small completed 0, t completed 0",
	})
	r.same("t", "id, n, body")
	var read int64
	for _, j := range r.jobs() {
		read += j.RowsIngested
	}
	equal(t, read, 1001)
}

func TestQuotaStopsTheLogAtATransaction(t *testing.T) {
	r := fromPostgres(t, toasted)
	r.configure("quota: {rows: 10, per: 1h}")
	r.do("sync")
	r.exec("INSERT INTO t SELECT generate_series(1, 6)\nINSERT INTO t SELECT generate_series(7, 30)\nINSERT INTO t VALUES (31)")
	r.exits(deferred, "sync")
	holds(t, r.ch, "SELECT count() FROM t FINAL", "30")
	r.do("status").says("below the rate of writes", "quota of 10 rows per 1h is used up")
	r.configure("")
	r.do("sync")
	equal(t, r.history()[2:], []string{"incremental deferred, t deferred 30", "incremental completed, t completed 1"})
}

func TestConnectionLimitDefersAndRecovers(t *testing.T) {
	r := fromPostgres(t, thousandRows)
	role := r.asRole("REPLICATION CONNECTION LIMIT 0")
	r.exec(fmt.Sprintf("ALTER TABLE t OWNER TO %[1]s; GRANT CREATE ON DATABASE $db TO %[1]s", role))
	r.exits(deferred, "sync").says("too many connections")

	// One connection is enough: the load goes on with fewer readers.
	r.exec("ALTER ROLE " + role + " CONNECTION LIMIT 2")
	r.do("sync")
	r.exec("DELETE FROM t WHERE id > 500; ALTER ROLE " + role + " CONNECTION LIMIT 0")
	r.exits(deferred, "sync").says("too many connections")

	r.start()
	r.await("a job to be deferred", func() bool { return r.object().RetryAt != nil })
	r.exec("ALTER ROLE " + role + " CONNECTION LIMIT -1")
	r.catchUp()
	r.same("t", "id, n, body")
}

func TestRefusedPartialLoadStartsOver(t *testing.T) {
	r := fromPostgres(t, thousandRows)
	r.configure("quota: {rows: 100, per: 1h}")
	r.exits(deferred, "sync")
	r.ch.Exec(t, "ALTER TABLE t ADD CONSTRAINT refuse CHECK id != 105")
	r.configure("quota: {rows: 110, per: 1h}")
	r.exits(failed, "sync").says("read from its beginning")
	r.ch.Exec(t, "ALTER TABLE t DROP CONSTRAINT refuse")
	r.configure("")
	r.do("sync")
	equal(t, r.history(), []string{"historical deferred, t deferred 100", "historical failed, t failed 0", "incremental completed, t completed 1000"})
	r.same("t", "id, n, body")
}

func TestFailingTableIsDetachedAndThenReloaded(t *testing.T) {
	r := fromPostgres(t, thousandRows+smallTable)
	r.do("sync")
	offset := r.status().Offset
	r.ch.Exec(t, "ALTER TABLE t ADD CONSTRAINT refuse CHECK body != 'private value'")
	r.exec("UPDATE t SET body = 'private value' WHERE id = 1\nDELETE FROM t WHERE id = 2\nINSERT INTO small VALUES (2)")
	for range 3 {
		equal(t, r.status().Offset, offset)
		if o := r.exits(failed, "sync"); strings.Contains(o.stderr, "private value") {
			t.Errorf("a row's value is shown in:\n%s", o.stderr)
		}
		r.same("small", "id")
	}
	equal(t, r.object().Detached, true)
	r.ch.Exec(t, "ALTER TABLE t DROP CONSTRAINT refuse")
	r.do("sync")
	r.same("t", "id, n, body")
}

func TestResyncRemovesAPlantedRowWhileTheTableStaysReadable(t *testing.T) {
	r := fromPostgres(t, thousandRows)
	r.configure("rows_per_second: 1000")
	r.start()
	r.catchUp()
	r.ch.Exec(t, "INSERT INTO t (id, body, _cdc_version) VALUES (5000, 'planted', 1)")
	r.do("resync", "t").says("The running process")
	r.await("the planted row to go", func() bool {
		rows := r.ch.Query(t, "SELECT countIf(id <= 1000), countIf(id = 5000) FROM t FINAL")[0]
		equal(t, rows[0], "1000")
		return rows[1] == "0"
	})
	r.catchUp()
	r.same("t", "id, n, body")
	equal(t, summary(r.jobs()[0]), "truncate_and_load completed, t completed 1000")
}

func TestResyncRetriesAndThenDefers(t *testing.T) {
	r := fromPostgres(t, thousandRows)
	r.do("sync")
	r.configure("quota: {rows: 100, per: 1h}\nresync: {retries: 1, retry_interval: 1h}")
	r.do("resync")
	r.exits(deferred, "sync").says("retry 1 of 1")
	r.exits(deferred, "sync").says("waiting to retry")
	equal(t, r.history()[2:], []string{"truncate_and_load waiting, t deferred 100", "incremental skipped"})
	r.do("cancel")
	r.configure("")
	r.do("sync")
	equal(t, r.history()[2:], []string{"truncate_and_load canceled, t canceled 100", "incremental skipped", "incremental completed, t completed 900"})
}

func TestSavedLatencyAgreesWithTheDestination(t *testing.T) {
	r := fromPostgres(t, toasted)
	r.configure("tables: [{name: t, mode: append}]")
	r.do("sync")
	for id := range 3 {
		r.exec(fmt.Sprintf("INSERT INTO t SELECT %d * 100 + generate_series(0, %[1]d * 10); SELECT pg_sleep(0.2)", id))
	}
	r.do("sync")
	job := r.jobs()[0]
	inSink := r.ch.Query(t, `SELECT min(d), avg(d), max(d) FROM (SELECT dateDiff('microsecond', _cdc_modified_at, _cdc_loaded_at) / 1000 AS d FROM t)`)[0]
	// Each figure is short by the time of an insert, which lies within the job. So does the time between two inserts.
	var short []float64
	for i, saved := range []float64{job.Latency.Min, job.Latency.Mean, job.Latency.Max} {
		measured, err := strconv.ParseFloat(inSink[i], 64)
		must(t, err)
		short = append(short, saved-measured)
	}
	took := float64(job.FinishedAt.Sub(*job.StartedAt).Milliseconds())
	if slices.Min(short) < 0 || slices.Max(short) > took || job.Latency.Max-job.Latency.Min+took < 400 {
		t.Fatalf("saved %+v in a job of %v ms, and the destination gives %v", *job.Latency, took, inSink)
	}

	lastCommit := r.ch.Query(t, "SELECT toUnixTimestamp64Micro(max(_cdc_modified_at)) FROM t")[0][0]
	equal(t, fmt.Sprint(job.Offset.Time.UnixMicro()), lastCommit)
	equal(t, document[report.Offset](r.pipeline, "offset", "--position", job.Offset.Position), *job.Offset)
	r.do("sync")
	equal(t, r.jobs()[0].Offset, job.Offset)
	equal(t, r.jobs()[0].Latency, nil)
}

func TestScheduledRun(t *testing.T) {
	r := fromPostgres(t, thousandRows)
	r.configure("schedule: 1s\nhistory: 2")
	r.start()
	for range 3 {
		r.exec("UPDATE t SET n = n + 1 WHERE id < 10")
		r.catchUp()
		r.same("t", "id, n, body")
	}
	r.ch.Exec(t, "INSERT INTO t (id, _cdc_version) VALUES (5000, 1)")
	r.await("a late row to be swept", func() bool { return len(r.ch.Query(t, "SELECT 1 FROM t WHERE id = 5000")) == 0 })
	if next := r.status().NextRunAt; next == nil || time.Until(*next) > time.Second {
		t.Errorf("the next run is at %v", next)
	}
	// A slow job is kept beside the two that were skipped for it, until the next begins.
	r.await("the history to be pruned", func() bool { jobs := r.jobs(); return len(jobs) == 2 && jobs[1].ID > 1 })
	r.stop(syscall.SIGTERM)
}

func TestPauseAndResume(t *testing.T) {
	r := fromPostgres(t, thousandRows)
	r.start()
	r.catchUp()
	for _, resume := range [][]string{{"resume", "--continue"}, {"resume"}} {
		r.do("pause").says("slot")
		r.await("the pause", func() bool {
			return len(r.pg.Query(t, "SELECT FROM pg_replication_slots WHERE database = current_database() AND active")) == 0 && r.status().State == "paused"
		})
		r.exec("UPDATE t SET n = n + 1")
		r.do(resume...)
		r.catchUp()
		r.same("t", "id, n, body")
		equal(t, slices.Contains(r.history(), "truncate_and_load completed, t completed 1000"), len(resume) == 1)
	}
}

func TestTablesJoinAndLeave(t *testing.T) {
	r := fromPostgres(t, thousandRows+smallTable)
	r.configure("tables: [t]")
	r.do("sync")
	r.configure("tables: [t, small]")
	r.do("sync")
	equal(t, r.history()[2], "historical completed, small completed 1, t skipped 0")
	r.configure("tables: [small]")
	r.do("sync")
	holds(t, r.pg, "SELECT tablename FROM pg_publication_tables", "small")
	r.same("t", "id, n, body")
}

func TestRetainedLogIsGivenUpAboveItsLimit(t *testing.T) {
	r := fromOwnPostgres(t, thousandRows)
	r.configure("max_retained_log: 5MB")
	r.do("sync")
	r.exec("DELETE FROM t WHERE id = 1; UPDATE t SET body = repeat('x', 9000)")
	r.exits(failed, "sync").says("above max_retained_log")
	r.leavesNothing()
	r.do("sync")
	r.same("t", "id, n, body")
}

func TestOutageOfEitherSideIsRiddenOut(t *testing.T) {
	r := fromOwnPostgres(t, thousandRows)
	r.ch = testbed.OwnClickHouse(t)
	r.sink = r.ch.URL
	r.configure("")
	r.start()
	r.catchUp()

	r.ch.Server.Kill(t)
	r.exec("DELETE FROM t WHERE id < 100")
	r.awaitWaitingOn("ClickHouse")
	r.ch.Server.Start(t)
	r.catchUp()
	r.pg.Server.Stop(t, "immediate")
	r.pg.Server.Start(t)
	r.exec("UPDATE t SET n = 0")
	r.catchUp()
	r.same("t", "id, n, body")
}

func TestMaxDurationDefers(t *testing.T) {
	r := fromPostgres(t, thousandRows)
	r.configure("rows_per_second: 4")
	r.exits(deferred, "sync", "--max-duration", "2s").says("maximum duration")
	r.configure("")
	r.do("sync")
	r.same("t", "id, n, body")
}

// An insert that timed out can land after the sweep that should have removed its rows.
func TestRowThatLandsLateIsSweptAgain(t *testing.T) {
	r := fromPostgres(t, thousandRows)
	r.do("sync")
	version := r.ch.Query(t, "SELECT max(_cdc_version) FROM t")[0][0]
	r.exec("TRUNCATE t")
	r.do("sync")
	r.ch.Exec(t, "INSERT INTO t (id, _cdc_version) VALUES (1, "+version+")")
	r.do("sync")
	holds(t, r.ch, "SELECT id FROM t FINAL")
}

func TestALoadFitsAClickHouseWithLittleMemory(t *testing.T) {
	t.Parallel()
	db, ch := origins["postgres"](t, false), testbed.OwnClickHouse(t)
	db.Query(t, "CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t SELECT i, repeat(md5(i::text), 150) FROM generate_series(1, 19000) i")
	_, small := ch.User(t, "secret", "<max_memory_usage>30000000</max_memory_usage>", "GRANT ALL ON *.*")
	newPipeline(t, db.url, small.URL).do("sync", "--memory", "64MiB").says("retrying")
	same(t, db, ch, "t", "id, body")
}
