package state

import "time"

// SampleStep is the time that one saved Sample covers.
const SampleStep = 10 * time.Second

// Sample is what became durable in the step that began At.
type Sample struct {
	At          time.Time
	Rows, Bytes int64
	Latency     Latency
}

// Totals sums up every job of a pipeline, also those that the history no longer holds.
type Totals struct {
	Objects map[string]Counts            `json:"objects"`
	Jobs    map[JobType]map[Status]int64 `json:"jobs"`
}

// Add takes in a job's rows, and its outcome if it has one.
func (t *Totals) Add(j *Job) {
	if t.Objects == nil {
		t.Objects, t.Jobs = map[string]Counts{}, map[JobType]map[Status]int64{}
	}
	for _, o := range j.Objects {
		counts := t.Objects[o.Name]
		counts.Add(o.Counts)
		t.Objects[o.Name] = counts
	}
	if j.Open() {
		return
	}
	if t.Jobs[j.Type] == nil {
		t.Jobs[j.Type] = map[Status]int64{}
	}
	t.Jobs[j.Type][j.Status]++
}

// LatencyBounds are the upper bounds of a Histogram's buckets. Stored counts depend on them, so they never change.
var LatencyBounds = [...]time.Duration{
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 5 * time.Second, 15 * time.Second,
	time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, 6 * time.Hour,
}

// Histogram counts log rows by their latency.
type Histogram struct {
	// Rows[i] counts those up to LatencyBounds[i] that no earlier bucket holds. The last is for those above every bound.
	Rows [len(LatencyBounds) + 1]int64 `json:"rows"`
	// Sum is in nanoseconds.
	Sum float64 `json:"sum"`
}

// Observe counts rows of one latency.
func (h *Histogram) Observe(latency time.Duration, rows int64) {
	i := 0
	for i < len(LatencyBounds) && latency > LatencyBounds[i] {
		i++
	}
	h.Rows[i] += rows
	h.Sum += float64(latency) * float64(rows)
}

// Add takes in more rows.
func (h *Histogram) Add(more Histogram) {
	for i, n := range more.Rows {
		h.Rows[i] += n
	}
	h.Sum += more.Sum
}
