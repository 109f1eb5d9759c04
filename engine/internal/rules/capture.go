package rules

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source"
)

// captureState is how far this process is with making sure of the source and the sink.
type captureState struct {
	// observed comes first: max_retained_log must work even while the sink is down, and latency needs the clocks' difference.
	observed bool
	// tried is true after the first Prepare. Jobs open from then on, and one that finds the pipeline unprepared
	// prepares it or bears the failure.
	tried    bool
	prepared bool
	kept     bool // the log is not rowtide's to give up
	retryAt  time.Time
	// rejoining is true from a failover until the new log is found, and forked once it has proved to lack history.
	rejoining, forked bool
	// continuing is true from the end of a pause until the log has proved to be there.
	continuing bool
}

// Wanted is a table that the configuration chooses.
type Wanted struct {
	Name     string
	Settings string
	Quota    Quota
	Bytes    int64
	// SinkTypes is as in state.Object.
	SinkTypes map[string]string
	// Compatible is true if the Settings give the same destination as the object's saved ones, even if they differ.
	Compatible bool
	// Lacks lists columns that the configuration names, and that the table is not expected to have.
	Lacks []string
	// Gone is true if the source no longer has the table. The object is kept until that is on record, and after that
	// only if it is Named, or has a gap to show.
	Gone, Named bool
}

// NeedsStart reports whether there is no log to follow yet.
func (c *Core) NeedsStart() bool {
	return c.st.Checkpoint.IsZero() || c.st.Broken && c.st.Renew || c.st.Release == state.Released
}

func (c *Core) unobserved() bool { return !c.capture.observed && !c.NeedsStart() }

func (c *Core) mayPrepare() bool {
	if !c.capture.tried {
		return !c.capture.retryAt.After(c.now)
	}
	return slices.ContainsFunc(c.st.Jobs, running)
}

// Prepared makes the objects match the configuration and the source's tables. It is repeated when those change.
func (c *Core) Prepared(tables []Wanted, findings []string) {
	again := c.capture.prepared
	c.capture.tried, c.capture.prepared, c.st.Findings, c.quotas = true, true, findings, map[string]Quota{}
	first := state.Historical
	if c.st.Renew && c.st.Release == "" {
		first = state.TruncateAndLoad
	} else if again && !c.Continuous() {
		// The job that found the table loads it.
		first = ""
	}
	var objects []*state.Object
	wanted := map[string]bool{}
	for _, t := range tables {
		o := c.object(t.Name)
		if o == nil {
			o = &state.Object{Name: t.Name}
		}
		if t.Gone && !o.Attached() && !c.set.StopOnChange {
			c.dropped(o)
		}
		switch {
		case t.Gone && o.Gone() && !t.Named && len(o.Gaps) == 0:
			continue
		case t.Gone:
			t.Settings = o.Settings
		case o.Gone():
			c.returned(o)
		}
		noteLacking(o, t.Lacks)
		// The survey may have judged by a table that has been dropped since.
		unloaded := o.Phase == state.Joining && !o.Load.Pending()
		if unloaded || o.Settings != t.Settings && !t.Compatible {
			// The old settings must not outlive this start: they may expose a column that is now left out.
			o.Reconfigured = o.Attached() && c.keepsHistory(o)
			if o.Reconfigured {
				c.endPass()
			} else {
				c.detach(o, "its configuration changed")
			}
			if o.Load.Asked {
				o.Load.Doubt, o.Load.Reload, o.Load.Span = nil, false, nil
				c.restartLoad(o)
			} else {
				c.reload(o, first, "its configuration changed")
			}
			if again && o.Settings == "" {
				o.Load.Cause = "the table appeared in the source"
			}
		}
		if t.Quota.applies() {
			c.quotas[t.Name] = t.Quota
		}
		o.Settings, o.Bytes, wanted[t.Name] = t.Settings, t.Bytes, true
		if t.SinkTypes != nil && !maps.Equal(o.SinkTypes, t.SinkTypes) {
			o.SinkTypes = t.SinkTypes
		}
		objects = append(objects, o)
	}
	c.st.Left = slices.DeleteFunc(slices.Clone(c.st.Left), func(e state.Event) bool { return wanted[e.Text] })
	for _, o := range c.everyObject() {
		if !wanted[o.Name] && !o.Gone() && o.Table != nil {
			c.st.Left = append(c.st.Left, state.Event{At: c.now, Text: o.Name})
		}
		if !wanted[o.Name] {
			c.withdraw(o, state.Outcome{Status: state.Canceled, Reason: "no longer in the configuration"})
			c.detach(o, "")
			c.endChange(o)
		}
	}
	slices.SortFunc(objects, func(a, b *state.Object) int { return strings.Compare(a.Name, b.Name) })
	c.st.Objects, c.metered = objects, slices.Sorted(maps.Keys(c.quotas))
	if c.set.Next != nil && !again && c.anyLoad(func(l state.Load) bool { return historical(l) && l.Status != state.Deferred }) {
		c.st.NextRun = c.now
	}
}

