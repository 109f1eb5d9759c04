// Package cluster makes the sink's requests of a Kafka cluster. Every error that it returns is classified.
package cluster

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
	"github.com/segmentio/kafka-go/protocol/fetch"
	"github.com/segmentio/kafka-go/protocol/initproducerid"
	"github.com/segmentio/kafka-go/protocol/listoffsets"
	"github.com/segmentio/kafka-go/protocol/metadata"
	"github.com/segmentio/kafka-go/protocol/rawproduce"

	"github.com/rowtide/rowtide/change"
)

const (
	// brokerTimeout is how long a broker may wait for its replicas or its controller.
	brokerTimeout  = 15 * time.Second
	requestTimeout = brokerTimeout + 5*time.Second
)

// A Transport routes kafka-go's own request types, and answers for metadata, from a cache that cannot be refreshed on
// demand. These types encode alike but lack the routing methods, so each goes to the address that it is given.
type (
	metadataRequest metadata.Request
	produceRequest  rawproduce.Request
	fetchRequest    fetch.Request
	offsetsRequest  listoffsets.Request
	createRequest   createtopics.Request
	configsRequest  describeconfigs.Request
	producerRequest initproducerid.Request
)

func (*metadataRequest) ApiKey() protocol.ApiKey { return protocol.Metadata }        //nolint:revive // kafka-go's name
func (*produceRequest) ApiKey() protocol.ApiKey  { return protocol.Produce }         //nolint:revive // kafka-go's name
func (*fetchRequest) ApiKey() protocol.ApiKey    { return protocol.Fetch }           //nolint:revive // kafka-go's name
func (*offsetsRequest) ApiKey() protocol.ApiKey  { return protocol.ListOffsets }     //nolint:revive // kafka-go's name
func (*createRequest) ApiKey() protocol.ApiKey   { return protocol.CreateTopics }    //nolint:revive // kafka-go's name
func (*configsRequest) ApiKey() protocol.ApiKey  { return protocol.DescribeConfigs } //nolint:revive // kafka-go's name
func (*producerRequest) ApiKey() protocol.ApiKey { return protocol.InitProducerId }  //nolint:revive // kafka-go's name

func (*produceRequest) TypeKey() protocol.OverrideTypeKey { return protocol.RawProduceOverride }

// Client is safe for concurrent use.
type Client struct {
	endpoint Endpoint
	life     context.Context
	end      context.CancelFunc

	mu         sync.Mutex
	transports map[string]*kafka.Transport
	// brokers were live at the last metadata request, and favourite is the address that last answered.
	brokers   []string
	favourite string
}

// New does no I/O.
func New(e Endpoint) *Client {
	c := &Client{endpoint: e, transports: map[string]*kafka.Transport{}, favourite: e.seeds[0]}
	c.life, c.end = context.WithCancel(context.Background())
	return c
}

// Close ends every connection, busy or not.
func (c *Client) Close() {
	c.end()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.transports {
		t.CloseIdleConnections()
	}
}

func (c *Client) transport(addr string) (t *kafka.Transport, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t = c.transports[addr]; t != nil {
		return t, nil
	}
	// The cache goes unused, so it is kept empty.
	t = &kafka.Transport{ClientID: "rowtide", Dial: c.dial, Context: c.life, MetadataTopics: []string{}, MetadataTTL: requestTimeout}
	if t.TLS, err = c.endpoint.tlsConfig(); err != nil {
		return nil, err
	}
	if t.SASL, err = c.endpoint.mechanism(); err != nil {
		return nil, err
	}
	c.transports[addr] = t
	return t, nil
}

// conn is closed with its client at the latest.
type conn struct {
	net.Conn
	release func() bool
}

func (c conn) Close() error {
	c.release()
	return c.Conn.Close()
}

func (c *Client) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	raw, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return conn{raw, context.AfterFunc(c.life, func() { raw.Close() })}, nil
}

// ask makes one request of the broker at addr, which is empty for a partition with no leader.
func ask[R protocol.Message](ctx context.Context, c *Client, addr string, request protocol.Message) (none R, err error) {
	if addr == "" {
		return none, Transientf("a Kafka partition has no leader: see that its brokers are up")
	}
	if c.life.Err() != nil {
		return none, net.ErrClosed
	}
	t, err := c.transport(addr)
	if err != nil {
		return none, err
	}
	brief, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := t.RoundTrip(brief, kafka.TCP(addr), request)
	if err == nil {
		return response.(R), nil
	}
	if ctx.Err() != nil {
		return none, Transientf("gave up on Kafka at %s: %w", addr, ctx.Err())
	}
	// The other connections to this broker are likely dead too, and each would cost a failure to find out.
	t.CloseIdleConnections()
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

// Insist repeats try for a few seconds while it fails with a transient error. It is for what the engine's retries
// cannot do: to send the very same bytes again, or to see one step through while leaders settle.
func Insist(ctx context.Context, try func() error) error {
	start := time.Now()
	for pause := 5 * time.Millisecond; ; pause += pause / 2 {
		err := try()
		if !IsTransient(err) || pause > time.Second || time.Since(start) > requestTimeout+brokerTimeout || !sleep(ctx, pause) {
			return err
		}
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
