package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/rowtide/rowtide/internal/testbed"
)

type kafkaServer struct{ *testbed.KafkaServer }

func openKafka(ctx context.Context) (sink, error) {
	s, err := testbed.OpenKafka(ctx)
	return kafkaServer{s}, err
}

// A broker does not tell its release.
func (kafkaServer) version(context.Context) (string, error) { return "Kafka", nil }

func (s kafkaServer) destination(name string) destination { return kafkaTopics{s.Prefix(name)} }

type kafkaTopics struct{ *testbed.KafkaPrefix }

func (k kafkaTopics) url() string { return k.URL }

// A partition is one of a topic's, with the offset after its last record.
type partition struct {
	topic string
	id    int
	end   int64
}

// partitions returns those of the topic whose name ends in the table's, or none if it is not there yet.
func (k kafkaTopics) partitions(ctx context.Context, table string) (partitions []partition, err error) {
	topics, err := k.Leaders(ctx)
	if err != nil {
		return nil, err
	}
	for topic, leaders := range topics {
		if !strings.HasSuffix(topic, "."+table) {
			continue
		}
		for id := range leaders {
			conn, err := kafka.DialLeader(ctx, "tcp", k.Addr, topic, id)
			if err != nil {
				return nil, err
			}
			end, err := conn.ReadLastOffset()
			conn.Close()
			if err != nil {
				return nil, err
			}
			partitions = append(partitions, partition{topic, id, end})
		}
	}
	return partitions, nil
}

// checksum counts every record, and so fails a duplicate. To fold by key would take memory, and Linux reports
// the harness's peak RSS as that of any later child that uses less.
func (k kafkaTopics) checksum(ctx context.Context, w workload) (checksum, error) {
	partitions, err := k.partitions(ctx, w.table)
	if err != nil {
		return checksum{}, err
	}
	var sum eventSum
	for _, p := range partitions {
		if err := k.read(ctx, p, func(m kafka.Message) error { return sum.add(w, m.Key, m.Value) }); err != nil {
			return checksum{}, fmt.Errorf("%s, partition %d: %w", p.topic, p.id, err)
		}
	}
	return sum.checksum(), nil
}

func (k kafkaTopics) read(ctx context.Context, p partition, visit func(kafka.Message) error) error {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{k.Addr}, Topic: p.topic, Partition: p.id, MaxWait: 200 * time.Millisecond})
	defer reader.Close()
	for next := int64(0); next < p.end; {
		m, err := reader.ReadMessage(ctx)
		if err == nil {
			err = visit(m)
		}
		if err != nil {
			return err
		}
		next = m.Offset + 1
	}
	return nil
}
