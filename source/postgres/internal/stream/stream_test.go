package stream

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"testing/iotest"
	"time"
)

type recorded struct {
	net.Conn
	from io.Reader
}

func (r recorded) Read(b []byte) (int, error)    { return r.from.Read(b) }
func (recorded) SetReadDeadline(time.Time) error { return nil }

// FuzzFrames requires the same messages however the bytes arrive, and whether or not the buffer must grow.
func FuzzFrames(f *testing.F) {
	frame := func(kind byte, body string) []byte {
		return append([]byte{kind, 0, 0, 0, byte(4 + len(body))}, body...)
	}
	zeros := string(make([]byte, 24))
	f.Add(slices.Concat(frame('d', "w"+zeros+"data"), frame('N', ""), frame('d', "k"+zeros[:16]+"\x01"), frame('c', "")))
	f.Add(frame('E', "SERROR\x00C42704\x00Mgone\x00\x00"))
	f.Add([]byte("d\x7f\xff\xff\xffw"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		receive := func(from io.Reader, size int) (all []string) {
			s := &Stream{conn: recorded{from: from}, ctx: t.Context(), closing: t.Context(), buffer: make([]byte, size)}
			for {
				m, err := s.Receive(time.Time{})
				if all = append(all, fmt.Sprint(m, err)); err != nil {
					return all
				}
			}
		}
		whole, trickled := receive(bytes.NewReader(wire), len(wire)+1), receive(iotest.OneByteReader(bytes.NewReader(wire)), headerSize)
		if !slices.Equal(whole, trickled) {
			t.Fatalf("got %q at once, and %q byte by byte", whole, trickled)
		}
	})
}
