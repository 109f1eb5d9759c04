package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/initproducerid"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/segmentio/kafka-go/protocol/rawproduce"
)

// NewProducerID returns an id that no other producer of the cluster has.
func (c *Client) NewProducerID(ctx context.Context) (id int64, err error) {
	// A broker that has just started has yet to be given a block of ids.
	err = Insist(ctx, Patiently, func() error {
		r, err := askAny[*initproducerid.Response](ctx, c, &initproducerid.Request{ProducerID: -1, ProducerEpoch: -1})
		switch {
		case err != nil:
			return err
		case r.ErrorCode == 0:
			id = r.ProducerID
			return nil
		case kafka.Error(r.ErrorCode).Temporary():
			return Transientf("cannot get a producer id from Kafka: %w", Code(r.ErrorCode))
		}
		return permanentf("cannot get a producer id from Kafka: %w: allow the user Write on the topics, or IdempotentWrite on the cluster", Code(r.ErrorCode))
	})
	return id, err
}

// ErrChanged ends a delivery to a topic that is gone, or has other partitions.
var ErrChanged = Transientf("a Kafka topic changed during a write")

// Parcel is a record batch on its way to a partition.
type Parcel struct {
	Partition int
	Bytes     []byte
	// Stored is set, with the Offset of the first record, once every in-sync replica has the batch.
	Stored bool
	Offset int64
	// Err is why it is not stored, as far as is known: it may have landed, or may yet.
	Err error
}

// Deliver sends at most one parcel for each partition: one request for each leader, all at once. What fails for a
// passing reason is sent again byte for byte, so that the broker knows a repeat, to the leaders of that moment, which
// are left in t.
func (c *Client) Deliver(ctx context.Context, t *Topic, parcels []Parcel) error {
	tries := 0
	var final error
	err := Insist(ctx, briefly, func() error {
		if tries++; tries > 1 {
			fresh, err := c.Describe(ctx, t.Name)
			if errors.Is(err, UnknownTopic) || err == nil && len(fresh.Leaders) != len(t.Leaders) {
				final = ErrChanged
				return nil
			} else if err != nil {
				return err
			}
			*t = fresh
		}
		c.send(ctx, t, parcels)
		var passing error
		for _, p := range parcels {
			if p.Stored {
				continue
			}
			// A sequence that the broker has lost track of is not mended by repeating it.
			if !IsTransient(p.Err) || errors.Is(p.Err, OutOfOrder) || errors.Is(p.Err, Code(kafka.UnknownProducerId)) {
				final = p.Err
				return nil
			}
			passing = p.Err
		}
		return passing
	})
	return cmp.Or(final, err)
}

func (c *Client) send(ctx context.Context, t *Topic, parcels []Parcel) {
	byLeader := map[string][]*Parcel{}
	for i := range parcels {
		if p := &parcels[i]; !p.Stored {
			byLeader[t.Leaders[p.Partition]] = append(byLeader[t.Leaders[p.Partition]], p)
		}
	}
	var others sync.WaitGroup
	defer others.Wait()
	left := len(byLeader)
	for leader, share := range byLeader {
		if left--; left == 0 {
			c.produce(ctx, leader, t.Name, share)
		} else {
			others.Go(func() { c.produce(ctx, leader, t.Name, share) })
		}
	}
}

func (c *Client) produce(ctx context.Context, leader, topic string, parcels []*Parcel) {
	partitions := make([]rawproduce.RequestPartition, len(parcels))
	for i, p := range parcels {
		partitions[i] = rawproduce.RequestPartition{Partition: int32(p.Partition), RecordSet: protocol.RawRecordSet{Reader: bytes.NewReader(p.Bytes)}}
	}
	r, err := ask[*produce.Response](ctx, c, leader, &rawproduce.Request{
		Acks: int16(kafka.RequireAll), Timeout: int32(brokerTimeout.Milliseconds()),
		Topics: []rawproduce.RequestTopic{{Topic: topic, Partitions: partitions}},
	})
	var answers []produce.ResponsePartition
	if err == nil {
		if err = errIncomplete; len(r.Topics) == 1 {
			answers = r.Topics[0].Partitions
		}
	}
	for _, p := range parcels {
		p.Err = err
		for i := range answers {
			if a := &answers[i]; int(a.Partition) == p.Partition {
				p.Stored, p.Offset, p.Err = a.ErrorCode == 0, a.BaseOffset, refusal(a.ErrorCode, "write to", topic)
			}
		}
	}
}
