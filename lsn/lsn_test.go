package lsn_test

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/rowtide/rowtide/lsn"
)

func TestPositionCompare(t *testing.T) {
	for _, c := range []struct {
		name string
		p, q lsn.Position
		want int
	}{
		{"by value", lsn.Position{Value: 1}, lsn.Position{Value: 2}, -1},
		{"values are unsigned", lsn.Position{Value: 1}, lsn.Position{Value: 1 << 63}, -1},
		{"epoch first", lsn.Position{Epoch: 1, Value: math.MaxUint64}, lsn.Position{Epoch: 2}, -1},
		{"token and text do not count", lsn.Position{Value: 1, Token: "a", Text: "a"}, lsn.Position{Value: 1}, 0},
	} {
		if got, back := c.p.Compare(c.q), c.q.Compare(c.p); got != c.want || back != -c.want {
			t.Errorf("%s: got %d and reversed %d, want %d", c.name, got, back, c.want)
		}
	}
}

func TestOffsetIsZeroWithoutAPosition(t *testing.T) {
	if !(lsn.Offset{Time: time.Unix(1, 0)}).IsZero() {
		t.Error("a time alone counts as a position")
	}
	if (lsn.Offset{Position: lsn.Position{Token: "uuid:1-5"}}).IsZero() {
		t.Error("a token alone does not count as a position")
	}
}

// Saved checkpoints must stay readable.
func TestOffsetReadsSavedJSON(t *testing.T) {
	const saved = `{"epoch":2,"value":18446744073709551615,"token":"uuid:1-5","text":"F/F","time":"2026-03-01T20:40:12.123456Z"}`
	want := lsn.Offset{
		Position: lsn.Position{Epoch: 2, Value: math.MaxUint64, Token: "uuid:1-5", Text: "F/F"},
		Time:     time.Date(2026, 3, 1, 20, 40, 12, 123456000, time.UTC),
	}
	var got lsn.Offset
	if err := json.Unmarshal([]byte(saved), &got); err != nil || got.Position != want.Position || !got.Time.Equal(want.Time) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}
