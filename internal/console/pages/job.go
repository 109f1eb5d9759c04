package pages

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"github.com/rowtide/rowtide/internal/report"
	"github.com/rowtide/rowtide/internal/state"
)

const noSuchJob = "This pipeline has no such job. Old jobs are removed from its history."

type jobView struct {
	report.Job
	List objectList[report.JobObject]
	// CutOff is true if the job is on record as running, and no process runs it.
	CutOff bool
}

func (s site) viewJob(r *http.Request) (v jobView, err error) {
	p, err := s.find(r)
	if err != nil {
		return v, err
	}
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return v, missing(noSuchJob)
	}
	job, err := p.Store.Job(r.Context(), p.Name, id)
	if err != nil {
		return v, orMissing(err, noSuchJob)
	}
	v.Job, v.CutOff = report.NewJob(p.Name, job), job.Status == state.Running && !p.Store.Running(p.Name)
	slices.SortStableFunc(v.Objects, func(a, b report.JobObject) int { return cmp.Compare(statusRank(a.Status), statusRank(b.Status)) })
	v.List = listObjects(v.Objects, query{r.URL.Query()}, func(o report.JobObject) (string, state.Status) { return o.Name, o.Status })
	return v, nil
}

// OpenIDs lists the job if it can be canceled.
func (v jobView) OpenIDs() []int64 {
	if v.FinishedAt != nil {
		return nil
	}
	return []int64{v.ID}
}
