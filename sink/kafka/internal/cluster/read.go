package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/sink/kafka/internal/records"
)

// Many reads want only a record or two, so fetches start small. A broker sends one whole batch in any case.
const firstFetch, largestFetch = 16 << 10, 1 << 20

// Record is a record that was read back. It is valid until the next one.
type Record struct {
	Producer records.Producer
	Key      []byte
	// Value is nil for a tombstone.
	Value   io.Reader
	Headers []protocol.Header
}

// Header returns the value of a header, or nil.
func (r *Record) Header(name string) []byte {
	for _, h := range r.Headers {
		if h.Key == name {
			return h.Value
		}
	}
	return nil
}

// ErrStop ends a Read with no error, if its visitor returns it.
var ErrStop = errors.New("stop reading")

// Read visits a partition's records from one offset up to another, less any that expire meanwhile.
//
// kafka-go does not tell where a batch ends, and compaction can remove a batch's last records, or all. So where a fetch
// brings nothing new, Read probes ahead in growing strides, and trusts a probe only if its first batch reaches back to
// the offset that is due.
func (c *Client) Read(ctx context.Context, t Topic, partition int, from, to int64, visit func(*Record) error) error {
	r := reader{due: from, to: to, visit: visit}
	for size, stride := firstFetch, int64(0); r.due < to; size = min(4*size, largestFetch) {
		due, probe := r.due, min(r.due+stride, to-1)
		batches, err := c.fetch(ctx, t, partition, probe, size)
		if errors.Is(err, Code(kafka.OffsetOutOfRange)) {
			if starts, failed := c.Starts(ctx, t); failed == nil && starts[partition] > due {
				r.due, stride = starts[partition], 0
				continue
			}
		}
		switch {
		case err != nil:
			return err
		case probe > due && (len(batches) == 0 || base(batches[0]) > due):
			stride /= 2
			continue
		case len(batches) == 0:
			return nil
		}
		for _, b := range batches {
			if err := r.batch(b); errors.Is(err, ErrStop) {
				return nil
			} else if err != nil {
				return err
			}
		}
		if stride = 2*stride + 1; r.due > due {
			stride = 0
		}
		r.due = max(r.due, probe+1, base(batches[len(batches)-1])+1)
	}
	return nil
}

func base(batch protocol.RecordReader) int64 {
	if b, ok := batch.(*protocol.ControlBatch); ok {
		return b.BaseOffset
	}
	return batch.(*protocol.RecordBatch).BaseOffset
}

type reader struct {
	due, to int64
	visit   func(*Record) error
	record  Record
	key     bytes.Buffer
}

func (r *reader) batch(batch protocol.RecordReader) error {
	b, ok := batch.(*protocol.RecordBatch)
	if !ok {
		return nil // the end of another producer's transaction
	}
	r.record.Producer = records.Producer{ID: b.ProducerID, Epoch: b.ProducerEpoch}
	for {
		in, err := b.ReadRecord()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return errIncomplete
		}
		if in.Offset >= r.to {
			return ErrStop
		}
		if in.Offset >= r.due {
			r.due, err = in.Offset+1, r.yield(in)
		}
		// This returns their pages to kafka-go's pool.
		for _, field := range [...]protocol.Bytes{in.Key, in.Value} {
			if field != nil {
				field.Close()
			}
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) yield(in *protocol.Record) error {
	r.record.Key, r.record.Value, r.record.Headers = nil, in.Value, in.Headers
	if in.Key != nil {
		r.key.Reset()
		if _, err := r.key.ReadFrom(in.Key); err != nil {
			return errIncomplete
		}
		r.record.Key = r.key.Bytes()
	}
	return r.visit(&r.record)
}

// fetch returns the batches from the one that holds a committed offset, or from the next if that is gone.
func (c *Client) fetch(ctx context.Context, t Topic, partition int, offset int64, size int) ([]protocol.RecordReader, error) {
	request := &fetch.Request{
		ReplicaID: -1, MaxBytes: int32(size), SessionEpoch: -1,
		Topics: []fetch.RequestTopic{{Topic: t.Name, Partitions: []fetch.RequestPartition{{
			Partition: int32(partition), CurrentLeaderEpoch: -1, FetchOffset: offset, LogStartOffset: -1, PartitionMaxBytes: int32(size),
		}}}},
	}
	r, err := ask[*fetch.Response](ctx, c, t.Leaders[partition], request)
	// A broker that enforces a quota answers with nothing but the time to wait.
	for err == nil && len(r.Topics) == 0 && r.ThrottleTimeMs > 0 && sleep(ctx, time.Duration(r.ThrottleTimeMs)*time.Millisecond) {
		r, err = ask[*fetch.Response](ctx, c, t.Leaders[partition], request)
	}
	if err != nil {
		return nil, err
	}
	if len(r.Topics) != 1 || len(r.Topics[0].Partitions) != 1 {
		return nil, errIncomplete
	}
	p := r.Topics[0].Partitions[0]
	if err := refusal(p.ErrorCode, "read", t.Name); err != nil {
		return nil, err
	}
	if p.HighWatermark <= offset {
		return nil, Transientf("the leader of partition %d of the Kafka topic %s is still catching up", partition, t.Name)
	}
	stream, _ := p.RecordSet.Records.(*protocol.RecordStream)
	if stream == nil {
		return nil, nil
	}
	for _, b := range stream.Records {
		switch b.(type) {
		case *protocol.RecordBatch, *protocol.ControlBatch:
		default:
			return nil, change.TableErrorf("the Kafka topic %s holds records in a format from before Kafka 0.11: choose another topic with `rename`", t.Name)
		}
	}
	return stream.Records, nil
}
