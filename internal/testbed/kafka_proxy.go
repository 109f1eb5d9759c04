package testbed

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/segmentio/kafka-go/protocol"
)

// LoseReply lets the next produce request that comes by ProxyURL land, and then
// closes its connection in place of the reply. The channel closes at that point.
func (k *KafkaPrefix) LoseReply() (lost <-chan struct{}) {
	return k.Server.proxy.faults.add(k.Prefix, nil).done
}

// DelayRequest keeps back the next produce request that comes by ProxyURL, and
// closes its connection, as a network does that stalls. held closes at that
// point. deliver then sends the request after all, and waits for the broker's answer.
func (k *KafkaPrefix) DelayRequest() (held <-chan struct{}, deliver func()) {
	f := k.Server.proxy.faults.add(k.Prefix, make(chan struct{}))
	return f.caught, func() {
		close(f.release)
		<-f.done
	}
}

// A kafkaFault waits for a produce request to a topic with its prefix.
type kafkaFault struct {
	prefix                string
	caught, release, done chan struct{}
}

// kafkaFaults are shared by the proxies of a cluster, since any broker may lead.
type kafkaFaults struct {
	sync.Mutex
	waiting []*kafkaFault
}

func (fs *kafkaFaults) add(prefix string, release chan struct{}) *kafkaFault {
	fs.Lock()
	defer fs.Unlock()
	f := &kafkaFault{prefix, make(chan struct{}), release, make(chan struct{})}
	fs.waiting = append(fs.waiting, f)
	return f
}

func (fs *kafkaFaults) take(request []byte) *kafkaFault {
	if len(request) < 6 || protocol.ApiKey(binary.BigEndian.Uint16(request[4:])) != protocol.Produce {
		return nil
	}
	fs.Lock()
	defer fs.Unlock()
	for i, f := range fs.waiting {
		if bytes.Contains(request, []byte(f.prefix)) {
			fs.waiting = slices.Delete(fs.waiting, i, i+1)
			return f
		}
	}
	return nil
}

// A kafkaProxy knows where requests begin and end, which a plain TCP proxy does
// not: so a fault hits a write, and only one of the test that asked for it.
type kafkaProxy struct {
	addr, broker string
	faults       *kafkaFaults
	stop         func()
}

func startKafkaProxy(broker string, faults *kafkaFaults) (*kafkaProxy, error) {
	listener, err := net.Listen("tcp", loopback("0"))
	if err != nil {
		return nil, err
	}
	p := &kafkaProxy{addr: listener.Addr().String(), broker: broker, faults: faults}
	p.stop = accept(listener, p.relay)
	return p, nil
}

// relay passes on one request and its reply at a time, which is how a broker serves a connection anyway.
func (p *kafkaProxy) relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", p.broker)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { client.Close(); server.Close() })()
	for {
		request, err := readFrame(client)
		if err != nil {
			return
		}
		if f := p.faults.take(request); f != nil {
			f.inflict(ctx, client, server, request)
			return
		}
		reply, err := exchange(server, request)
		if err != nil {
			return
		}
		if _, err := client.Write(reply); err != nil {
			return
		}
	}
}

func (f *kafkaFault) inflict(ctx context.Context, client, server net.Conn, request []byte) {
	defer close(f.done)
	if f.release != nil {
		close(f.caught)
		client.Close()
		select {
		case <-f.release:
		case <-ctx.Done():
			return
		}
	}
	_, _ = exchange(server, request) // the client learns nothing either way
}

func exchange(server net.Conn, request []byte) (reply []byte, err error) {
	if _, err := server.Write(request); err != nil {
		return nil, err
	}
	return readFrame(server)
}

// readFrame returns a message with the length that precedes it.
func readFrame(r io.Reader) ([]byte, error) {
	var frame bytes.Buffer
	if _, err := io.CopyN(&frame, r, 4); err != nil {
		return nil, err
	}
	_, err := io.CopyN(&frame, r, int64(binary.BigEndian.Uint32(frame.Bytes())))
	return frame.Bytes(), err
}
