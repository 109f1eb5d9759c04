package mysql

import (
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source/mysql/internal/value"
)

func FuzzBound(f *testing.F) {
	f.Add(bound([]string{"1", "\xff"}))
	f.Add(`[null]`)
	k := keyset{table: new(change.Table), key: make([]*value.Column, 2)}
	f.Fuzz(func(t *testing.T, text string) {
		key, err := k.parseBound(text)
		if err != nil {
			key = []string{text}
		}
		if again, err := k.parseBound(bound(key)); err != nil || !slices.Equal(again, key) || !utf8.ValidString(bound(key)) {
			t.Errorf("%q came back as %q: %v", key, again, err)
		}
	})
}

func FuzzParsePosition(f *testing.F) {
	f.Add("binlog.000042:1234")
	f.Add("0-1-9")
	f.Fuzz(func(t *testing.T, text string) {
		var s Source
		if p, err := s.ParsePosition(text); err == nil {
			if again, err := s.ParsePosition(p.Text); err != nil || again != p {
				t.Errorf("%q gave %v, and then %v: %v", text, p, again, err)
			}
		}
	})
}
