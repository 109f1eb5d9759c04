package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// The workload's tables. Each has the columns n and body besides its key.
var workloadKeys = []struct{ table, key string }{{"plain", "id"}, {"pairs", "region, id"}, {"tokens", "id"}, {"parts", "id"}}

const workloadRows = 1500

// dialect is what the workload must know of a source.
type dialect struct {
	// session opens a connection, and returns a function that runs statements on it. That fails the test on any error
	// but those which random concurrent writes must meet: duplicate keys and deadlocks.
	session func(t *testing.T) func(sql string)
	// insert is the form of a statement that takes a table and rows, and passes over duplicates.
	insert string
}

// writer makes random changes.
type writer struct {
	*rand.Rand
	dialect
}

func (w writer) key(table string, id int) string {
	switch table {
	case "pairs":
		return fmt.Sprintf("'%s', %d", []string{"a", "B", "ä ''z''"}[id%3], id/3)
	case "tokens":
		return fmt.Sprintf("'%08x-0000-4000-8000-000000000000'", uint32(id)*2654435761)
	}
	return fmt.Sprint(id)
}

func (w writer) body() string {
	switch n := w.IntN(20); n {
	case 0:
		return "NULL"
	case 1, 2, 3:
		// Large enough to be stored out of line.
		return fmt.Sprintf("repeat('%d,', 700)", 1000+w.IntN(1000))
	default:
		return fmt.Sprintf("'é%d'", w.Int())
	}
}

func (w writer) rows(table string, from, n int) string {
	var rows []string
	for id := from; id < from+n; id++ {
		rows = append(rows, fmt.Sprintf("(%s, %d, %s)", w.key(table, id), w.IntN(1000), w.body()))
	}
	return fmt.Sprintf(w.insert, table, strings.Join(rows, ", "))
}

func (w writer) statement() string {
	t := workloadKeys[w.IntN(len(workloadKeys))]
	id := w.IntN(2 * workloadRows)
	where := fmt.Sprintf("WHERE (%s) = (%s)", t.key, w.key(t.table, id))
	switch n := w.IntN(100); {
	case n < 25:
		return w.rows(t.table, id, 1+w.IntN(4))
	case n < 45:
		return fmt.Sprintf("UPDATE %s SET n = n + 1 %s", t.table, where)
	case n < 50:
		return fmt.Sprintf("UPDATE %s SET n = n + 7 WHERE n %% 97 = %d", t.table, w.IntN(97))
	case n < 62:
		return fmt.Sprintf("UPDATE %s SET body = %s %s", t.table, w.body(), where)
	case n < 80:
		to := strings.Split(w.key(t.table, w.IntN(2*workloadRows)), ", ")
		return fmt.Sprintf("UPDATE %s SET id = %s %s", t.table, to[len(to)-1], where)
	}
	return fmt.Sprintf("DELETE FROM %s %s", t.table, where)
}

func (w writer) transaction(exec func(string)) {
	statements := []string{"BEGIN", w.statement()}
	for w.IntN(2) == 0 {
		statements = append(statements, w.statement())
	}
	switch w.IntN(10) {
	case 0:
		exec(strings.Join(append(statements, "ROLLBACK"), "; "))
	case 1:
		exec(strings.Join(append(statements, "SAVEPOINT s", w.statement(), "ROLLBACK TO SAVEPOINT s", "COMMIT"), "; "))
	default:
		exec(strings.Join(append(statements, "COMMIT"), "; "))
	}
}

// surviveKills fills the workload's tables, and replicates them while two writers change them. It kills rowtide
// during the first load, the stream and a resync, and calls compare for each table once the pipeline has caught up.
// Mischief, if any, adds faults of its own.
func surviveKills(p *pipeline, d dialect, seed uint64, settings string, mischief func(), compare func(table, columns string)) {
	t := p.t
	t.Logf("seed %d", seed)
	chance, exec := writer{rand.New(rand.NewPCG(seed, 0)), d}, d.session(t)
	for _, k := range workloadKeys {
		exec(chance.rows(k.table, 0, workloadRows))
	}
	var (
		writers   sync.WaitGroup
		committed atomic.Int64
	)
	writing, stopWriting := context.WithCancel(t.Context())
	defer writers.Wait()
	defer stopWriting()
	for i := range uint64(2) {
		w, exec := writer{rand.New(rand.NewPCG(seed, i+1)), d}, d.session(t)
		writers.Go(func() {
			for ; writing.Err() == nil; time.Sleep(15 * time.Millisecond) {
				w.transaction(exec)
				committed.Add(1)
			}
		})
	}
	someWrites := func() {
		goal := committed.Load() + 10 + chance.Int64N(50)
		p.await("more writes", func() bool { return committed.Load() >= goal })
	}
	killMidLoad := func(past int64) (read int64) {
		p.await("a load to get under way", func() bool {
			read = 0
			for _, o := range p.status().Objects {
				if o.Progress != nil {
					read += o.Progress.Rows
				}
			}
			return read > past
		})
		p.kill()
		return read
	}

	// A quota that is never renewed keeps the load from finishing before it is killed.
	for rows := 700; rows <= 1400; rows += 700 {
		p.configure(fmt.Sprintf("%s\nrows_per_second: 2000\nquota: {rows: %d, per: 1h}", settings, rows))
		p.start()
		killMidLoad(int64(rows - 700))
	}
	p.configure(settings + "\nrows_per_second: 4000")
	for round := range 6 {
		p.start()
		someWrites()
		switch round {
		case 1:
			exec("TRUNCATE plain")
			exec(chance.rows("plain", 0, workloadRows/2))
		case 2:
			p.catchUp()
			if mischief != nil {
				mischief()
			}
			someWrites()
		case 3:
			p.do("resync")
			someWrites()
		}
		p.kill()
	}
	p.configure(settings)
	p.start()
	someWrites()
	stopWriting()
	writers.Wait()
	p.catchUp()
	for _, k := range workloadKeys {
		compare(k.table, k.key+", n, body")
	}
	p.stop(syscall.SIGTERM)
}
