package testbed

import (
	"io"
	"net"
	"testing"
)

func TestLinkFaults(t *testing.T) {
	listener, err := net.Listen("tcp", loopback("0"))
	must(t, err)
	defer listener.Close()
	link := NewLink(t, listener.Addr().String())
	send := func(conn net.Conn, text string) {
		t.Helper()
		_, err := io.WriteString(conn, text)
		must(t, err)
	}
	receive := func(conn net.Conn, want string) {
		t.Helper()
		got := make([]byte, len(want))
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
			t.Fatalf("received %q, %v; want %q", got, err, want)
		}
	}
	ends := func(conn net.Conn) {
		t.Helper()
		if got, _ := io.ReadAll(conn); len(got) > 0 {
			t.Fatalf("received %q, which should be lost", got)
		}
	}
	connect := func() (client, server net.Conn) {
		client, err := net.Dial("tcp", link.Addr)
		must(t, err)
		server, err = listener.Accept()
		must(t, err)
		t.Cleanup(func() { client.Close(); server.Close() })
		send(client, "ping")
		receive(server, "ping")
		send(server, "pong")
		receive(client, "pong")
		return client, server
	}

	client, server := connect()
	link.Stall()
	send(client, "late")
	link.Heal(t)
	receive(server, "late")

	link.Cut()
	ends(client)
	if _, err := net.Dial("tcp", link.Addr); err == nil {
		t.Fatal("a cut link takes connections")
	}
	link.Heal(t)

	client, server = connect()
	link.HalfOpen(true)
	send(server, "lost")
	ends(client)
	connect()
	link.Heal(t)
	ends(server)

	client, server = connect()
	sent := link.DelayRequest("late")
	send(client, "late")
	<-sent
	connect()
	link.Heal(t)
	receive(server, "late")

	sent = link.LoseReply("INSERT")
	send(client, "INSERT")
	receive(server, "INSERT")
	send(client, "rows")
	<-sent
	receive(server, "rows")
	send(server, "done")
	link.Heal(t)
	ends(client)
}