func noteLacking(o *state.Object, columns []string) {
	if len(columns) == 0 {
		return
	}
	renames := map[string][]string{}
	for _, name := range columns {
		renames[name] = []string{}
	}
	maps.Copy(renames, o.Renames)
	o.Renames = renames
}

// Started follows Prepared if capture had to start, at an offset in a new epoch. The tables that are attached
// already are taken as they stand in the sink, with no load.
func (c *Core) Started(at lsn.Offset, attached []Attachment) {
	for _, o := range c.everyObject() {
		c.detach(o, "the log was started anew")
		if o.Load.Pending() {
			c.restartLoad(o)
		}
		o.Seen = 0
	}
	c.st.Checkpoint, c.st.LastEvent, c.st.Offset = at, at, at
	c.capture.observed, c.st.Renew, c.st.Release, c.st.Retained = false, false, "", 0
	c.st.Broken, c.capture.forked = false, false
	// Every destination has just been made, or is about to be.
	c.confirmedAt = c.SourceNow()
	c.restartLog()
	for _, a := range attached {
		o := c.object(a.Table.ID())
		c.attach(o, a)
		loadEnded(o)
		o.Offset = at
	}
}

// NoteSource saves the source's note of what it is setting up, with the name under which the pipeline owns its destinations.
func (c *Core) NoteSource(memo, owner string) { c.st.Memo, c.st.Owner = memo, owner }

// NoteSink saves the sink's own note.
func (c *Core) NoteSink(memo string) { c.st.SinkMemo = memo }

// FoundSinkAt saves the address at which every destination has been found.
func (c *Core) FoundSinkAt(label string) { c.st.Sink = label }

// restartLog forgets what belongs to the last epoch's log.
func (c *Core) restartLog() {
	c.log.ends, c.log.at, c.log.resumeAt, c.log.furthest, c.run.awaited = nil, lsn.Offset{}, time.Time{}, 0, 0
	c.st.SentEvent = lsn.Offset{}
	c.endPass()
}

// NotPrepared reports why Prepare failed.
func (c *Core) NotPrepared(err error) {
	switch {
	case errors.Is(err, change.ErrHistoryLost) && !c.NeedsStart():
		c.loseHistory(err)
	case errors.Is(err, change.ErrHistoryLost):
		c.fail(withResyncAdvice(err))
	case stopsPipeline(err), c.st.Checkpoint.IsZero() && !limited(err):
		// A server that has never answered is more likely mistyped than down.
		c.fail(err)
	case c.st.Checkpoint.IsZero():
		c.capture.retryAt = c.now.Add(longestLogBackoff)
		outcome := state.Outcome{Status: state.Deferred, Reason: err.Error()}
		if !c.set.Once {
			outcome.RetryAt = c.capture.retryAt
		}
		c.run.due = false
		c.recordEnded(state.Historical, outcome)
	default:
		c.capture.tried = true
		c.Settle()
		c.stall(err)
	}
}

// interrupt acts on an error that is not one table's, and that a task which serves the open jobs has met.
func (c *Core) interrupt(err error) {
	switch {
	case errors.Is(err, change.ErrHistoryLost):
		c.loseHistory(err)
	case stopsPipeline(err):
		c.fail(err)
	default:
		c.stall(err)
	}
}

