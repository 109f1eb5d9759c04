package engine

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/engine/internal/rules"
)

// patience is how long a transient error is retried before its job fails, and the job rules take over.
const patience = 30 * time.Second

// outlasted marks a transient error that was retried in vain, so that no outer retry begins again.
type outlasted struct{ error }

func (e outlasted) Unwrap() error { return e.error }

// retry calls op until it succeeds, or fails in a way that waiting does not mend.
func (p *pipeline) retry(ctx context.Context, t rules.Task, op func() error) error {
	return p.persist(ctx, t, func(func()) error { return op() })
}

// persist is retry for an operation that lasts. Each time that it calls recovered, it earns new patience.
func (p *pipeline) persist(ctx context.Context, t rules.Task, op func(recovered func()) error) error {
	var policy backoff.BackOff
	recovered := func() {
		if policy != nil {
			policy = nil
			p.waiting(t, "")
		}
	}
	defer recovered()
	for {
		err := op(recovered)
		if class, _ := change.Classify(err); class != change.Transient || ctx.Err() != nil {
			return err
		}
		if _, ok := errors.AsType[outlasted](err); ok {
			return err
		}
		if policy == nil {
			policy = newBackOff()
			p.Logger.Warn("retrying", "error", err)
			p.waiting(t, "a retry, because "+err.Error())
		}
		pause := policy.NextBackOff()
		if pause == backoff.Stop {
			return outlasted{err}
		}
		if err := p.sleep(ctx, pause); err != nil {
			return err
		}
		_ = p.apply(func(c *rules.Core) { c.Retries++ }) // the supervisor acts on a failed save
	}
}

func newBackOff() backoff.BackOff {
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond),
		backoff.WithMultiplier(2), backoff.WithMaxInterval(3*time.Second), backoff.WithMaxElapsedTime(patience))
}

// insist is retry for work that is no task of a pipeline.
func insist(ctx context.Context, op func() error) error {
	return backoff.Retry(func() error {
		err := op()
		if class, _ := change.Classify(err); err != nil && class != change.Transient {
			return backoff.Permanent(err)
		}
		return err
	}, backoff.WithContext(newBackOff(), ctx))
}

func (p *pipeline) waiting(t rules.Task, on string) {
	_ = p.apply(func(c *rules.Core) { c.Waiting(t, on) }) // the supervisor acts on a failed save
}

// blocked returns a function that shows which transaction holds up a task's step, or with an empty text that none does.
func (p *pipeline) blocked(t rules.Task, step string) func(blocker string) {
	var noted string
	return func(blocker string) {
		switch blocker {
		case noted:
		case "":
			p.waiting(t, "")
		default:
			p.Logger.Info(step+" waits for a transaction to end", "transaction", blocker)
			p.waiting(t, step+", which is blocked by "+blocker)
		}
		noted = blocker
	}
}

// slowWrite is how long a write takes before it is what the pipeline waits on.
const slowWrite = 5 * time.Second

// awaitingSink shows a write that takes long, until the function that it returns is called.
func (p *pipeline) awaitingSink(d destination, long time.Duration) (answered func()) {
	var t rules.Task
	shown := make(chan struct{})
	timer := time.AfterFunc(long, func() {
		t = rules.Task{Object: d.ID(), Gen: time.Now().UnixNano()}
		p.waiting(t, "the sink, which has yet to answer a write of "+d.ID())
		close(shown)
	})
	return func() {
		if !timer.Stop() {
			<-shown
			p.waiting(t, "")
		}
	}
}

// sleep gives way at once to a stop.
func (p *pipeline) sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-p.stopping.Done():
		return errStopping
	}
}
