package console

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/control"
	"github.com/rowtide/rowtide/internal/report"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/internal/store"
)

const (
	defaultJobs = 50
	maxJobs     = 500
	// A job may have thousands of objects, and the memory is the engine's too. So jobs are read a few at a time, and
	// a page ends early once it holds pageObjects.
	jobsAtOnce  = 5
	pageObjects = 5000
)

var (
	jobTypes    = []state.JobType{state.Historical, state.Incremental, state.TruncateAndLoad}
	jobStatuses = []state.Status{
		state.Running, state.Waiting, state.Completed, state.CompletedWithFailures, state.Deferred, state.Failed, state.Skipped, state.Canceled,
	}
)

func listJobs(c *call) (any, error) {
	q, err := jobQuery(c.query)
	if err != nil {
		return nil, err
	}
	page, limit, objects := report.Jobs{}, q.Limit, 0
	for q.Limit = jobsAtOnce; ; {
		jobs, err := c.pipeline.Store.FindJobs(c.Context(), c.pipeline.Name, q)
		if err != nil {
			return nil, err
		}
		for _, j := range jobs {
			if len(page) == limit || objects >= pageObjects {
				next := c.URL.Query()
				next.Set("before", strconv.FormatInt(q.Before, 10))
				c.header.Set("Link", fmt.Sprintf(`<%s?%s>; rel="next"`, c.URL.EscapedPath(), next.Encode()))
				return page, nil
			}
			page, objects, q.Before = append(page, report.NewJob(c.pipeline.Name, j)), objects+len(j.Objects), j.ID
		}
		if len(jobs) < jobsAtOnce {
			return page, nil
		}
	}
}

func jobQuery(query map[string]string) (q store.JobQuery, err error) {
	limit, err := number(query, "limit", defaultJobs, maxJobs)
	if q.Limit = int(limit); err != nil {
		return q, err
	}
	if q.Before, err = number(query, "before", 0, math.MaxInt64); err != nil {
		return q, err
	}
	if q.Type, err = oneOf(query, "type", jobTypes); err != nil {
		return q, err
	}
	q.Status, err = oneOf(query, "status", jobStatuses)
	return q, err
}

func number(query map[string]string, name string, otherwise, most int64) (int64, error) {
	if query[name] == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(query[name], 10, 64)
	if err != nil || n < 1 || n > most {
		return 0, control.Mistakef("%s must be a number from 1 to %d, not %q", name, most, config.Redact(query[name]))
	}
	return n, nil
}

func oneOf[T ~string](query map[string]string, name string, known []T) (T, error) {
	word := query[name]
	if word == "" || slices.Contains(known, T(word)) {
		return T(word), nil
	}
	var words []string
	for _, k := range known {
		words = append(words, string(k))
	}
	return "", control.Mistakef("unknown %s %q%s", name, config.Redact(word), choices(word, words))
}
