package postgres

import (
	"errors"
	"slices"
	"testing"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source/postgres/internal/session"
)

func FuzzBound(f *testing.F) {
	f.Add(bound([]string{"1", "a\"\\'\né"}))
	f.Add(`[null, 1]`)
	k := keyset{table: &change.Table{Key: []string{"a", "b"}}}
	f.Fuzz(func(t *testing.T, text string) {
		key, err := k.parseBound(text)
		if errors.Is(err, change.ErrTableChanged) {
			return
		}
		if again, err := k.parseBound(bound(key)); err != nil || !slices.Equal(again, key) {
			t.Fatalf("%q became %q, with error %v", key, again, err)
		}
	})
}

func FuzzMemo(f *testing.F) {
	f.Add(memo{origin{session.Primary{System: "7", Timeline: 1}, 5}, "slot", "publication", true}.String())
	f.Fuzz(func(t *testing.T, text string) {
		m, err := readMemo(text)
		if err != nil || text == "" {
			return
		}
		if again, err := readMemo(m.String()); err != nil || again != m {
			t.Fatalf("%v became %v, with error %v", m, again, err)
		}
	})
}
