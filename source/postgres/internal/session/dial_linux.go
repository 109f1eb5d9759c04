package session

import "syscall"

// limitSilence covers what keepalives do not: a statement sent to a machine that has died, which would be sent again
// for a quarter of an hour.
func limitSilence(_, _ string, socket syscall.RawConn) error {
	const tcpUserTimeout = 0x12
	return socket.Control(func(fd uintptr) {
		_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, tcpUserTimeout, int(deadAfter.Milliseconds())) // a Unix socket refuses it
	})
}
