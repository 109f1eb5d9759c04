package gtid

import (
	"math/rand/v2"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"
)

const a, b = "3e11fa47-71ca-11e1-9e33-c80aa9429562", "0e11fa47-71ca-11e1-9e33-c80aa9429562"

func TestAddAgreesWithTheLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	ours, theirs := new(Set), mysql.NewMysqlGTIDSet()
	for range 400 {
		id, tag, n := []string{a, b}[random.IntN(2)], []string{"", "x", "etl"}[random.IntN(3)], random.Int64N(40)+1
		earlier := Parse(ours.String())
		ours.Add(id, tag, uint64(n))
		theirs.AddGTIDWithTag(uuid.MustParse(id), mysql.NewTag(tag), n)
		if ours.String() != theirs.String() || !ours.Covers(earlier) || earlier.Covers(ours) != (earlier.String() == ours.String()) {
			t.Fatalf("%s became %s, want %s", earlier, ours, &theirs)
		}
	}
}

func TestCovers(t *testing.T) {
	for _, c := range []struct {
		whole, part string
		want        bool
	}{
		{a + ":1-5:7", a + ":2-4:7", true}, {a + ":1-5:7", a + ":5-7", false}, {a + ":1-5", a + ":x:1", false}, {a + ":1", "", true},
		{"0-1-9,1-1-2", "0-2-8", true}, {"0-1-9", "0-1-10", false}, {"0-1-9", "1-1-1", false}, {"0-1-9", a + ":1", false},
	} {
		if Parse(c.whole).Covers(Parse(c.part)) != c.want {
			t.Errorf("%q covers %q: want %t", c.whole, c.part, c.want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for _, text := range []string{"-", a, a + ":0", a + ":5-4", a + ":1:tag", a + ":1,", "x:1", "0-1-2,0-1-3", "0-1-2," + a + ":1", "4294967296-1-1"} {
		if s := Parse(text); s != nil {
			t.Errorf("%q gave %s", text, s)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(a + ":1-5:9:etl:3,\n" + b + ":2")
	f.Add("0-1-9,1-1-2")
	f.Fuzz(func(t *testing.T, text string) {
		if s := Parse(text); s != nil {
			if again := Parse(s.String()); again == nil || again.String() != s.String() || !again.Covers(s) {
				t.Errorf("%s does not parse to itself", s)
			}
		}
	})
}
