package stream

import (
	"net"
	"time"
)

// pause is the most that pacing adds to a row's latency.
const pause = time.Millisecond

// Pace makes a socket rest briefly after a read that emptied it. The server sends each row by itself, and a reader
// that waits on the socket makes it pay for a wake-up each time. It belongs beneath TLS, whose reads are always short.
func Pace(conn net.Conn) net.Conn { return &paced{Conn: conn} }

type paced struct {
	net.Conn
	emptied time.Time
}

func (p *paced) Read(b []byte) (int, error) {
	time.Sleep(pause - time.Since(p.emptied))
	n, err := p.Conn.Read(b)
	if n < len(b) && n < plenty {
		p.emptied = time.Now()
	}
	return n, err
}

// plenty is the size of a read after which a rest could let the socket's buffer fill and hold the server up.
const plenty = 128 << 10