// stall ends the work of the open jobs, which cannot go on for an outage or a rate limit.
func (c *Core) stall(err error) {
	if j := c.follower(); j != nil {
		c.stopLog(j, err)
	}
	for w := range c.loads() {
		if w.entry.Status != state.Deferred {
			c.setback(w, err)
		}
	}
}

// Observed reports a look at the log, taken between asked and now, or why there was none.
func (c *Core) Observed(t Task, s source.Status, asked time.Time, err error) {
	if c.NeedsStart() || c.st.Release != "" || t.Gen != int64(c.st.Checkpoint.Epoch) {
		return
	}
	c.capture.observed = true
	c.Checked(state.LogCheck, err, nil)
	if err != nil {
		return
	}
	// The source read its clock at some time in between, so the estimate moves only if this look refutes it.
	c.st.Skew = min(max(c.st.Skew, s.End.Time.Sub(c.now)), s.End.Time.Sub(asked))
	c.Reaching(s.End)
	c.limitRetention(s.Retained)
}

func (c *Core) loseHistory(err error) {
	if c.failedOver(err) {
		return
	}
	c.st.Broken = true
	switch {
	case c.st.Renew:
		c.capture.prepared = false
		for w := range c.loads() {
			c.restartLoad(w.Object)
		}
	case c.capture.continuing:
		// To end the process would take away the console, in which the user is about to choose a reload.
		c.pause()
		fallthrough
	case c.st.Paused:
		// A resync would leave it paused.
		c.st.LastError = err.Error() + "; run `rowtide resume`, which reloads every table"
	default:
		c.fail(withResyncAdvice(err))
	}
}

func withResyncAdvice(err error) error {
	return fmt.Errorf("%w; run `rowtide resync` and start again, which reloads every table", err)
}

// Without max_retained_log, this much log is worth a warning.
const notableLog = 10 << 30

func (c *Core) limitRetention(retained int64) {
	limit, kept := c.set.MaxRetainedLog, humanize.IBytes(uint64(retained))
	c.st.Retained, c.st.Alerts.Retained = retained, ""
	switch most := humanize.IBytes(uint64(limit)); {
	case limit == 0 && retained > notableLog:
		c.st.Alerts.Retained = fmt.Sprintf("the source keeps %s of log for this pipeline; set max_retained_log to protect its disk", kept)
	case limit == 0 || retained <= limit/2:
	case retained <= limit:
		c.st.Alerts.Retained = fmt.Sprintf("the source keeps %s of log for this pipeline; at max_retained_log (%s) it is given up, and every table is reloaded", kept, most)
	case c.capture.kept:
		c.st.Alerts.Retained = fmt.Sprintf("the source keeps %s of log, above max_retained_log (%s), in a slot that only its administrator may drop", kept, most)
	default:
		c.st.Release = state.Releasing
		c.st.LastError = fmt.Sprintf("the source kept %s of log, above max_retained_log (%s), so the log is given up", kept, most)
		c.abortAll(state.Outcome{Status: state.Failed, Reason: c.st.LastError})
	}
}

// Released reports the end of Release. Gone is false if the log is an administrator's, and still there.
func (c *Core) Released(gone bool, err error) {
	switch {
	case err != nil && (c.set.Once || stopsPipeline(err)):
		c.fail(err)
		return
	case err != nil:
		return
	case !gone:
		c.st.Release, c.st.LastError, c.capture.kept = "", "", true
		c.limitRetention(c.st.Retained)
		return
	}
	why := c.st.LastError
	c.st.Release, c.st.Retained, c.st.Renew = state.Released, 0, c.st.Renew || !c.set.ManualReload
	for _, o := range c.everyObject() {
		if o.Gone() {
			continue
		}
		c.outOfDate(o, abandoned, why)
		if o.Load.Pending() && o.Load.By != state.TruncateAndLoad {
			o.Load.By = state.Historical
		}
	}
	c.st.LastError = why
	c.capture.tried, c.capture.prepared, c.run.due = true, false, false
	c.recordEnded(state.Incremental, state.Outcome{Status: state.Failed, Reason: why})
}
