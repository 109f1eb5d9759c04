package control

import (
	"context"
	"errors"
	"strconv"

	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/report"
	"github.com/rowtide/rowtide/internal/store"
)

// Job returns the job whose id was typed.
func (p Pipeline) Job(ctx context.Context, typed string) (report.Job, error) {
	id, err := strconv.ParseInt(typed, 10, 64)
	if err != nil || id < 1 {
		return report.Job{}, Mistakef("%q is not a job id: give a number from the first column of `rowtide jobs`", config.Redact(typed))
	}
	job, err := p.Store.Job(ctx, p.Name, id)
	if errors.Is(err, store.ErrNotFound) {
		return report.Job{}, Mistake{missingf("pipeline %q has no job %d; `rowtide jobs` lists those that are kept", p.Name, id)}
	} else if err != nil {
		return report.Job{}, err
	}
	return report.NewJob(p.Name, job), nil
}
