package stream

import (
	"net"
	"time"
)

// The server sends each row by itself, and while the receiver has room, each costs it a whole trip through the network
// stack. Once the receive buffer is full, rows only queue in the server's own, and go out in large segments. So a
// paced socket has a small buffer, and rests after a read that emptied it: briefly, or for long under a flood.
const (
	receiveBuffer = 128 << 10
	// nearby is the longest round trip at which so small a buffer is no limit on speed.
	nearby = 2 * time.Millisecond

	shortRest = time.Millisecond
	// longRest is too short for the server to fill its buffer, of 4 MiB on Linux.
	longRest = 40 * time.Millisecond
	// flood is in bytes a second.
	flood = 8 << 20
	// plenty is the size of a read after which more is likely to be on its way.
	plenty = 16 << 10
)

// Pace returns a paced socket, given how long it took to connect. It belongs beneath TLS, whose reads are always short.
func Pace(conn net.Conn, roundTrip time.Duration) net.Conn {
	p := &paced{Conn: conn}
	if tcp, ok := conn.(*net.TCPConn); ok && roundTrip < nearby {
		p.small = tcp.SetReadBuffer(receiveBuffer) == nil
	}
	return p
}

type paced struct {
	net.Conn
	small  bool
	resume time.Time

	// The rate is measured over a few long rests.
	since   time.Time
	bytes   int
	flooded bool
}

func (p *paced) Read(b []byte) (int, error) {
	time.Sleep(time.Until(p.resume))
	n, err := p.Conn.Read(b)
	p.bytes += n
	now := time.Now()
	if took := now.Sub(p.since); took > 4*longRest {
		p.flooded = float64(p.bytes) > flood*took.Seconds()
		p.since, p.bytes = now, 0
	}
	switch {
	case n == len(b) || n >= plenty:
	case p.flooded && p.small:
		p.resume = now.Add(longRest)
	default:
		p.resume = now.Add(shortRest)
	}
	return n, err
}
