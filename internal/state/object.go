package state

import (
	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/source"
)

// Object is one source table.
type Object struct {
	Name string `json:"name"`
	// Settings is the part of the configuration that shapes the destination. A change to it calls for a reload.
	Settings string `json:"settings"`
	// Table and Options are as of the last attachment. Table is nil before the first.
	Table   *change.Table `json:"table,omitempty"`
	Options sink.Options  `json:"options,omitzero"`
	// Bytes is the source's estimate of the table's size at the last start.
	Bytes int64 `json:"bytes,omitempty"`

	// Attached is true while every change from position value From on is taken from the log.
	Attached bool   `json:"attached,omitempty"`
	From     uint64 `json:"from,omitempty"`
	// Whole is true if the destination holds everything up to the checkpoint.
	Whole  bool       `json:"whole,omitempty"`
	Offset lsn.Offset `json:"offset,omitzero"`
	// Loads counts the floors so far.
	Loads uint32 `json:"loads,omitempty"`
	// Line is the sweep line: no row below it belongs in the destination.
	Line lsn.Version `json:"line,omitzero"`

	Load Load `json:"load,omitzero"`
	// Log is how the object's last turn at the log ended, unless it ended well.
	Log Outcome `json:"log,omitzero"`
	// Strikes counts the jobs in a row that failed on this object's log rows.
	Strikes int `json:"strikes,omitempty"`
	// StruckAt is a position value that the checkpoint passes only once the rows that failed are loaded, or 0.
	StruckAt uint64 `json:"struck_at,omitempty"`
	// Fault is why the object needs a reload that nobody asked for. With no load pending, it waits for a resync.
	Fault string `json:"fault,omitempty"`
	// Gap warns that a destination which is never swept has missed changes.
	Gap string `json:"gap,omitempty"`

	// Adjusted counts the values ever stored by a rule and not exactly.
	Adjusted int64 `json:"adjusted,omitempty"`
	Use      Use   `json:"use,omitzero"`
}

// Standing sums the object up. Completed means that it is loaded and nothing is wrong.
func (o *Object) Standing() Outcome {
	switch {
	case o.Log.Status == Failed:
		return o.Log
	case o.Fault != "" && o.Load.Status != Failed:
		return Outcome{Status: Failed, Reason: o.Fault, RetryAt: o.Load.RetryAt}
	case o.Load.Pending():
		return o.Load.Outcome
	case o.Log.Status != "":
		return o.Log
	}
	return Outcome{Status: Completed}
}

// Load is an unfinished load, or zero.
type Load struct {
	Stage Stage `json:"stage"`
	// By is the type of job that must take the load up. Empty means the next historical or incremental job.
	By JobType `json:"by,omitempty"`
	// Asked is true if the user caused the load, which may then adopt a new shape.
	Asked bool `json:"asked,omitempty"`
	// Pristine is true until the log is first read with the object attached, if this is its first load.
	Pristine bool `json:"pristine,omitempty"`
	Outcome
	// Setbacks counts the failures and refusals since the load last moved, and Retries its hourly retries.
	Setbacks int `json:"setbacks,omitempty"`
	Retries  int `json:"retries,omitempty"`

	Floor lsn.Offset `json:"floor,omitzero"`
	// Ranges holds the keys that are left to read.
	Ranges   []source.Range `json:"ranges,omitempty"`
	Progress Progress       `json:"progress,omitzero"`
}

// Pending reports whether there is a load to do.
func (l Load) Pending() bool { return l.Stage != "" }

// Stage is what a load does next.
type Stage string

// The stages, in order. Reading ends with the sweep.
const (
	Attaching Stage = "attach"
	Fencing   Stage = "fence"
	Splitting Stage = "split"
	Reading   Stage = "read"
)

// Progress is how far a load has read, without the keys themselves.
type Progress struct {
	Rows int64 `json:"rows"`
	// Estimate is the source's guess at all the rows.
	Estimate   int64 `json:"estimate"`
	Ranges     int   `json:"ranges"`
	RangesDone int   `json:"ranges_done"`
}
