//go:build linux

package integration

import (
	"golang.org/x/sys/unix"
)

// faultKind is one way to go wrong.
type faultKind struct {
	name string
	// target is what it strikes, which takes one fault at a time.
	target string
	// weight is its share of a soak. That of a server's kill is low, since the restart takes seconds.
	weight int
	// A fault that waits until it has hit a write must begin before any other, which could hold that write up.
	waits bool
	// begin inflicts the fault, and returns what ends it.
	begin func() (end func())
}

func (r *faultRun) kinds() []faultKind {
	kinds := []faultKind{
		{"kill -9 of rowtide", "rowtide", 12, false, func() func() { r.supervisor.crash(); return func() {} }},
		{"full disk under the state", "rowtide", 5, true, r.fillDisk},
		{"lost reply to a write", "sink", 5, true, r.loseReply},
	}
	if r.to.ch != nil {
		kinds = append(kinds, faultKind{"too many parts", "sink", 4, true, r.crowdParts})
	}
	return append(append(kinds, r.kindsAt("source", r.from.faultEnd)...), r.kindsAt("sink", r.to.faultEnd)...)
}

func (r *faultRun) kindsAt(target string, e faultEnd) []faultKind {
	onLink := func(begin func()) func() func() {
		return func() func() {
			begin()
			return func() { e.link.Heal(r.t) }
		}
	}
	return []faultKind{
		{"kill -9 of the " + target, target, 1, false, func() func() {
			e.kill(r.t)
			return func() { e.start(r.t) }
		}},
		{"cut connections to the " + target, target, 5, false, onLink(e.link.Cut)},
		{"stalled connections to the " + target, target, 4, false, onLink(e.link.Stall)},
		{"half-open connections to the " + target, target, 5, false, onLink(func() { e.link.HalfOpen(r.IntN(2) == 0) })},
	}
}

// fillDisk leaves room for less than two pages, so that a save fails at once or part of the way.
func (r *faultRun) fillDisk() (end func()) {
	before := r.supervisor.exitCount()
	r.supervisor.limitFiles(r.Uint64N(8192))
	r.await("rowtide to stop at a state that it cannot save", func() bool { return r.supervisor.exitCount() > before })
	return func() { r.supervisor.limitFiles(unix.RLIM_INFINITY) }
}

func (r *faultRun) loseReply() (end func()) {
	lost := r.to.loseReply()
	r.await("a write to lose its reply", func() bool {
		select {
		case <-lost:
			return true
		default:
			return false
		}
	})
	return func() { r.to.link.Heal(r.t) }
}

func (r *faultRun) crowdParts() (end func()) {
	refusals := func() string {
		return r.to.ch.Query(r.t, "SELECT sum(value) FROM system.errors WHERE name = 'TOO_MANY_PARTS'")[0][0]
	}
	// Every transaction writes to the ledger, so the refusal comes with the next flush.
	before := refusals()
	r.to.ch.Exec(r.t, "ALTER TABLE ledger MODIFY SETTING parts_to_throw_insert = 1")
	r.await("an insert to be refused", func() bool { return refusals() != before })
	return func() { r.to.ch.Exec(r.t, "ALTER TABLE ledger RESET SETTING parts_to_throw_insert") }
}

// outwait leaves connections half-open until rowtide has given them up by its own time-outs, which takes minutes.
// It spares the source, where a dead connection is found by TCP keep-alives, which a proxy answers.
func (r *faultRun) outwait() {
	const name = "half-open connections to the sink, never closed"
	r.log.note(name)
	r.to.link.HalfOpen(false)
	r.catchUp()
	r.to.link.Heal(r.t)
	r.tally.add("faults", name, 1)
}
