package store

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/lsn"
)

// Checkpoints that never became a job's offset are kept this long.
const fineCheckpoints = time.Hour

// Save makes all of st durable in one transaction. After an error the claim must not be used again.
func (c *Claim) Save(ctx context.Context, st *state.State) error {
	err := c.write(ctx, st.Pipeline, func(tx *txn) {
		if st.SinkMemo != c.memo {
			tx.exec(`INSERT INTO memos VALUES ($1, $2) ON CONFLICT (pipeline) DO UPDATE SET doc = excluded.doc`, c.pipeline, tx.doc(st.SinkMemo))
		}
		c.saveObjects(tx, st)
		c.saveJobs(tx, st)
		if st.Fresh.Loaded > 0 {
			c.saveSample(tx, st)
		}
		if st.LastEvent != c.last.LastEvent {
			c.saveCheckpoint(tx, st.LastEvent, 0)
		}
		if st.Offset != c.last.Offset {
			c.saveCheckpoint(tx, st.Offset, 1)
		}
		if st.LastJob != c.last.LastJob {
			c.prune(tx, st)
		}
		for _, id := range st.Taken {
			tx.exec(`DELETE FROM requests WHERE id = $1`, id)
		}
	})
	if err != nil {
		return fmt.Errorf("cannot save the state in %s: %w", c.store.label, err)
	}
	c.last, c.memo = st.Pipeline, st.SinkMemo
	st.Saved()
	return nil
}

func (c *Claim) saveObjects(tx *txn, st *state.State) {
	for _, o := range st.Objects {
		if last, ok := c.objects[o.Name]; !ok || !reflect.DeepEqual(o, &last) {
			tx.exec(`INSERT INTO objects VALUES ($1, $2, $3) ON CONFLICT (pipeline, name) DO UPDATE SET doc = excluded.doc`,
				c.pipeline, o.Name, tx.doc(o))
			c.objects[o.Name] = *o
		}
	}
	for name := range c.objects {
		if st.Find(name) == nil {
			tx.exec(`DELETE FROM objects WHERE pipeline = $1 AND name = $2`, c.pipeline, name)
			delete(c.objects, name)
		}
	}
}

func (c *Claim) saveJobs(tx *txn, st *state.State) {
	docs := map[int64]string{}
	for _, j := range st.Jobs {
		if j.ID == 0 {
			continue
		}
		if docs[j.ID] = tx.doc(j); docs[j.ID] != c.jobs[j.ID] {
			tx.exec(`INSERT INTO jobs VALUES ($1, $2, $3, $4, $5, $6)
				ON CONFLICT (pipeline, id) DO UPDATE SET status = excluded.status, doc = excluded.doc`,
				c.pipeline, j.ID, j.Type, j.Status, j.StartedAt.UnixMicro(), docs[j.ID])
		}
		if !j.Open() {
			c.saveTotal(tx, st, j)
		}
	}
	c.jobs = docs
}

func (c *Claim) saveCheckpoint(tx *txn, o lsn.Offset, published int) {
	tx.exec(`INSERT INTO checkpoints VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (pipeline, place) DO UPDATE SET published = excluded.published`,
		c.pipeline, place(o.Position), o.Time.UnixMicro(), published, tx.doc(o))
}

// prune bounds the history: the last jobs, the offsets that they published, the last hour's checkpoints, and the
// last week's samples.
func (c *Claim) prune(tx *txn, st *state.State) {
	tx.exec(`DELETE FROM samples WHERE pipeline = $1 AND began_at < $2`, c.pipeline, st.UpdatedAt.Add(-samplesKept).Unix())
	tx.exec(`DELETE FROM checkpoints WHERE pipeline = $1 AND published = 0 AND committed_at < $2`,
		c.pipeline, st.LastEvent.Time.Add(-fineCheckpoints).UnixMicro())
	oldest := st.LastJob - int64(c.history) + 1
	if tx.exec(`DELETE FROM jobs WHERE pipeline = $1 AND id < $2 AND status NOT IN ($3, $4)`, c.pipeline, oldest, state.Running, state.Waiting) > 0 {
		// The last checkpoint before the oldest job stays: that job started from it.
		tx.exec(`DELETE FROM checkpoints WHERE pipeline = $1 AND place < $2 AND committed_at < (
			SELECT MAX(committed_at) FROM checkpoints WHERE pipeline = $1 AND committed_at <= (
				SELECT started_at FROM jobs WHERE pipeline = $1 AND id = $3))`, c.pipeline, place(st.Offset.Position), oldest)
	}
}

// Delete removes everything that the store holds of the pipeline.
func (c *Claim) Delete(ctx context.Context) error {
	return c.write(ctx, c.last, func(tx *txn) { erase(tx, c.pipeline) })
}

func erase(tx *txn, pipeline string) {
	tx.exec(`DELETE FROM pipelines WHERE name = $1`, pipeline)
	for _, table := range recordTables {
		tx.exec(`DELETE FROM `+table+` WHERE pipeline = $1`, pipeline)
	}
}
