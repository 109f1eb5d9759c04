package store

import (
	"strings"
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/internal/testbed"
)

// fill saves records of every kind, and more jobs than one INSERT of a move takes.
func fill(t *testing.T, s *Store, pipeline string) {
	t.Helper()
	c, st := claim(t, s, pipeline, 1000)
	st.LastEvent, st.UpdatedAt, st.SinkMemo = offset(5, 0), noon, strings.Repeat("\x00é", movedBytes/4)
	st.Objects, st.Fresh = []*state.Object{{Name: "a"}}, state.Counts{Loaded: 1 << 60, Latency: state.Latency{Rows: 1, Sum: 1e19}}
	for id := range int64(300) {
		st.Jobs = append(st.Jobs, job(id+1, state.Completed, 0))
	}
	must(t, c.Save(t.Context(), st))
	must(t, s.Ask(t.Context(), pipeline, state.Request{Action: state.Pause}))
	must(t, c.Close())
}

// records reads all that fill saved of the pipeline shop.
func records(t *testing.T, s *Store) []any {
	t.Helper()
	got := []any{load(t, s, "shop"), jobIDs(t, s, 1000)}
	add := func(v any, err error) {
		must(t, err)
		got = append(got, v)
	}
	add(s.Requests(t.Context(), "shop"))
	add(s.Totals(t.Context(), "shop"))
	add(s.Samples(t.Context(), "shop", noon, time.Minute))
	add(s.OffsetAtTime(t.Context(), "shop", noon))
	return got
}

func TestMoveThereAndBack(t *testing.T) {
	onBoth(t, func(t *testing.T, home string) {
		onBoth(t, func(t *testing.T, away string) {
			from, to := create(t, home), create(t, away)
			if _, err := from.Load(t.Context(), "other"); err != nil {
				fill(t, from, "other")
				fill(t, from, "shop")
			}
			want := records(t, from)
			must(t, to.Ask(t.Context(), "shop", state.Request{Action: state.Afresh}))
			for range 2 {
				must(t, from.Move(t.Context(), "shop", to))
				same(t, want, records(t, to))
				_, _, err := from.Claim(t.Context(), "shop", 10)
				wantError(t, err, "was moved to "+to.label)
				_, err = from.Load(t.Context(), "shop")
				wantError(t, err, "was moved")
				from, to = to, from
			}
			load(t, from, "other")
		})
	})
}

func TestMoveRefuses(t *testing.T) {
	onBoth(t, func(t *testing.T, place string) {
		from, to, third := create(t, place), create(t, t.TempDir()), create(t, t.TempDir())
		wantIs(t, from.Move(t.Context(), "shop", to), ErrNotFound)
		running, _ := claim(t, from, "shop", 10)
		wantIs(t, from.Move(t.Context(), "shop", to), ErrRunning)
		must(t, running.Close())
		wantError(t, from.Move(t.Context(), "shop", create(t, place)), "already has")
		must(t, from.Move(t.Context(), "shop", to))
		wantError(t, from.Move(t.Context(), "shop", third), "was moved")
		must(t, to.Move(t.Context(), "shop", third))
		wantError(t, from.Move(t.Context(), "shop", to), "was moved")
	})
}

func TestAMoveThatFailsCanBeRepeated(t *testing.T) {
	pg := testbed.Postgres(t)
	from, to := create(t, t.TempDir()), create(t, pg.URL)
	fill(t, from, "shop")
	want := records(t, from)

	pg.Exec(t, `ALTER TABLE rowtide.samples ADD CONSTRAINT fault CHECK (false)`)
	wantError(t, from.Move(t.Context(), "shop", to), "cannot copy")
	same(t, want, records(t, from))

	// This one fails only at the commit, when the old state has its mark.
	pg.Exec(t, `ALTER TABLE rowtide.samples DROP CONSTRAINT fault;
		ALTER TABLE rowtide.jobs ADD CONSTRAINT fault UNIQUE (type) DEFERRABLE INITIALLY DEFERRED`)
	wantError(t, from.Move(t.Context(), "shop", to), "run the same command again")
	wantError(t, from.Moved(t.Context(), ""), "was moved")
	wantError(t, from.Move(t.Context(), "shop", create(t, t.TempDir())), "was moved")

	pg.Exec(t, `ALTER TABLE rowtide.jobs DROP CONSTRAINT fault`)
	must(t, from.Move(t.Context(), "shop", to))
	same(t, want, records(t, to))
}
