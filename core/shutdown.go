package core

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

// ErrStopped is the result of a task that was spawned on a runtime that had
// stopped, or that was left behind when it did.
var ErrStopped = errors.New("percore: the runtime has stopped")

type phase uint8

const (
	running phase = iota
	draining
	aborting
	stopped
)

// maxNamed bounds the tasks that the error of Shutdown names.
const maxNamed = 10

// closeGrace is how long past AbortTimeout the cores have to close what is open.
const closeGrace = time.Second

// Shutdown stops the runtime. It lets tasks drain until ctx is done or only
// background tasks are left, aborts the rest, and gives those
// Config.AbortTimeout to unwind. Then it closes every socket and file that is
// still open and ends the cores' threads.
//
// Its error names the tasks that had to be left behind: futures that ignored
// Cancel, blocking jobs that did not return, and tasks that block their core.
//
// It returns at most AbortTimeout and a second after ctx is done, whatever tasks,
// jobs and the logger do.
//
// Shutdown may be called again, also concurrently; the earliest deadline counts.
// It must not be called from a task.
func (rt *Runtime) Shutdown(ctx context.Context) error {
	rt.refuseCore("Shutdown")
	rt.drainOnce.Do(func() {
		close(rt.draining)
		rt.enter(draining)
		rt.world.Go(rt.stop)
	})
	rt.world.Wait(world.Forever, rt.stopped, ctx.Done())
	rt.abortOnce.Do(func() { close(rt.aborting) })
	rt.world.Wait(world.Forever, rt.stopped)
	return rt.stopErr
}

func (rt *Runtime) stop() {
	defer close(rt.stopped)
	defer rt.endProcs()
	rt.census.awaitNone(rt.world, foregroundTasks, rt.aborting)
	rt.enter(aborting)
	unwinding, cancel := world.WithTimeout(context.Background(), rt.world, rt.config.AbortTimeout)
	defer cancel()
	limit := time.Duration(reactor.Add(int64(closeGrace), rt.config.AbortTimeout))
	closing, cancel := world.WithTimeout(context.Background(), rt.world, limit)
	defer cancel()
	rt.census.awaitNone(rt.world, allTasks, unwinding.Done())
	rt.enter(stopped)
	rt.closeUnplaced()
	var left []string
	for _, c := range rt.cores {
		left = append(left, c.awaitExit(closing.Done())...)
	}
	rt.failures.flush(closing.Done())
	if len(left) > 0 {
		rt.stopErr = fmt.Errorf("percore: shutdown left %d behind: %s", len(left), strings.Join(left[:min(len(left), maxNamed)], "; "))
	}
}

func (rt *Runtime) enter(p phase) {
	for _, c := range rt.cores {
		c.enter(p)
	}
}

// awaitExit describes what c leaves behind.
func (c *Core) awaitExit(giveUp <-chan struct{}) []string {
	c.io.World.Wait(world.Forever, c.exited, giveUp)
	if closed(c.exited) {
		return c.leftBehind
	}
	if t := c.current.Load(); t != nil {
		return []string{fmt.Sprintf("%v, which blocks core %d", t, c.index)}
	}
	return []string{fmt.Sprintf("core %d, which is still closing descriptors or running the deferred calls of abandoned tasks", c.index)}
}

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func (c *Core) enter(p phase) {
	c.io.Post(func() {
		c.phase = max(c.phase, p)
		for waiter := range c.phaseWaiters.All() {
			waiter.Wake()
		}
		if p == aborting {
			c.reportLeakedTasks()
			for _, t := range c.tasks {
				t.abort()
			}
		}
	})
}

// exit releases all that the core has, after its last turn.
func (c *Core) exit() {
	c.thread.Claim()
	c.io.CloseInbox()
	for len(c.tasks) > 0 {
		t := c.tasks[len(c.tasks)-1]
		if t.polls > 0 {
			c.leftBehind = append(c.leftBehind, fmt.Sprintf("%v, which awaits %s", t, t.awaits()))
		}
		t.body.fail(ErrStopped)
		c.finish(t)
	}
	c.thread.Close(func(p *coro.Panic) {
		c.log().Error("percore: a task that was left behind panicked", "panic", p.Value, "stack", string(p.Stack))
	})
	if c.stopTrim != nil {
		c.stopTrim()
	}
	c.reportLeakedDescriptors()
	c.io.Close()
	c.publish(true)
	c.thread.Disown()
}

// Draining returns a future that is ready once the runtime has begun to shut
// down: the time to stop accepting work. Cancelling it only ends the wait.
func Draining() future.Awaitable[struct{}] { return reaching(draining) }

// Aborting returns a future that is ready once the runtime has stopped draining
// and aborts its tasks. Cancelling it only ends the wait.
func Aborting() future.Awaitable[struct{}] { return reaching(aborting) }

func reaching(p phase) future.Awaitable[struct{}] {
	var home *Core
	var waiter list.Node[future.Waker]
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[struct{}] {
		c := Of(cx)
		if home != nil {
			home.io.Check(cx, "a wait for shutdown")
		}
		home = c
		c.phaseWaiters.Remove(&waiter)
		if c.phase < p && !cancelled {
			waiter.Value = cx.WakerFor("shutdown")
			c.phaseWaiters.Push(&waiter)
			return future.Pending[struct{}]()
		}
		if c.phase < p {
			return future.Fail[struct{}](context.Canceled)
		}
		return future.Done(struct{}{}, nil)
	})
}
