package postgres_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/rowtide/rowtide/change"
	st "github.com/rowtide/rowtide/source/internal/sourcetest"
)

const (
	benchRows = 500_000
	// benchRoom is the memory of one batch.
	benchRoom = 16 << 20

	ordersTable = `CREATE TABLE t (id bigint PRIMARY KEY, customer int, status text, amount numeric(12,2), gift bool, token uuid,
		note text, details jsonb, created timestamptz) WITH (autovacuum_enabled = off)`
	ordersRows = `DO $$ BEGIN FOR start IN 1..%d BY 100 LOOP
		INSERT INTO t SELECT i, i %% 100000, 'placed', i / 100.0, i %% 7 = 0, md5(i::text)::uuid, encode(sha256(int8send(i)), 'hex'),
			jsonb_build_object('sku', i %% 5000, 'qty', i %% 9), now() FROM generate_series(start, start + 99) i;
		COMMIT;
	END LOOP; END $$`
)

// race runs the source and a peer in turn, and reports the source's speed by itself and as a multiple of the peer's.
func race(b *testing.B, ours func() (rows int), peer func()) {
	var ourTime, peerTime time.Duration
	for b.Loop() {
		began := time.Now()
		st.Equal(b, ours(), benchRows)
		ourTime += time.Since(began)
		began = time.Now()
		peer()
		peerTime += time.Since(began)
	}
	b.ReportMetric(float64(b.N*benchRows)/ourTime.Seconds(), "rows/s")
	b.ReportMetric(peerTime.Seconds()/ourTime.Seconds(), "×peer")
}

func setUpOrders(b *testing.B) *fixture {
	f := setUp(b, ordersTable).choose("t").start()
	f.Ctx = context.Background()
	f.exec(fmt.Sprintf(ordersRows, benchRows) + "\n\nVACUUM t\n\nCHECKPOINT")
	return f
}

func refill(b *change.Batch) (rows int) {
	rows = len(b.Rows)
	b.Reset()
	*b.Room = *st.Boundless()
	b.Room.Memory = benchRoom
	return rows
}

// BenchmarkLoad decodes chunks one after another. Its peer is one COPY of the whole table, discarded.
func BenchmarkLoad(b *testing.B) {
	f := setUpOrders(b)
	batch, conn := change.NewBatch(f.Chosen[0], st.Boundless()), f.db.Conn(b)
	refill(batch)
	race(b, func() (rows int) {
		ranges, _, err := f.Split(f.Ctx, f.Chosen[0], 1)
		st.Must(b, err)
		for r, done := ranges[0], false; !done; rows += refill(batch) {
			r, done, err = f.Read(f.Ctx, r, batch)
			st.Must(b, err)
		}
		return rows
	}, func() {
		_, err := conn.CopyTo(f.Ctx, io.Discard, "COPY t TO STDOUT")
		st.Must(b, err)
	})
}

// BenchmarkBacklog decodes inserts, 100 to a transaction. Its peer is pg_recvlogical, which discards them.
func BenchmarkBacklog(b *testing.B) {
	f := setUpOrders(b)
	end, err := f.Mark(f.Ctx)
	st.Must(b, err)
	batches := f.Batches(st.Boundless())
	refill(batches[0])
	race(b, func() (rows int) {
		defer f.hangUp()
		for f.follow(); f.Log.Reached() < end.Value; {
			_, err := f.Log.Next(batches, batches[0].Room, time.Time{})
			st.Must(b, err)
			if batches[0].Room.Full() {
				rows += refill(batches[0])
			}
		}
		return rows + refill(batches[0])
	}, func() {
		f.exec(`SELECT pg_copy_logical_replication_slot('$name', '$name_peer')`)
		st.Must(b, exec.Command(f.db.Server.Program("pg_recvlogical"), "--dbname", f.db.URL, "--slot", f.db.Name+"_peer", "--start", "--no-loop",
			"--endpos", end.Text, "--file", os.DevNull, "-o", "proto_version=1", "-o", "publication_names="+f.db.Name).Run())
		f.await(`NOT (SELECT active FROM pg_replication_slots WHERE slot_name = '$name_peer')`)
		f.exec(`SELECT pg_drop_replication_slot('$name_peer')`)
	})
}
