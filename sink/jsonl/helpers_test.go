package jsonl

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/sink"
)

var items = sink.Table{Owner: "shop", Table: &change.Table{
	Schema: "public", Name: "items", Key: []string{"id"},
	Columns: []change.Column{{Name: "id", Type: change.Type{Kind: change.Int64}, Declared: "bigint"}},
}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%.2000s", diff)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

func newSink(t *testing.T, c Config) *Sink {
	t.Helper()
	c.Prefix, c.Connector, c.Database = "shop", "postgresql", "shop"
	s, err := New(c)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func ready(t *testing.T, c Config) *Sink {
	t.Helper()
	s := newSink(t, c)
	must(t, s.Claim(t.Context(), "", nil))
	must(t, s.Create(t.Context(), items))
	return s
}

// span lists the numbers from first to last.
func span(first, last int) (ids []int) {
	for id := first; id <= last; id++ {
		ids = append(ids, id)
	}
	return ids
}

func batch(op change.Op, ids ...int) *change.Batch {
	b := change.NewBatch(items.Table, new(change.Room))
	for _, id := range ids {
		b.Columns[0].Data = binary.LittleEndian.AppendUint64(b.Columns[0].Data, uint64(id))
		b.Columns[0].Push()
		b.Add(change.Row{Op: op, Version: lsn.ChangeVersion(1, uint64(id), 0)}, 8)
	}
	return b
}

func insert(t *testing.T, s *Sink, ids ...int) error {
	_, err := s.Write(t.Context(), items, batch(change.Insert, ids...), time.Now())
	return err
}

// keys reads the ids of text that must be whole lines.
func keys(t *testing.T, text string) (ids []int) {
	t.Helper()
	for line := range strings.Lines(text) {
		var event struct{ Key struct{ ID int } }
		if err := json.Unmarshal([]byte(line), &event); err != nil || !strings.HasSuffix(line, "\n") {
			t.Fatalf("a torn line: %q", line)
		}
		ids = append(ids, event.Key.ID)
	}
	return ids
}
