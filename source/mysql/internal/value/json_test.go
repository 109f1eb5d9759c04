package value

import (
	"testing"
	"unicode/utf8"
)

// The object {"a": [1, "b", 2.5]}.
const document = "\x00\x01\x00\x23\x00\x0b\x00\x01\x00\x02\x0c\x00a\x03\x00\x17\x00\x05\x01\x00\x0c\x0d\x00\x0b\x0f\x00\x01b\x00\x00\x00\x00\x00\x00\x04\x40"

func TestJSON(t *testing.T) {
	for doc, want := range map[string]string{document: `{"a": [1, "b", 2.5]}`, "": "null"} {
		if got, ok := printJSON(nil, []byte(doc)); !ok || string(got) != want {
			t.Errorf("got %s, %t, want %s", got, ok, want)
		}
	}
	for n := 1; n < len(document); n++ {
		if got, ok := printJSON(nil, []byte(document[:n])); ok {
			t.Errorf("its first %d bytes gave %s", n, got)
		}
	}
	// Both members of this array are the array itself.
	if _, ok := printJSON(nil, []byte("\x02\x02\x00\x0a\x00\x02\x00\x00\x02\x00\x00")); ok {
		t.Error("an endless document was printed")
	}
}

func FuzzJSON(f *testing.F) {
	f.Add([]byte(document))
	f.Add([]byte("\x0f\xf6\x04\x03\x02\x89\x32"))
	f.Add([]byte("\x0f\x0c\x08\x00\x00\x00\x00\x00\x44\xa5\x19"))
	f.Fuzz(func(t *testing.T, doc []byte) {
		if out, ok := printJSON(nil, doc); len(out) > 24*len(doc)+256 || ok && !utf8.Valid(out) {
			t.Errorf("%d bytes gave %q", len(doc), out)
		}
	})
}
