package lsn_test

import (
	"cmp"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rowtide/rowtide/lsn"
)

const (
	maxLoad   = 1<<24 - 1
	maxChange = 1<<48 - 1<<24 - 1
)

// Destinations hold these numbers for ever. If this test fails, mend the code and not the test.
func TestVersionLayout(t *testing.T) {
	at := lsn.Position{Epoch: 0xabcd, Value: 0x0123456789abcdef}
	for _, c := range []struct {
		got                   lsn.Version
		epoch, value, ordinal string
	}{
		{lsn.ChangeVersion(0, 0, 0), "0000", "0000000000000000", "000001000000"},
		{lsn.ChangeVersion(at.Epoch, at.Value, 5), "abcd", "0123456789abcdef", "000001000005"},
		{lsn.ChangeVersion(math.MaxUint16, math.MaxUint64, maxChange), "ffff", "ffffffffffffffff", "ffffffffffff"},
		{lsn.LoadVersion(at, 7), "abcd", "0123456789abcdef", "000000000007"},
		{lsn.LoadVersion(at, math.MaxUint32), "abcd", "0123456789abcdef", "000000ffffff"},
		{lsn.Version{Hi: 1, Lo: 2}, "0000", "0000000000010000", "000000000002"},
	} {
		if want := c.epoch + c.value + c.ordinal; c.got.String() != want {
			t.Errorf("got %s, want %s", c.got, want)
		}
	}
}

// An event is the nth load at a position, or the nth change.
type event struct {
	at       lsn.Position
	isChange int
	n        uint64
	version  lsn.Version
}

var events = rapid.Custom(func(t *rapid.T) event {
	// Few epochs and values make ties, so that the later fields get to decide.
	e := event{at: lsn.Position{
		Epoch: rapid.OneOf(rapid.Just[uint16](1), rapid.Uint16()).Draw(t, "epoch"),
		Value: rapid.OneOf(rapid.Uint64Range(1<<16-1, 1<<16), rapid.Uint64()).Draw(t, "value"),
	}}
	if rapid.Bool().Draw(t, "load") {
		e.n = rapid.Uint64Max(maxLoad).Draw(t, "n")
		e.version = lsn.LoadVersion(e.at, uint32(e.n))
	} else {
		e.isChange, e.n = 1, rapid.Uint64Max(maxChange).Draw(t, "n")
		e.version = lsn.ChangeVersion(e.at.Epoch, e.at.Value, e.n)
	}
	return e
})

func TestVersionsOrderByPositionThenLoadsThenChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := rapid.SliceOfN(events, 2, 20).Draw(t, "events")
		for _, a := range all {
			for _, b := range all {
				want := cmp.Or(a.at.Compare(b.at), cmp.Compare(a.isChange, b.isChange), cmp.Compare(a.n, b.n))
				got, asText := a.version.Compare(b.version), cmp.Compare(a.version.String(), b.version.String())
				if got != want || asText != want {
					t.Fatalf("%s against %s: got %d, and %d as text; want %d", a.version, b.version, got, asText, want)
				}
			}
		}
	})
}

func TestVersionKeepsItsPosition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := events.Draw(t, "event")
		if got := (lsn.Position{Epoch: e.version.Epoch(), Value: e.version.Value()}); got != e.at {
			t.Fatalf("got %+v, want %+v", got, e.at)
		}
	})
}

func TestVersionTextRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[lsn.Version]().Draw(t, "version")
		var got lsn.Version
		text, err := want.MarshalText()
		if err == nil {
			err = got.UnmarshalText(text)
		}
		if err != nil || got != want {
			t.Fatalf("%q gave %s, %v", text, got, err)
		}
	})
}

func TestVersionRefusesOtherText(t *testing.T) {
	digits := strings.Repeat("0", 30)
	for _, text := range []string{"", digits, digits + "0", digits + "0g", digits + "000", digits + "0000"} {
		v := lsn.Version{Hi: 1, Lo: 2}
		if err := v.UnmarshalText([]byte(text)); err == nil || v != (lsn.Version{Hi: 1, Lo: 2}) {
			t.Errorf("%q gave %s, %v; want an error and no change", text, v, err)
		}
	}
}
