package store

import (
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/state"
)

func TestSamplesSumWhatEachSaveLoaded(t *testing.T) {
	onBoth(t, func(t *testing.T, place string) {
		s := create(t, place)
		c, st := claim(t, s, "shop", 10)
		late := func(rows int64, least, most time.Duration) state.Latency {
			return state.Latency{Rows: rows, Min: least, Max: most, Sum: float64(least + most)}
		}
		for _, save := range []struct {
			after time.Duration
			fresh state.Counts
		}{
			{0, state.Counts{Loaded: 100, Bytes: 1000}},
			{time.Second, state.Counts{Loaded: 2, Bytes: 20, Latency: late(2, 5, 9)}},
			{2 * time.Second, state.Counts{Loaded: 2, Bytes: 20, Latency: late(2, 3, 7)}},
			{3 * time.Second, state.Counts{Loaded: 100, Bytes: 1000}},
			{10 * time.Second, state.Counts{}},
			{20 * time.Second, state.Counts{Loaded: 1, Bytes: 10}},
		} {
			st.UpdatedAt, st.Fresh = noon.Add(save.after), save.fresh
			must(t, c.Save(t.Context(), st))
		}
		must(t, c.Save(t.Context(), st))
		samples := func(after, step time.Duration) []state.Sample {
			got, err := s.Samples(t.Context(), "shop", noon.Add(after), step)
			must(t, err)
			return got
		}
		start, latency := noon.Truncate(time.Minute), state.Latency{Rows: 4, Min: 3, Max: 9, Sum: 24}
		last := state.Sample{At: start.Add(20 * time.Second), Rows: 1, Bytes: 10}
		same(t, []state.Sample{{At: start, Rows: 204, Bytes: 2040, Latency: latency}, last}, samples(0, state.SampleStep))
		same(t, []state.Sample{last}, samples(15*time.Second, state.SampleStep))
		same(t, []state.Sample{{At: start, Rows: 205, Bytes: 2050, Latency: latency}}, samples(15*time.Second, time.Minute))

		st.UpdatedAt, st.LastJob = noon.Add(samplesKept+10*time.Second), 1
		must(t, c.Save(t.Context(), st))
		same(t, []state.Sample{last}, samples(0, state.SampleStep))
	})
}

func TestTotalsCountEachJobOnceAndOutliveTheHistory(t *testing.T) {
	onBoth(t, func(t *testing.T, place string) {
		s := create(t, place)
		c, st := claim(t, s, "shop", 1)
		st.Objects = []*state.Object{{Name: "a"}}
		check := func(loaded, completed int64) {
			t.Helper()
			must(t, c.Save(t.Context(), st))
			totals, err := s.Totals(t.Context(), "shop")
			must(t, err)
			same(t, []int64{loaded, completed}, []int64{totals.Objects["a"].Loaded, totals.Jobs[state.Incremental][state.Completed]})
		}
		check(0, 0)
		for id := int64(1); id <= 3; id++ {
			j := job(id, state.Running, 0)
			j.Objects = []*state.JobObject{{Name: "a", Counts: state.Counts{Loaded: 10}}}
			st.Jobs, st.LastJob = []*state.Job{j}, id
			check(10*id, id-1)
			j.Status = state.Completed
			check(10*id, id)
			check(10*id, id)
		}
	})
}

func TestFindJobsFiltersAndPagesBothWays(t *testing.T) {
	onBoth(t, func(t *testing.T, place string) {
		s := create(t, place)
		c, st := claim(t, s, "shop", 100)
		for id := int64(1); id <= 9; id++ {
			j := job(id, state.Completed, 0)
			if id%2 == 0 {
				j.Status = state.Failed
			}
			if id%3 == 0 {
				j.Type = state.Historical
			}
			st.Jobs = append(st.Jobs, j)
		}
		must(t, c.Save(t.Context(), st))
		for q, want := range map[JobQuery][]int64{
			{Limit: 2}:                       {9, 8},
			{Limit: 2, Before: 8}:            {7, 6},
			{Limit: 2, After: 5}:             {7, 6},
			{Limit: 9, Status: state.Failed}: {8, 6, 4, 2},
			{Limit: 9, Status: state.Completed, Type: state.Historical}: {9, 3},
		} {
			jobs, err := s.FindJobs(t.Context(), "shop", q)
			must(t, err)
			var ids []int64
			for _, j := range jobs {
				ids = append(ids, j.ID)
			}
			same(t, want, ids)
		}
	})
}
