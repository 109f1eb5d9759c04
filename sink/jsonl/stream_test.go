package jsonl

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/rowtide/rowtide/change"
)

func piped(t *testing.T) (s *Sink, r, w *os.File) {
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { r.Close(); w.Close() })
	return ready(t, Config{URL: "stdout", Stdout: w}), r, w
}

func TestAClosedPipeIsNoticedWithoutAWrite(t *testing.T) {
	s, r, _ := piped(t)
	must(t, insert(t, s, 1))
	must(t, r.Close())
	equal(t, s.Watch(t.Context()), true)
	if err := insert(t, s, 2); !errors.Is(err, errReaderGone) {
		t.Fatalf("Write = %v", err)
	}
}

func TestAnAbandonedWriteLandsWholeBeforeTheNext(t *testing.T) {
	s, r, w := piped(t)
	ctx, cancel := context.WithCancel(t.Context())
	reader := bufio.NewReader(r)
	go func() {
		_, _ = reader.Peek(1) // an error shows below
		cancel()
	}()
	if _, err := s.Write(ctx, items, batch(change.Insert, span(1, 5000)...), time.Now()); !errors.Is(err, context.Canceled) {
		t.Fatalf("Write = %v", err)
	}
	written := make(chan error, 1)
	go func() { written <- errors.Join(insert(t, s, -1), w.Close()) }()
	text, err := io.ReadAll(reader)
	must(t, errors.Join(err, <-written))
	got := keys(t, string(text))
	equal(t, got, append(span(1, len(got)-1), -1))
}

func TestAStopGivesUpOnAStalledReader(t *testing.T) {
	s, _, _ := piped(t)
	stopped, stop := context.WithCancel(t.Context())
	stop()
	equal(t, s.Watch(stopped), false)
	if err := insert(t, s, span(1, 5000)...); !errors.Is(err, errReaderStalled) {
		t.Fatalf("Write = %v", err)
	}
}
