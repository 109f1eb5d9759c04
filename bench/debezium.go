package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rowtide/rowtide/internal/testbed"
)

// debeziumLoad first meets the table when it is full.
var debeziumLoad = contender{
	name: "Debezium",
	run: func(ctx context.Context, e *entry) (usage, error) {
		if err := e.startDebezium(ctx, "initial"); err != nil {
			return usage{}, err
		}
		return e.watchDebezium(ctx)
	},
}

// debeziumFollow takes its place in the log while the table is empty.
var debeziumFollow = contender{
	name: "Debezium",
	prepare: func(ctx context.Context, e *entry) error {
		if err := e.startDebezium(ctx, "no_data"); err != nil {
			return err
		}
		if err := e.connect.AwaitStreaming(ctx, 1); err != nil {
			return err
		}
		// Kafka Connect saves a position only with a record, and so far there are only heartbeats.
		if err := e.awaitRecords(ctx, e.kafka().Prefix, 1, func(int) error { return nil }); err != nil {
			return err
		}
		return e.connect.Stop()
	},
	run: func(ctx context.Context, e *entry) (usage, error) {
		if err := e.connect.Start(ctx); err != nil {
			return usage{}, err
		}
		return e.watchDebezium(ctx)
	},
}

func (e *entry) kafka() kafkaTopics { return e.destination.(kafkaTopics) }

// startDebezium tunes it for throughput, and has it write the events that rowtide does, into like topics.
func (e *entry) startDebezium(ctx context.Context, snapshotMode string) error {
	k := e.kafka()
	connector, err := k.Debezium(e.source.url, "snapshot.mode="+snapshotMode,
		"decimal.handling.mode=string", "extended.headers.enabled=false", "topic.creation.default.cleanup.policy=compact",
		"heartbeat.interval.ms=1000", "topic.heartbeat.prefix="+k.Prefix,
		"max.batch.size=8192", "max.queue.size=32768", "poll.interval.ms=10")
	if err != nil {
		return err
	}
	worker := []string{"producer.compression.type=lz4", "producer.batch.size=524288", "producer.linger.ms=20"}
	e.connect, err = testbed.StartConnect(ctx, k.Addr, worker, connector)
	return err
}

// watchDebezium leaves out the first fifth of the rows, in which the JVM starts and compiles, and scales up the rest.
func (e *entry) watchDebezium(ctx context.Context) (usage, error) {
	var (
		from, to usage
		left     = e.rows
		start    = time.Now()
	)
	err := e.awaitRecords(ctx, e.workload.table, e.rows, func(records int) (err error) {
		to, err = usageSoFar(e.connect.Pid())
		if to.wall = time.Since(start); records <= e.rows/5 {
			from, left = to, e.rows-records
		}
		return err
	})
	if err != nil {
		return usage{}, err
	}
	scale := func(d time.Duration) time.Duration {
		return time.Duration(float64(d) * float64(e.rows) / float64(left))
	}
	return usage{cpu: scale(to.cpu - from.cpu), peakRSS: to.peakRSS, wall: scale(to.wall - from.wall)}, e.connect.Stop()
}

// awaitRecords reports how many records a table's topic has, until there are enough.
func (e *entry) awaitRecords(ctx context.Context, table string, enough int, observe func(records int) error) error {
	const patience = 2 * time.Minute
	for seen, since := 0, time.Now(); ; time.Sleep(100 * time.Millisecond) {
		// A new topic's partitions fail for a moment, until they have leaders.
		partitions, readErr := e.kafka().partitions(ctx, table)
		records := 0
		for _, p := range partitions {
			records += int(p.end)
		}
		if records > seen {
			seen, since = records, time.Now()
		}
		if err := errors.Join(ctx.Err(), e.connect.Err()); err != nil {
			return err
		}
		if readErr == nil {
			if err := observe(records); err != nil || records >= enough {
				return err
			}
		}
		if time.Since(since) > patience {
			return errors.Join(fmt.Errorf("stuck at %d of %d records for %s", seen, enough, patience), readErr)
		}
	}
}

// usageSoFar asks Linux about a running process.
func usageSoFar(pid int) (used usage, err error) {
	stat, statErr := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	status, statusErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err := errors.Join(statErr, statusErr); err != nil {
		return usage{}, err
	}
	var user, system, kib int64
	_, afterName, _ := strings.Cut(string(stat), ") ")
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	fields := strings.Fields(afterName)
	_, err = fmt.Sscan(fields[11]+" "+fields[12]+" "+peak, &user, &system, &kib)
	const tick = 10 * time.Millisecond
	return usage{cpu: time.Duration(user+system) * tick, peakRSS: kib << 10}, err
}
