package rules

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/lsn"
)

const (
	windowLength = time.Minute
	// A window in which an object fails closes after this long, doubled for each strike, and the log is read again.
	strikePatience    = 10 * time.Second
	strikesToDetach   = 3
	longestLogBackoff = 30 * time.Second
)

type logState struct {
	gen int64
	// pass is the ticket of the last pass that began.
	pass Task
	// held is true once an object has failed in this pass. The others carry on, but the checkpoint must not.
	held     bool
	closeAt  time.Time // of the window
	resumeAt time.Time // after a window that ended badly
	setbacks int
	pace     string
	// ends holds ends of the log that the checkpoint has yet to reach, oldest first, and reached the time of the last
	// one that it did.
	ends    []lsn.Offset
	reached time.Time
}

// Flush is a stretch of the log that was put to the sink.
type Flush struct {
	// Checkpoint is the last boundary in it, and LastEvent the last one that ended a change to an object, if any.
	Checkpoint, LastEvent lsn.Offset
	Objects               []Flushed
	// Pace says what kept the log from being read faster.
	Pace string
}

// Flushed is one object's part in a Flush.
type Flushed struct {
	Table *change.Table
	state.Counts
	// Line is the version of a TRUNCATE that was swept.
	Line lsn.Version
	// Err is why rows were not loaded. They lie in transactions that end by the first boundary above ErrAt.
	Err   error
	ErrAt uint64
}

// follower returns the job that reads the log, or nil.
func (c *Core) follower() *state.Job {
	if i := slices.IndexFunc(c.Jobs, func(j *state.Job) bool { return j.Follows }); i >= 0 {
		return c.Jobs[i]
	}
	return nil
}

// Reading reports whether a job is reading the log.
func (c *Core) Reading() bool { return c.capture.prepared && c.follower() != nil }

func (c *Core) redeemLog(t Task) *state.Job {
	if t.Gen != c.log.gen {
		return nil
	}
	return c.follower()
}

func (c *Core) openFollower() *state.Job {
	j := c.open(state.Incremental)
	j.Follows, c.log.closeAt = true, c.now.Add(windowLength)
	for _, o := range c.Objects {
		if o.Fault != "" {
			entry(j, o.Name).Outcome = o.Standing()
		} else if o.Attached {
			entry(j, o.Name)
		}
	}
	// A pass that outlives its window stops by itself, once the transaction that used the quota up is through.
	if err := c.LogLimit(); err != nil && c.log.pass != (Task{Kind: Follow, Gen: c.log.gen}) {
		c.stopLog(j, err)
	}
	return j
}

// stepLog closes a window whose time is up.
func (c *Core) stepLog(j *state.Job) bool {
	if !c.Continuous() || c.log.closeAt.After(c.now) {
		return false
	}
	if c.endLog(j); c.log.held {
		c.log.held = false
		c.log.gen++
	}
	return true
}

// endLog ends a job's part in reading the log. The objects to which nothing happened have completed.
func (c *Core) endLog(j *state.Job) {
	j.Follows = false
	for _, e := range j.Objects {
		if e.Status == state.Running {
			e.Outcome = state.Outcome{Status: state.Completed}
		}
	}
}

// BeginPass starts a pass over the log from the checkpoint, and reports whether the ticket is still good.
func (c *Core) BeginPass(t Task) bool {
	if c.redeemLog(t) == nil {
		return false
	}
	c.log.pass, c.log.held = t, false
	for _, o := range c.Objects {
		o.Load.Pristine = false
	}
	return true
}

// Flushed records a flush, and moves the checkpoint unless an object's rows are missing below it. A stretch that
// was cut short by an outage has no checkpoint.
func (c *Core) Flushed(t Task, f Flush) {
	j := c.redeemLog(t)
	if j == nil {
		return
	}
	for _, part := range f.Objects {
		o, e := c.Find(part.Table.ID()), entry(c.record(j), part.Table.ID())
		e.Add(part.Counts)
		c.Fresh.Add(part.Counts)
		o.Adjusted += part.Adjusted
		raiseLine(o, part.Line)
		switch {
		case errors.Is(part.Err, change.ErrTableChanged):
			c.reshape(o, changing{why: part.Err, inLog: true})
		case errors.Is(part.Err, change.ErrStale):
			c.detach(o)
			c.spoil(o, part.Err.Error())
		case part.Err != nil:
			c.strike(o, e, part)
		}
	}
	// The rows that did not fit their table are read again in its new shape.
	if c.log.pace = f.Pace; f.Checkpoint.IsZero() || c.resting() {
		return
	}
	if !c.log.held {
		c.advance(f)
	}
	for _, o := range c.Objects {
		if o.StruckAt != 0 && c.Checkpoint.Value > o.StruckAt {
			o.Strikes, o.StruckAt = 0, 0
			if e := entry(j, o.Name); e.Struck {
				e.Struck, e.Outcome = false, state.Outcome{Status: state.Running}
			}
		}
		if o.StruckAt == 0 {
			o.Log = state.Outcome{}
		}
	}
}

