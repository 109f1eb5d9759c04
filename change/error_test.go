package change

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestClassify(t *testing.T) {
	outage := &Error{Class: Transient, Err: io.EOF}
	for _, c := range []struct {
		name  string
		err   error
		class Class
		local bool
	}{
		{"unclassified", io.EOF, Permanent, false},
		{"of a table", TableErrorf("column %q", "id"), Permanent, true},
		{"wrapped", fmt.Errorf("read: %w", outage), Transient, false},
		{"joined", errors.Join(io.EOF, outage), Transient, false},
		{"the outermost class wins", &Error{Class: RateLimit, Local: true, Err: outage}, RateLimit, true},
	} {
		if class, local := Classify(c.err); class != c.class || local != c.local {
			t.Errorf("%s: got %v, %v; want %v, %v", c.name, class, local, c.class, c.local)
		}
	}
}

func TestTableErrorKeepsItsCause(t *testing.T) {
	err := TableErrorf("public.orders: %w", ErrTableChanged)
	if !errors.Is(err, ErrTableChanged) || err.Error() != "public.orders: "+ErrTableChanged.Error() {
		t.Errorf("got %v", err)
	}
}
