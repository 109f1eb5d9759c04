package engine

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/rowtide/rowtide/internal/state"
)

// journal logs what is new in the state.
type journal struct {
	logger    *slog.Logger
	lastJob   int64
	lastError string
	warnings  []string
}

// write is called before each save, the only time at which finished jobs are in the state.
func (l *journal) write(st *state.State) {
	for _, j := range st.Jobs {
		switch {
		case j.ID == 0:
		case !j.Open():
			l.ended(j)
			if j.Reason == st.LastError {
				l.lastError = st.LastError
			}
		case j.ID > l.lastJob:
			l.logger.Info("job started", "job", j.ID, "type", j.Type)
		}
	}
	// The error that ends the process is its caller's to show.
	if st.LastError != l.lastError && st.LastError != "" && !st.Failed {
		l.logger.Error(st.LastError)
	}
	l.lastJob, l.lastError = st.LastJob, st.LastError
}

func (l *journal) ended(j *state.Job) {
	total, level := j.Total(), slog.LevelInfo
	details := []any{"job", j.ID, "type", j.Type, "rows", total.Loaded, "took", j.FinishedAt.Sub(j.StartedAt).Round(time.Millisecond)}
	if total.Latency.Rows > 0 {
		details = append(details, "max_latency", total.Latency.Max.Round(time.Millisecond))
	}
	if j.Reason != "" {
		details = append(details, "reason", j.Reason)
	}
	if j.Status == state.Failed || j.Status == state.CompletedWithFailures {
		level = slog.LevelError
	}
	l.logger.Log(context.Background(), level, "job "+string(j.Status), details...)
}

// warn logs the findings that it has not logged yet.
func (l *journal) warn(findings []string) {
	for _, w := range findings {
		if !slices.Contains(l.warnings, w) {
			l.logger.Warn(w)
		}
	}
	l.warnings = findings
}