func (c *Core) advance(f Flush) {
	if f.Checkpoint.Compare(c.Checkpoint.Position) > 0 {
		c.Checkpoint, c.log.setbacks, c.Broken = f.Checkpoint, 0, false
	}
	if f.LastEvent.Compare(c.LastEvent.Position) > 0 {
		c.LastEvent = f.LastEvent
		c.log.reached = later(c.log.reached, f.LastEvent.Time)
	}
	c.advanceCompleteness()
}

func (c *Core) strike(o *state.Object, e *state.JobObject, part Flushed) {
	o.Log, o.StruckAt = state.Outcome{Status: state.Failed, Reason: part.Err.Error()}, part.ErrAt
	e.Outcome, e.Struck = o.Log, true
	c.log.held, c.LastError = true, blame(o, o.Log.Reason)
	if soon := c.now.Add(strikePatience << o.Strikes); soon.Before(c.log.closeAt) {
		c.log.closeAt = soon
	}
}

// countStrikes detaches the objects that have held the checkpoint for too many jobs.
func (c *Core) countStrikes(j *state.Job) {
	for _, e := range j.Objects {
		o := c.Find(e.Name)
		if !e.Struck || o == nil || o.StruckAt == 0 {
			continue
		}
		if o.Strikes++; o.Strikes >= strikesToDetach {
			e.Reason = fmt.Sprintf("detached from the log after failing in %d jobs: %s", o.Strikes, o.Log.Reason)
			c.detach(o)
			c.mend(o, e.Reason)
		}
	}
}

// LogEnded reports that the log was read up to the job's goal, or why it was not.
func (c *Core) LogEnded(t Task, err error) {
	// A job takes up the changes that it has found before it ends.
	if j := c.redeemLog(t); j != nil && (err != nil || !c.resting()) {
		c.stopLog(j, err)
	}
}

func (c *Core) stopLog(j *state.Job, err error) {
	c.log.gen++
	switch {
	case err == nil:
	case errors.Is(err, change.ErrHistoryLost):
		c.loseHistory(err)
		return
	case stopsPipeline(err):
		c.fail(err)
		return
	default:
		c.putOffLog(j, err)
	}
	if c.endLog(j); !c.Continuous() && (err == nil || limited(err)) {
		c.enlist(j, func(l state.Load) bool { return l.By == "" || l.By == state.Incremental })
	}
}

// putOffLog marks the objects that a rate limit or an outage keeps from the log. Neither is a strike.
func (c *Core) putOffLog(j *state.Job, err error) {
	outcome := state.Outcome{Status: state.Deferred, Reason: err.Error(), RetryAt: c.retryAt(err, &c.log.setbacks, longestLogBackoff)}
	if !limited(err) {
		outcome.Status = state.Failed
	}
	c.log.resumeAt = outcome.RetryAt
	spent, _ := errors.AsType[*quotaSpent](err)
	for _, e := range c.record(j).Objects {
		if o := c.Find(e.Name); e.Status == state.Running && o != nil && (spent == nil || spent.object == "" || spent.object == e.Name) {
			e.Outcome, o.Log = outcome, outcome
		}
	}
}

// Reaching notes an end of the log: once the checkpoint is there, all that was committed before its time is loaded.
func (c *Core) Reaching(end lsn.Offset) {
	const most = 64
	if len(c.log.ends) == most {
		c.log.ends = slices.Delete(c.log.ends, most/2, most/2+1)
	}
	c.log.ends = append(c.log.ends, end)
	c.advanceCompleteness()
}

func (c *Core) advanceCompleteness() {
	c.log.ends = slices.DeleteFunc(c.log.ends, func(end lsn.Offset) bool {
		if end.Value > c.Checkpoint.Value {
			return false
		}
		c.log.reached, c.Replaying = later(c.log.reached, end.Time), false
		if c.Alerts.Quota != "" && c.LogLimit() == nil {
			c.Alerts.Quota = ""
		}
		return true
	})
	if len(c.Objects) > 0 && !slices.ContainsFunc(c.Objects, func(o *state.Object) bool { return !o.Whole && !o.Gone }) && len(c.changes) == 0 {
		c.CompleteThrough = later(c.CompleteThrough, c.log.reached)
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
