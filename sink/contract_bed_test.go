package sink_test

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/sink"
)

// bed plays the engine's part for one sink.
type bed struct {
	*testing.T
	destination
	sink sink.Sink

	mu   sync.Mutex
	memo string
}

func everySink(t *testing.T, test func(*bed)) {
	someSinks(t, slices.Collect(maps.Keys(drivers)), test)
}

func someSinks(t *testing.T, names []string, test func(*bed)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := &bed{T: t, destination: drivers[name](t)}
			b.restart()
			t.Cleanup(func() { must(t, b.sink.Close()) })
			test(b)
		})
	}
}

// restart replaces the sink with a new one, which knows only the memo.
func (b *bed) restart() {
	if b.sink != nil {
		must(b.T, b.sink.Close())
	}
	var err error
	b.sink, err = b.open()
	must(b.T, err)
	b.claim()
}

func (b *bed) claim() {
	must(b.T, b.sink.Claim(b.Context(), b.memo, func(memo string) error {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.memo = memo
		return nil
	}))
}

func (b *bed) shape(t sink.Table) sink.Table {
	var err error
	t.Table, err = b.sink.Shape(t)
	must(b.T, err)
	return t
}

// obstacles returns what Check finds, less the warnings.
func (b *bed) obstacles(t sink.Table) []change.Problem {
	problems, err := b.sink.Check(b.Context(), b.memo, []sink.Table{t})
	must(b.T, err)
	return slices.DeleteFunc(problems, func(p change.Problem) bool { return p.Warning })
}

func (b *bed) create(name string) sink.Table {
	b.Helper()
	t := b.shape(table(name))
	equal(b, b.obstacles(t), nil)
	must(b.T, b.sink.Create(b.Context(), t))
	must(b.T, b.sink.Confirm(b.Context(), t))
	return t
}

func (b *bed) write(t sink.Table, rows ...row) {
	b.Helper()
	_, err := b.sink.Write(b.Context(), t, batch(t, rows...), time.Now())
	must(b.T, err)
}

func (b *bed) holds(t sink.Table, want ...string) {
	b.Helper()
	equal(b, slices.Sorted(slices.Values(b.read(t.Name))), slices.Sorted(slices.Values(want)))
}

func equal[T any](b *bed, got, want T) {
	b.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(change.Batch{}, change.Vector{})); diff != "" {
		b.Fatalf("-want +got:\n%.2000s", diff)
	}
}

func (b *bed) is(err, want error) {
	b.Helper()
	if !errors.Is(err, want) {
		b.Fatalf("got the error %v, want %v", err, want)
	}
}
