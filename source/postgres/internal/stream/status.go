package stream

import (
	"context"
	"encoding/binary"
	"time"
)

const (
	statusInterval = 500 * time.Millisecond
	// absenceCheck is how long the caller may stay away before we ask whether the server is waiting for it.
	absenceCheck = 2 * time.Second
)

// Acknowledge lets the server discard the log below a position. It does not block, and never goes back.
func (s *Stream) Acknowledge(position uint64) {
	for old := s.acknowledged.Load(); position > old; old = s.acknowledged.Load() {
		if s.acknowledged.CompareAndSwap(old, position) {
			s.signal()
		}
	}
}

func (s *Stream) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// report is the only writer until Close. If it fails, the reader learns why from its own side of the socket.
func (s *Stream) report() {
	ticker := time.NewTicker(statusInterval)
	defer ticker.Stop()
	var out []byte
	for {
		select {
		case <-s.closing.Done():
			return
		case <-ticker.C:
		case <-s.wake:
		}
		out = s.progress(out[:0])
		// A server that is shutting down waits until all that it sent is flushed, or, from a client that reports no
		// flush position, until it is received. Saying the latter frees it and leaves the slot where it is.
		if sent := s.asked.Swap(0); sent != 0 {
			out = appendStatus(out, sent, 0, false)
		}
		if s.write(out, silenceLimit) != nil {
			return
		}
	}
}

// progress appends a status update with the acknowledged position. It asks for a reply, so that silence means trouble.
func (s *Stream) progress(dst []byte) []byte {
	position := s.acknowledged.Load()
	return appendStatus(dst, position, position, true)
}

func appendStatus(dst []byte, received, flushed uint64, wantReply bool) []byte {
	const length, secondsTo2000 = 38, 946_684_800
	dst = append(dst, 'd', 0, 0, 0, length, 'r')
	now := time.Since(time.Unix(secondsTo2000, 0)).Microseconds()
	for _, field := range [...]uint64{received, flushed, flushed, uint64(now)} {
		dst = binary.BigEndian.AppendUint64(dst, field)
	}
	if wantReply {
		return append(dst, 1)
	}
	return append(dst, 0)
}

func (s *Stream) write(data []byte, timeout time.Duration) error {
	if err := s.conn.SetWriteDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	_, err := s.conn.Write(data)
	return err
}

// yieldToShutdown hangs up on a server that is shutting down while the caller is away. Its request for a reply then
// lies unread, and our status updates would keep it waiting for ever.
func (s *Stream) yieldToShutdown(stopping func(context.Context) bool) {
	for {
		select {
		case <-s.closing.Done():
			return
		case <-time.After(absenceCheck):
		}
		if !s.attended.Swap(false) && stopping(s.closing) {
			_ = s.conn.Close() // the reader reports it
			return
		}
	}
}
