package testbed

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

// TLSProxy terminates TLS in front of addr until the test ends. Its certificate
// is valid for 127.0.0.1 and localhost, and signed by a new CA, whose own
// certificate is in caFile.
func TLSProxy(t testing.TB, addr string) (proxyAddr, caFile string) {
	t.Helper()
	cert, ca, err := loopbackCertificate()
	must(t, err)
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(caFile, ca, 0o644))

	listener, err := tls.Listen("tcp", loopback("0"), &tls.Config{Certificates: []tls.Certificate{*cert}})
	must(t, err)
	// Not ended by t.Context: cleanups that were registered later may still use the proxy.
	t.Cleanup(accept(listener, func(ctx context.Context, client net.Conn) { relay(ctx, client, addr) }))
	return listener.Addr().String(), caFile
}

// accept serves each connection in a goroutine. stop closes the listener, ends their context and waits for them.
func accept(listener net.Listener, serve func(context.Context, net.Conn)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { serve(ctx, client) })
		}
	})
	return func() {
		listener.Close()
		cancel()
		wg.Wait()
	}
}

// relay copies both ways until either side, or ctx, ends.
func relay(ctx context.Context, client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, cancel := context.WithCancel(ctx)
	pipe := func(to, from net.Conn) {
		defer cancel()
		_, _ = io.Copy(to, from)
	}
	go pipe(server, client)
	go pipe(client, server)
	<-ctx.Done()
}
