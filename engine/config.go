package engine

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/source"
)

// Config describes one pipeline. Name, State, Source and Sink are required, and the caller closes the last two.
type Config struct {
	Name string
	// State is the folder that holds the state, or the postgres:// URL of a database in which processes share it.
	State  string
	Source source.Source
	Sink   sink.Sink
	// SourceLabel and SinkLabel are saved and shown, so they must hold no password.
	SourceLabel, SinkLabel string
	// SinkKind, if set, tells the kind of sink from a label. Only a resync of everything may change a pipeline's.
	SinkKind func(label string) string

	// Tables chooses the objects. With none that includes, every table is included.
	Tables []Tables
	// StartAt is empty to load existing rows, "now" to take only changes, or a position in the server's notation.
	// It counts only while the state is empty.
	StartAt string

	// Schedule is nil for a continuous pipeline.
	Schedule Schedule
	Quota    Quota
	// RowsPerSecond slows all reading, unless it is 0.
	RowsPerSecond int
	// Retries is how often a resync retries a rate-limited object, RetryInterval apart.
	Retries       int
	RetryInterval time.Duration
	// ManualReload makes a table that needs a reload wait for a resync.
	ManualReload bool
	// StopOnSchemaChange makes a table whose columns, key or name change wait for a resync.
	StopOnSchemaChange bool
	// VerifySchedule, unless nil, says when every table is verified, and VerifyRepair whether it is then repaired.
	VerifySchedule Schedule
	VerifyRepair   bool
	// MaxRetainedLog is how many bytes of log the source may keep before the pipeline gives it up, unless it is 0.
	MaxRetainedLog int64

	// FlushInterval is how long log rows gather before they are written. The default is the sink's.
	FlushInterval time.Duration
	// Memory is the bytes that the pipeline sizes its buffers for. The default is DefaultMemory.
	Memory int64
	// History is how many jobs are kept. The default is 10,000.
	History int
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// DefaultMemory is what a process with one pipeline stays under.
const DefaultMemory = 256 << 20

// scaled fits the size of a buffer, as it is by default, to the pipeline's memory.
func (c Config) scaled(size int64) int64 {
	const most = 4 // larger batches gain nothing
	return size * min(cmp.Or(c.Memory, DefaultMemory), most*DefaultMemory) / DefaultMemory
}

// Schedule says when runs fall due.
type Schedule interface {
	// Next returns the time of the run that follows one at t.
	Next(t time.Time) time.Time
	String() string
}

// Quota limits what is read in each period. A limit of 0 is none.
type Quota struct {
	Rows, Bytes int64
	Per         time.Duration
}

// Tables includes or excludes the tables that match Pattern, and sets their options.
//
// Order does not decide what is included: a name beats a pattern, and between equals an exclusion wins. Where several
// entries set an option the last one wins, but ExcludeColumns and Types add up.
type Tables struct {
	// Pattern is "schema.table", or a table of the default schema. In it * stands for any text and ? for one character.
	Pattern string
	Exclude bool

	Rename string
	// Mode is "merge", "append", or empty for the default of merge.
	Mode string
	// Columns, unless empty, lists the only columns to replicate.
	Columns        []string
	ExcludeColumns []string
	// Sweep defaults to true, except for partitioned tables.
	Sweep       *bool
	Types       map[string]string
	OrderBy     []string
	PartitionBy string
	Quota       Quota
}
