package binlog

import (
	"testing"

	"github.com/rowtide/rowtide/lsn"
)

func FuzzToken(f *testing.F) {
	f.Add("1 5f 4 ab 1,2,3,4, 0-1-9 binlog.000002:120", uint64(2<<offsetBits|120))
	f.Add("uuid 0 0 0  - a b.1:4", uint64(1<<offsetBits|4))
	f.Fuzz(func(t *testing.T, token string, value uint64) {
		p, err := PlaceOf(lsn.Position{Token: token, Value: value})
		if err != nil {
			return
		}
		if again, err := PlaceOf(p.Position()); err != nil || p.Value != value || again.Position() != p.Position() {
			t.Errorf("%q does not parse to itself: %v", p.Position().Token, err)
		}
	})
}
