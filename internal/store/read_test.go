package store

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/lsn"
)

// found turns the answer to a look-up into a position's text, or "none".
func found(o lsn.Offset, err error) string {
	switch {
	case errors.Is(err, ErrNotFound):
		return "none"
	case err != nil:
		return err.Error()
	}
	return o.Text
}

func checkpoints(t *testing.T, s *Store) (values []uint64) {
	t.Helper()
	must(t, s.read(t.Context(), func(tx *txn) {
		for _, o := range all[lsn.Offset](tx, `SELECT doc FROM checkpoints ORDER BY place`) {
			values = append(values, o.Value)
		}
	}))
	return values
}

func TestCheckpointsMapBothWays(t *testing.T) {
	onBoth(t, func(t *testing.T, place string) {
		s := create(t, place)
		c, st := claim(t, s, "shop", 10)
		newSlot := offset(7, 3*time.Minute)
		newSlot.Epoch = 2
		for _, st.LastEvent = range []lsn.Offset{
			offset(15, 0), offset(16, time.Minute), offset(256, time.Minute), offset(math.MaxUint64, 2*time.Minute), newSlot,
		} {
			must(t, c.Save(t.Context(), st))
		}
		for p, want := range map[lsn.Position]string{
			{Epoch: 1, Value: 14}:             "none",
			{Epoch: 1, Value: 15}:             "15",
			{Epoch: 1, Value: 255}:            "16",
			{Epoch: 1, Value: 1 << 63}:        "256",
			{Epoch: 1, Value: math.MaxUint64}: "18446744073709551615",
			{Epoch: 2, Value: 6}:              "none",
			{Epoch: 2, Value: 16}:             "7",
		} {
			if got := found(s.OffsetAtPosition(t.Context(), "shop", p)); got != want {
				t.Errorf("at %v: got %s, want %s", p, got, want)
			}
			upTo := func(saved lsn.Position) bool { return saved.Value <= p.Value }
			if got := found(s.LastCheckpoint(t.Context(), "shop", p.Epoch, upTo)); got != want {
				t.Errorf("last up to %v: got %s, want %s", p, got, want)
			}
		}
		for after, want := range map[time.Duration]string{
			-time.Microsecond: "none", 0: "15", time.Minute - time.Microsecond: "15", time.Minute: "256", time.Hour: "7",
		} {
			if got := found(s.OffsetAtTime(t.Context(), "shop", noon.Add(after))); got != want {
				t.Errorf("after %v: got %s, want %s", after, got, want)
			}
		}
		same(t, "none", found(s.OffsetAtTime(t.Context(), "other", noon)))
	})
}

func TestOldCheckpointsThinOutToTheOffsetsOfKeptJobs(t *testing.T) {
	onBoth(t, func(t *testing.T, place string) {
		s := create(t, place)
		c, st := claim(t, s, "shop", 3)
		// Job n starts at hour 2n, passes checkpoint 10n+1, and ends at offset 10n+2.
		for n := range int64(6) {
			start := time.Duration(2*n) * time.Hour
			st.LastJob, st.Jobs = n+1, []*state.Job{job(n+1, state.Running, start)}
			st.LastEvent = offset(uint64(10*n+1), start+time.Minute)
			must(t, c.Save(t.Context(), st))
			st.LastEvent = offset(uint64(10*n+2), start+2*time.Minute)
			st.Offset, st.Jobs[0].Status = st.LastEvent, state.Completed
			must(t, c.Save(t.Context(), st))
		}
		same(t, []uint64{22, 32, 42, 51, 52}, checkpoints(t, s))
	})
}
