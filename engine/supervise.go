package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rowtide/rowtide/engine/internal/rules"
	"github.com/rowtide/rowtide/internal/state"
)

const (
	// tickInterval bounds how late a request or a timer is noticed.
	tickInterval = 250 * time.Millisecond
	// stopGrace is how long rows that were read may take to load at a stop.
	stopGrace = 10 * time.Second
)

var (
	errOutOfTime = errors.New("the run reached its maximum duration")
	errStopping  = errors.New("stopping")
)

// crew holds the tasks that have yet to return, canceled or not.
type crew struct {
	running map[rules.Task]context.CancelFunc
	ended   chan rules.Task
}

// supervise keeps running the tasks that the core lists, until it is over or the pipeline is told to stop.
func (p *pipeline) supervise(ctx context.Context) error {
	tasks := crew{running: map[rules.Task]context.CancelFunc{}, ended: make(chan rules.Task)}
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	var tidier sync.WaitGroup
	tidying, stopTidying := context.WithCancel(ctx)
	tidier.Go(func() { p.tidyAfterStrays(tidying) })
	err := errors.Join(p.takeRequests(ctx), p.apply(func(*rules.Core) {}))
	for err == nil && p.stopping.Err() == nil {
		var wanted []rules.Task
		if wanted, err = p.plan(); err != nil {
			break
		}
		p.staff(ctx, tasks, wanted)
		select {
		case t := <-tasks.ended:
			delete(tasks.running, t)
		case <-ticker.C:
			err = p.takeRequests(ctx)
		case <-p.poke:
		case <-p.stopping.Done():
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	stopTidying()
	tasks.dismiss(err == nil)
	tidier.Wait()

	status, reason := state.Canceled, "stopped by a signal"
	if errors.Is(context.Cause(p.stopping), errOutOfTime) {
		status, reason = state.Deferred, errOutOfTime.Error()
	}
	if err != nil && !errors.Is(err, errOver) {
		return err
	}
	if err := p.apply(func(c *rules.Core) { c.Stop(status, reason) }); err != nil {
		return err
	}
	return p.core.Result()
}

var errOver = errors.New("nothing is left to do")

// plan lets time pass in the core, and returns the tasks that it wants.
func (p *pipeline) plan() (wanted []rules.Task, err error) {
	p.consult(func(c *rules.Core) {
		if err = p.unsaved; c.Settle() {
			err = p.save()
		}
		if wanted = c.Tasks(); err == nil && c.Over() {
			err = errOver
		}
	})
	return wanted, err
}

func (p *pipeline) takeRequests(ctx context.Context) error {
	requests, err := p.db.Requests(ctx, p.Name)
	if len(requests) == 0 {
		return err
	}
	return p.apply(func(c *rules.Core) {
		for _, r := range requests {
			p.journal.taken(r)
			c.Request(r)
		}
	})
}

// staff cancels the tasks that are not wanted, and starts the missing ones. A task waits until its forerunner has
// returned, so that one slot never has two readers, nor one table two loads.
func (p *pipeline) staff(ctx context.Context, tasks crew, wanted []rules.Task) {
	taken := map[rules.Task]bool{}
	for t, cancel := range tasks.running {
		if taken[rules.Task{Kind: t.Kind, Object: t.Object}] = true; !slices.Contains(wanted, t) {
			cancel()
		}
	}
	runners := map[rules.Kind]func(context.Context, rules.Task){
		rules.Watch: p.watch, rules.Prepare: p.prepare, rules.Release: p.release, rules.Rejoin: p.rejoin,
		rules.Evolve: p.evolve, rules.Attach: p.attach, rules.Fence: p.fence, rules.Load: p.load, rules.Follow: p.follow, rules.Verify: p.verify,
	}
	for _, t := range wanted {
		if taken[rules.Task{Kind: t.Kind, Object: t.Object}] || t.Kind == rules.Rejoin && len(taken) > 0 {
			continue
		}
		ctx, cancel := context.WithCancel(ctx)
		tasks.running[t] = cancel
		go func() {
			runners[t.Kind](ctx, t)
			cancel()
			tasks.ended <- t
		}()
	}
}

// dismiss ends every task. If gently, those that hold rows get some time to load them.
func (c crew) dismiss(gently bool) {
	for t, cancel := range c.running {
		if gently && (t.Kind == rules.Load || t.Kind == rules.Follow) {
			defer time.AfterFunc(stopGrace, cancel).Stop()
		} else {
			cancel()
		}
	}
	for range c.running {
		<-c.ended
	}
}
