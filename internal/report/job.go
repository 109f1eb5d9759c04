package report

import (
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rowtide/rowtide/internal/state"
)

// Job is one job with its objects.
type Job struct {
	ID       int64         `json:"id"`
	Pipeline string        `json:"pipeline"`
	Type     state.JobType `json:"type"`
	Outcome
	StartedAt  *time.Time `json:"started_at"`
	FinishedAt *time.Time `json:"finished_at"`
	Counts
	Offset  *Offset     `json:"offset"`
	Objects []JobObject `json:"objects"`
}

// JobObject is one object's part in a job.
type JobObject struct {
	Name string `json:"name"`
	Outcome
	Counts
	Offset   *Offset   `json:"offset"`
	Progress *Progress `json:"progress"`
	// Notes holds changes to the table, and why it was reloaded.
	Notes []string `json:"notes"`
}

// Counts measures the rows of a job, or of one of its objects.
type Counts struct {
	RowsIngested   int64    `json:"rows_ingested"`
	RowsLoaded     int64    `json:"rows_loaded"`
	Bytes          int64    `json:"bytes"`
	ValuesAdjusted int64    `json:"values_adjusted"`
	Latency        *Latency `json:"latency"`
}

// Latency is the time from a row's commit until it was durable in the sink.
type Latency struct {
	Min  float64 `json:"min_ms"`
	Mean float64 `json:"mean_ms"`
	Max  float64 `json:"max_ms"`
}

// NewJob reports on a job.
func NewJob(pipeline string, j *state.Job) Job {
	doc := Job{
		ID: j.ID, Pipeline: pipeline, Type: j.Type, Outcome: newOutcome(j.Outcome),
		StartedAt: moment(j.StartedAt), FinishedAt: moment(j.FinishedAt),
		Counts: newCounts(j.Total()), Offset: NewOffset(j.Offset), Objects: []JobObject{},
	}
	for _, o := range j.Objects {
		doc.Objects = append(doc.Objects, JobObject{
			o.Name, newOutcome(o.Outcome), newCounts(o.Counts), NewOffset(j.OffsetOf(o)), newProgress(o.Progress), append([]string{}, o.Notes...),
		})
	}
	return doc
}

func newCounts(c state.Counts) Counts {
	doc := Counts{RowsIngested: c.Ingested, RowsLoaded: c.Loaded, Bytes: c.Bytes, ValuesAdjusted: c.Adjusted}
	if l := c.Latency; l.Rows > 0 {
		doc.Latency = &Latency{milliseconds(l.Min), milliseconds(l.Mean()), milliseconds(l.Max)}
	}
	return doc
}

func (l *Latency) String() string {
	if l == nil {
		return none
	}
	return span(l.Min) + " / " + span(l.Mean) + " / " + span(l.Max)
}

func (j Job) took() string {
	if j.StartedAt == nil || j.FinishedAt == nil {
		return none
	}
	return Span(j.FinishedAt.Sub(*j.StartedAt))
}

// changes gives the first of the objects' notes.
func (j Job) changes() string {
	var notes []string
	for _, o := range j.Objects {
		for _, note := range o.Notes {
			notes = append(notes, o.Name+": "+note)
		}
	}
	if len(notes) > 1 {
		return notes[0] + ", and " + strconv.Itoa(len(notes)-1) + " more"
	}
	return join(notes...)
}

func adjusted(n int64) string {
	if n == 0 {
		return ""
	}
	return Count(n, "value") + " adjusted"
}

// Text gives the job, and a line for each of its objects.
func (j Job) Text() string {
	var b strings.Builder
	finished := none
	if j.FinishedAt != nil {
		finished = stamp(j.FinishedAt) + ", after " + j.took()
	}
	latency := none
	if j.Latency != nil {
		latency = j.Latency.String() + " (min / mean / max)"
	}
	fields(&b,
		[2]string{"Job", strconv.FormatInt(j.ID, 10) + " of " + j.Pipeline},
		[2]string{"Type", string(j.Type)},
		[2]string{"Status", string(j.Status)},
		[2]string{"Reason", j.note()},
		[2]string{"Started", stamp(j.StartedAt)},
		[2]string{"Finished", finished},
		[2]string{"Rows", join(humanize.Comma(j.RowsIngested)+" ingested, "+humanize.Comma(j.RowsLoaded)+" loaded", adjusted(j.ValuesAdjusted))},
		[2]string{"Offset", j.Offset.String()},
		[2]string{"Latency", latency},
	)
	var rows [][]string
	for _, o := range j.Objects {
		rows = append(rows, []string{
			o.Name, string(o.Status), humanize.Comma(o.RowsIngested), humanize.Comma(o.RowsLoaded), o.Offset.String(),
			o.Latency.String(), o.Progress.String(), join(o.note(), join(o.Notes...), adjusted(o.ValuesAdjusted)),
		})
	}
	if len(rows) > 0 {
		b.WriteString("\n")
		table(&b, []string{"OBJECT", "STATUS", ">INGESTED", ">LOADED", "OFFSET", "LATENCY MIN / MEAN / MAX", "PROGRESS", "NOTE"}, rows)
	}
	return b.String()
}

// Jobs is a list of jobs, newest first.
type Jobs []Job

// NewJobs reports on jobs.
func NewJobs(pipeline string, jobs []*state.Job) Jobs {
	docs := Jobs{}
	for _, j := range jobs {
		docs = append(docs, NewJob(pipeline, j))
	}
	return docs
}

// Text gives a line for each job.
func (jobs Jobs) Text() string {
	if len(jobs) == 0 {
		return "No jobs yet.\n"
	}
	var rows [][]string
	for _, j := range jobs {
		latency := none
		if j.Latency != nil {
			latency = span(j.Latency.Max)
		}
		rows = append(rows, []string{
			strconv.FormatInt(j.ID, 10), string(j.Type), string(j.Status), stamp(j.StartedAt), j.took(),
			humanize.Comma(j.RowsLoaded), j.Offset.String(), latency, join(j.note(), j.changes()),
		})
	}
	var b strings.Builder
	table(&b, []string{">ID", "TYPE", "STATUS", "STARTED", ">TOOK", ">LOADED", "OFFSET", ">MAX LATENCY", "NOTE"}, rows)
	return b.String()
}
