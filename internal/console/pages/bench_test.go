package pages

import (
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/state"
)

// BenchmarkPages has 1,000 objects, 100,000 jobs and a sample for each minute of a week.
// Each job of the first page holds every object.
func BenchmarkPages(b *testing.B) {
	const jobs = 100_000
	f := newFixture(b)
	counts := state.Counts{Ingested: 100, Loaded: 100, Bytes: 9000, Latency: state.Latency{Rows: 100, Min: 1e7, Max: 9e7, Sum: 5e9}}
	claim, st := f.start("shop", func(st *state.State) {
		st.Objects = tables(1000)
		var parts []*state.JobObject
		for _, o := range st.Objects {
			parts = append(parts, &state.JobObject{Name: o.Name, Outcome: o.Standing(), Counts: counts})
		}
		for id := int64(1); id <= jobs; id++ {
			st.Jobs = append(st.Jobs, finished(id, state.Incremental, state.Completed, parts[0]))
		}
		for _, j := range st.Jobs[jobs-jobsPerPage-1:] {
			j.Objects = parts
		}
	})
	objects := st.Objects
	st.Objects = nil // or each save would compare them all
	for st.UpdatedAt = now.Add(-7 * 24 * time.Hour); st.UpdatedAt.Before(now); st.UpdatedAt = st.UpdatedAt.Add(time.Minute) {
		st.Fresh = counts
		must(b, claim.Save(b.Context(), st))
	}
	st.Objects = objects
	must(b, claim.Save(b.Context(), st))

	for _, page := range [][2]string{
		{"pipelines", "/"},
		{"pipeline", "/pipelines/shop"},
		{"old jobs", "/pipelines/shop?before=500"},
		{"no job matches", "/pipelines/shop?type=historical&status=completed"},
		{"a week", "/pipelines/shop?range=7d&before=500"},
		{"job", "/pipelines/shop/jobs/100000"},
	} {
		b.Run(page[0], func(b *testing.B) {
			f, size := fixture{b, f.store, f.mux}, 0
			for b.Loop() {
				size = len(f.get(page[1]))
			}
			b.ReportMetric(float64(size), "B/page")
		})
	}
}
