package simulation

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/engine"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/sink"
)

var (
	faultCount = flag.Int("faults", 9*faultsPerRun, "how many faults TestRandomFaults inflicts in all")
	firstSeed  = flag.Uint64("seed", 1, "the seed of its first run; 0 for a random one")
)

const (
	faultsPerRun = 20
	// A table has room for few keys, so that most writes meet a row.
	keysPerTable = 40
	// ledger gets a row from every transaction and is never altered, so that no later write or reload covers up a lost one.
	ledger = "ledger"
	// noticeTime is how far complete_through may run ahead of a change that only the catalog shows.
	noticeTime = 10 * time.Second
)

var cadences = []string{"continuous", "scheduled", "sync"}

type every time.Duration

func (e every) Next(t time.Time) time.Time { return t.Add(time.Duration(e)) }
func (e every) String() string             { return time.Duration(e).String() }

// TestRandomFaults plays random writes, schema changes, faults and restarts. The seed decides those, the kind of sink and the
// cadence. It does not decide the order of goroutines that wake at one instant, so a failure may need several runs.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	first := *firstSeed
	if first == 0 {
		first = uint64(rand.Uint32()) + 1
	}
	var faults, transactions atomic.Int64
	t.Cleanup(func() { t.Logf("from seed %d: %d faults, %d transactions", first, faults.Load(), transactions.Load()) })
	for seed := first; seed < first+uint64((*faultCount+faultsPerRun-1)/faultsPerRun); seed++ {
		playSeed(t, seed, func(w *world) {
			faults.Add(faultsPerRun)
			transactions.Add(int64(len(w.db.log)))
		})
	}
}

// These have each shown a fault: rows that changed unlogged behind a new shape, a column that came and went between two looks
// at the catalog, a write that outlasted its job, and the wrong advice for a log that was lost just after a pause.
func TestSeedsThatOnceFailed(t *testing.T) {
	t.Parallel()
	for _, seed := range []uint64{550, 992, 3095, 4226, 153} {
		playSeed(t, seed, func(*world) {})
	}
}

func playSeed(t *testing.T, seed uint64, ended func(*world)) {
	t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
		t.Parallel()
		simulate(t, sink.Kind(seed%3), seed, func(w *world) {
			r := &run{world: w, Rand: rand.New(rand.NewPCG(seed, 1)), cadence: cadences[seed/3%3]}
			r.play()
			ended(w)
		})
	})
}

// run is one seed's history.
type run struct {
	*world
	*rand.Rand
	cadence string
	// ends holds the faults that last, by their name.
	ends  map[string]lasting
	value int64
	// purged is true from a loss of the log until the resync that the engine asks for.
	purged bool
	// resynced is true once a resync may have dismissed a gap.
	resynced bool
}

type lasting struct {
	until time.Time
	end   func()
}

func (r *run) note(format string, args ...any) {
	r.config.Logger.Info("--- " + fmt.Sprintf(format, args...))
}

