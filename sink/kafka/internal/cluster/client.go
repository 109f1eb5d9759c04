// Package cluster makes the sink's requests of a Kafka cluster. Every error that it returns is classified.
//
// It uses kafka-go's protocol package, and not its Transport, which answers for metadata from a cache that cannot be
// refreshed on demand and hides outages, and which may go on reading a request's bytes after it has returned.
package cluster

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/rowtide/rowtide/change"
)

const (
	// brokerTimeout is how long a broker may wait for its replicas or its controller.
	brokerTimeout  = 15 * time.Second
	requestTimeout = brokerTimeout + 5*time.Second
	// A firewall may have forgotten a connection that was idle for longer, and would let its next request time out.
	idleTimeout = time.Minute
)

// Client is safe for concurrent use.
type Client struct {
	endpoint Endpoint

	mu sync.Mutex
	// open holds every connection, and is nil once the client is closed. Idle holds the free ones, by address.
	open map[*conn]bool
	idle map[string][]*conn
	// brokers were live at the last metadata request, and favourite is the address that last answered.
	brokers   []string
	favourite string
}

// New does no I/O.
func New(e Endpoint) *Client {
	return &Client{endpoint: e, open: map[*conn]bool{}, idle: map[string][]*conn{}, favourite: e.seeds[0]}
}

// Close ends every connection, busy or not.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for cn := range c.open {
		cn.socket.Close()
	}
	c.open = nil
}

var errClosed = permanentf("the Kafka sink is closed")

func (c *Client) borrow(ctx context.Context, addr string) (cn *conn, reused bool, err error) {
	c.mu.Lock()
	if idle := c.idle[addr]; len(idle) > 0 {
		cn, c.idle[addr] = idle[len(idle)-1], idle[:len(idle)-1]
	}
	c.mu.Unlock()
	if cn != nil {
		if time.Since(cn.used) < idleTimeout {
			return cn, true, nil
		}
		c.discard(addr, cn)
	}
	if cn, err = c.endpoint.connect(ctx, addr); err != nil {
		return nil, false, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		cn.socket.Close()
		return nil, false, errClosed
	}
	c.open[cn] = true
	return cn, false, nil
}

// discard closes a connection, and the idle ones to the same broker, which are likely no better.
func (c *Client) discard(addr string, bad *conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cn := range append(c.idle[addr], bad) {
		cn.socket.Close()
		delete(c.open, cn)
	}
	delete(c.idle, addr)
}

func (c *Client) roundTrip(ctx context.Context, addr string, request protocol.Message) (protocol.Message, error) {
	for ctx.Err() == nil {
		cn, reused, err := c.borrow(ctx, addr)
		if err != nil {
			return nil, err
		}
		response, err := cn.exchange(ctx, request)
		if err == nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.idle[addr] = append(c.idle[addr], cn)
			return response, nil
		}
		c.discard(addr, cn)
		// The broker may have hung up while the connection was idle. A produce request has been used up by now.
		if !reused || request.ApiKey() == protocol.Produce || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

// ask makes one request of the broker at addr, which is empty for a partition with no leader.
func ask[R protocol.Message](ctx context.Context, c *Client, addr string, request protocol.Message) (none R, err error) {
	if addr == "" {
		return none, Transientf("a Kafka partition has no leader: see that its brokers are up")
	}
	response, err := c.roundTrip(ctx, addr, request)
	switch {
	case err == nil:
		return response.(R), nil
	case ctx.Err() != nil:
		return none, Transientf("gave up on Kafka at %s: %w", addr, ctx.Err())
	}
	return none, c.endpoint.connectionError(addr, err)
}

// askAny makes a request of the first broker that answers.
func askAny[R protocol.Message](ctx context.Context, c *Client, request protocol.Message) (response R, err error) {
	c.mu.Lock()
	addrs := slices.Concat([]string{c.favourite}, c.brokers, c.endpoint.seeds)
	c.mu.Unlock()
	for i, addr := range addrs {
		if slices.Contains(addrs[:i], addr) {
			continue
		}
		if response, err = ask[R](ctx, c, addr, request); err == nil {
			c.mu.Lock()
			c.favourite = addr
			c.mu.Unlock()
		}
		if !IsTransient(err) || ctx.Err() != nil {
			break
		}
	}
	return response, err
}

// IsTransient reports whether err may pass by itself.
func IsTransient(err error) bool {
	class, _ := change.Classify(err)
	return err != nil && class == change.Transient
}

// How long Insist pauses in all.
const (
	// briefly is for what may be an outage, which the engine should hear of and show.
	briefly = 2 * time.Second
	// Patiently is for a cluster that has just answered, and is still busy with what it was asked.
	Patiently = 20 * time.Second
)

// Insist repeats try while it fails with a transient error. It is for what the engine's retries cannot do: to send
// the very same bytes again, or to see one step through while leaders settle.
func Insist(ctx context.Context, patience time.Duration, try func() error) error {
	start := time.Now()
	for pause := 5 * time.Millisecond; ; pause = min(pause+pause/2, time.Second) {
		err := try()
		if !IsTransient(err) || patience < 0 || time.Since(start) > requestTimeout+brokerTimeout || !sleep(ctx, pause) {
			return err
		}
		patience -= pause
	}
}

func sleep(ctx context.Context, d time.Duration) (whole bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
