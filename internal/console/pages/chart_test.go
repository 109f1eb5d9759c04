package pages

import (
	"strings"
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/state"
)

func TestAPartialStepIsNoDip(t *testing.T) {
	for _, w := range windows {
		var samples []state.Sample
		for at := w.start(now); at.Before(now); at = at.Add(w.step) {
			samples = append(samples, state.Sample{At: at, Rows: int64(100 * min(w.step, now.Sub(at)).Seconds())})
		}
		throughput, latency := w.charts(samples, now)
		equal(t, w.Name+": rate", throughput.Latest, "100")
		equal(t, w.Name+": points at the top", strings.Count(throughput.Line, " 0.0"), len(throughput.Steps))
		equal(t, w.Name+": latency is empty without log rows", latency.Empty, true)
	}
}

func TestAStepWithoutRowsHasNoLatency(t *testing.T) {
	w := window{"test", 3 * state.SampleStep, state.SampleStep}
	l := state.Latency{Rows: 2, Max: time.Second, Sum: float64(time.Second)}
	throughput, latency := w.charts([]state.Sample{
		{At: w.start(now), Rows: 10, Latency: l}, {At: w.start(now).Add(2 * w.step), Rows: 5, Latency: l},
	}, now)
	equal(t, "rates", throughput.Line, "M0.00 0.0h0L50.00 100.0L100.00 50.0")
	equal(t, "means", latency.Line, "M0.00 50.0h0M100.00 50.0h0")
	equal(t, "levels", latency.Levels, [3]string{"1s", "500ms", "0"})
}