func (r *run) between(least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

func (r *run) play() {
	r.note("a %s pipeline into a sink of kind %d", r.cadence, r.kind)
	r.ends, r.config.WaitOnTableFailure = map[string]lasting{}, r.IntN(3) == 0
	if r.cadence == "scheduled" {
		r.config.Schedule = every(3 * time.Second)
	}
	r.fill(ledger, 0)
	for _, name := range []string{"a", "b", "c"} {
		r.fill(name, r.Int64N(keysPerTable))
	}
	// A first start gives up at the first error, since somebody is watching it.
	r.keepRunning()
	r.await("the first checkpoint", time.Minute, func() bool { return r.status().Checkpoint != nil })
	for range faultsPerRun {
		r.inflict()
		for range r.IntN(8) {
			r.step()
		}
		if r.IntN(3) == 0 {
			r.do(r.migrate)
		}
		r.checkClaims()
	}
	for len(r.ends) > 0 {
		r.step()
	}
	r.checkEnd()
}

// step writes, and lets a little time pass.
func (r *run) step() {
	r.do(r.transact)
	time.Sleep(r.between(0, 700*time.Millisecond))
	for _, name := range slices.Sorted(maps.Keys(r.ends)) {
		if f := r.ends[name]; time.Now().After(f.until) {
			r.note("end of: %s", name)
			f.end()
			delete(r.ends, name)
		}
	}
	r.keepRunning()
}

// keepRunning does what a supervisor and a user would.
func (r *run) keepRunning() {
	if r.running != nil && r.exited() {
		r.ended(r.wait())
	}
	switch {
	case r.running != nil:
		r.resumeIfAdvised()
	case r.cadence == "sync":
		r.launch(syncOnce)
	default:
		r.start()
	}
}

// resumeIfAdvised answers a pipeline that has paused again, since it found no log to continue from.
func (r *run) resumeIfAdvised() {
	if _, pausing := r.ends["pause"]; pausing || !r.purged {
		return
	}
	s := r.status()
	if s.State == "paused" && len(s.Requests) == 0 && s.LastError != nil && strings.Contains(*s.LastError, "run `rowtide resume`") {
		r.note("resume, since: %s", *s.LastError)
		r.ask(state.Resume)
	}
}

func (r *run) ended(err error) {
	switch {
	case errors.Is(err, change.ErrHistoryLost) && r.purged:
		r.note("resync, since: %v", err)
		r.ask(state.Resync)
	case errors.Is(err, change.ErrHistoryLost), err != nil && r.cadence != "sync":
		r.t.Fatalf("the process ended in a way that nothing calls for: %v", err)
	}
}

// someTable returns any but the ledger. It needs the lock.
func (r *run) someTable() *table {
	names := slices.DeleteFunc(r.db.names(), func(name string) bool { return name == ledger })
	return r.db.tables[names[r.IntN(len(names))]]
}

func (r *run) transact() {
	r.value++
	events := []event{r.db.tables[ledger].put(r.value, r.value)}
	size := 1 + r.IntN(3)
	if r.IntN(10) == 0 {
		size = 60
	}
	for range size {
		t, key, other := r.someTable(), r.Int64N(keysPerTable), r.Int64N(keysPerTable)
		switch n := r.IntN(10); {
		case t.rows[key] == nil || n < 4:
			events = append(events, t.put(key, r.value))
		case n < 6:
			events = append(events, t.touch(key, r.value))
		case n < 7 && t.rows[other] == nil:
			from, to := t.remove(key), t.put(other, r.value)
			from.moved, to.moved = true, true
			events = append(events, from, to)
		default:
			events = append(events, t.remove(key))
		}
	}
	var hidden time.Duration
	if r.IntN(8) == 0 {
		hidden = r.between(0, 2*time.Second)
	}
	r.db.commit(hidden, events...)
}

func (r *run) migrate() {
	t := r.someTable()
	i, name := 1+r.IntN(len(t.Columns)-1), fmt.Sprint("x", r.db.newID())
	kind := []string{"add", "add with a default", "drop", "rename", "widen", "rewrite", "swap", "truncate", "unlogged", "create",
		"rename table", "replace"}[r.IntN(12)]
	fmt.Fprintf(&r.journal, "%s --- %s: %s\n", time.Now().Format(time.TimeOnly), t.Name, kind)
	switch kind {
	case "add":
		r.db.alter(t, true, func(all []column) []column { return append(all, column{ID: r.db.newID(), Name: name}) })
	case "add with a default":
		r.db.alter(t, true, func(all []column) []column { return append(all, column{ID: r.db.newID(), Name: name, Fill: 7}) })
	case "drop":
		if len(t.Columns) > 2 {
			r.db.alter(t, true, func(all []column) []column { return slices.Delete(all, i, i+1) })
		}
	case "rename":
		r.db.alter(t, true, func(all []column) []column { all[i].Name = name; return all })
	case "widen":
		r.db.alter(t, true, func(all []column) []column { all[i].Wide = true; return all })
	case "rewrite":
		r.db.rewrite(t, i, 3)
	case "swap":
		r.db.swap(t)
	case "truncate":
		r.db.commit(0, t.put(0, r.value+1), t.truncate(), t.put(1, r.value+1))
		r.db.reveal(true)
	case "unlogged":
		r.db.removeUnlogged(t, r.Int64N(keysPerTable))
	case "create":
		r.db.commit(0, r.db.create(name, "n").put(0, 1))
	case "rename table":
		r.db.rename(t, name)
	case "replace":
		r.db.commit(0, r.db.create(t.Name, "n", "m").put(0, 1))
	}
}

// inflict begins one fault.
func (r *run) inflict() {
	var t *table
	r.do(func() { t = r.someTable() })
	short, long := r.between(0, 4*time.Second), r.between(0, 4*time.Second)
	if r.IntN(12) == 0 {
		// That outlasts the patience of a job, and the three that a table may fail.
		long = r.between(30*time.Second, 110*time.Second)
	}
	last := func(name string, d time.Duration, begin, end func()) {
		r.note("%s, for %v", name, d)
		begin()
		r.ends[name] = lasting{time.Now().Add(d), end}
	}
	failing := func(what string, err error, d time.Duration) {
		last(what+" fails", d, func() { r.fail(what, err) }, func() { r.fail(what, nil) })
	}
	once := func(name string, do func()) {
		r.note("%s", name)
		do()
	}
	faults := []func(){
		func() { once("crash", r.crash) },
		func() { once("crash", r.crash) },
		func() { once("signal", func() { r.ended(r.signal()); r.do(r.excuseRepeats) }) },
		func() { failing("source", errOutage, long) },
		func() { failing("sink", errOutage, long) },
		func() { failing("source Next", errOutage, short) },
		func() { failing([]string{"source Next", "source Read", "sink Write"}[r.IntN(3)], errUnknown, short) },
		func() {
			failing([]string{"source Inspect", "source Tables", "source Status"}[r.IntN(3)], errOutage, long)
		},
		func() { failing("Write "+t.Name, errRefused, long) },
		func() { failing("Write "+t.Name, errBusy, long) },
		func() { failing("Write "+ledger, errBusy, short) },
		func() { failing("Sweep "+t.Name, errBusy, short) },
		func() { once("lost reply", func() { r.do(func() { r.nextWrite = "lost" }) }) },
		func() { last("late write", short, func() { r.do(func() { r.nextWrite = "late" }) }, r.landLateWrites) },
		func() {
			if r.config.WaitOnTableFailure {
				return // the log would be kept for that value until the user acts
			}
			last("a value that does not fit", long, func() { r.put(t, keysPerTable, poison) }, func() { r.do(r.removePoison) })
		},
		func() {
			last("long transaction", long, func() { r.slowDown("Fence", short) }, func() { r.slowDown("Fence", 0) })
		},
		func() {
			what := []string{"Sweep ", "Alter "}[r.IntN(2)] + t.Name
			last("slow "+what, 10*time.Second, func() { r.slowDown(what, 4*short) }, func() { r.slowDown(what, 0) })
		},
		func() {
			once("resync "+t.Name, func() {
				r.resynced = r.resynced || len(r.object(t.Name).Gaps) > 0
				r.ask(state.Resync, t.Name)
			})
		},
		func() {
			last("pause", short, func() { r.ask(state.Pause) }, func() { r.do(r.excuseRepeats); r.ask(state.Continue) })
		},
		func() {
			if r.kind != sink.Stream {
				once("verify", func() { r.ask(state.Verify) })
			}
		},
	}
	if r.IntN(200) == 0 {
		once("the log is purged", func() { r.do(func() { r.db.commit(0); r.db.oldest, r.purged = r.db.end, true }) })
		return
	}
	faults[r.IntN(len(faults))]()
	r.keepRunning()
}

// removePoison goes by the rows, since their table may have been swapped for a copy.
func (r *run) removePoison() {
	for _, name := range r.db.names() {
		if t := r.db.tables[name]; slices.Contains(slices.Collect(maps.Values(t.rows[keysPerTable])), poison) {
			r.db.commit(0, t.put(keysPerTable, 1))
		}
	}
}

func (r *run) landLateWrites() {
	r.do(func() {
		for _, land := range r.late {
			land()
		}
		r.late = nil
	})
}

// checkClaims requires each table that is called complete through some time to be right at each key that has stood still since.
func (r *run) checkClaims() {
	status := r.status()
	r.do(func() {
		for _, o := range status.Objects {
			t := r.db.tables[o.Name[len(schema+"."):]]
			if t == nil || o.CompleteThrough == nil || o.Status != state.Completed || r.destinations[t.Name].strayed {
				continue
			}
			if t.Name != ledger && o.CompleteThrough.Sub(t.disturbedAt) <= noticeTime {
				continue
			}
			for _, key := range r.differences(t) {
				if t.changedAt[key].Before(*o.CompleteThrough) {
					r.t.Errorf("%s is called complete through %v, but its key %d, of %v, is wrong: %+v for %v in %+v",
						t.Name, o.CompleteThrough, key, t.changedAt[key], r.destinations[t.Name].rows[key], t.rows[key], t.Columns)
				}
			}
		}
	})
	if r.t.Failed() {
		r.t.Fatal(status.Text())
	}
}

// checkEnd requires every copy to become equal once the faults are over, and a verification to tell the truth.
func (r *run) checkEnd() {
	r.note("the faults are over")
	r.landLateWrites()
	r.do(func() { r.nextWrite = "" })
	r.ask(state.SyncNow)
	since := time.Now().Add(noticeTime)
	r.await("the pipeline to catch up", 20*time.Minute, func() bool {
		r.keepRunning()
		return caughtUp(r.status(), since)
	})
	r.checkClaims()
	r.ended(r.signal())
	// A start sweeps away what landed late.
	r.must(r.sync())
	for _, name := range r.db.names() {
		r.mirrors(name)
	}
	r.checkHistories()
	if r.kind == sink.Stream {
		return
	}
	delete(r.destinations[ledger].rows, 1)
	_, cfg := r.newProcess()
	verdicts, err := engine.Verify(r.t.Context(), cfg, engine.VerifyOptions{Repair: true})
	r.must(err)
	for _, v := range verdicts {
		r.must(v.Err)
		if spoiled := v.Table == schema+"."+ledger; v.Repaired != spoiled || (v.Differences() == 1) != spoiled {
			r.t.Errorf("the verdict is %+v", v)
		}
	}
	r.mirrors(ledger)
}

// checkHistories requires a sink of events to have had every change since a table's first, in order, unless it was told of a gap.
// Only the first tables count, since another under the same name begins with a load.
func (r *run) checkHistories() {
	for _, name := range []string{ledger, "a", "b", "c"} {
		if r.kind != sink.Versioned && len(r.object(name).Gaps) == 0 && !r.purged && !r.resynced && len(r.destinations[name].history) > 0 {
			r.hasEveryChange(name, r.destinations[name].history[0].version.Value())
		}
	}
}
