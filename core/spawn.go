package core

import (
	"context"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/reactor"
)

// A Spawner is a place to start tasks, from any goroutine:
//
//   - a [*Task] starts them on its core and in its queue;
//   - a [*Queue] starts them in that queue;
//   - a [*Core] starts them in its default queue;
//   - a [*Runtime] starts them on whichever core is free first.
//
// Each also has a method Go, which is Spawn for straight-line code.
type Spawner interface {
	spawn(t *task)
}

// Spawn starts a task that polls f, which must not have been polled before. It
// may outlive the task that spawned it; a [JoinSet] prevents that. If nobody
// joins it, its error is dropped and its panic is logged.
//
//go:noinline
func Spawn[T any](where Spawner, f future.Future[T]) *JoinHandle[T] {
	return start(where, newHandle(f, coro.CallSite()))
}

// SpawnBlocking runs job on an ordinary goroutine, where it may block, and
// starts a task that waits for it. At most Config.BlockingThreads jobs run at
// once, and the rest wait in order.
//
// Aborting the task withdraws a job that has not started. Otherwise it cancels
// ctx, and the task still ends with the job's own result.
//
//go:noinline
func SpawnBlocking[T any](where Spawner, job func(ctx context.Context) (T, error)) *JoinHandle[T] {
	return start(where, newHandle(reactor.Blocking("a blocking job", job), coro.CallSite()))
}

func start[T any](where Spawner, h *JoinHandle[T]) *JoinHandle[T] {
	where.spawn(&h.task)
	return h
}

// Go starts body as a task on c.
//
//go:noinline
func (c *Core) Go(body func(t *Task) error) *JoinHandle[struct{}] {
	return start(c, newGo(body, coro.CallSite()))
}

// Go starts body as a task on whichever core is free first: until it has
// started, an idle core can take it from under a busy one. Then it stays put.
//
//go:noinline
func (rt *Runtime) Go(body func(t *Task) error) *JoinHandle[struct{}] {
	return start(rt, newGo(body, coro.CallSite()))
}

func (c *Core) spawn(t *task) { c.scheduler.main.spawn(t) }

func (q *Queue) spawn(t *task) {
	c := q.core
	if c.io.OnCore() {
		c.enqueue(t, q)
		return
	}
	c.runtime.addBusy(1)
	posted := c.io.Post(func() {
		c.enqueue(t, q)
		c.runtime.addBusy(-1)
	})
	if !posted {
		t.refuse()
		c.runtime.addBusy(-1)
	}
}

func (t *task) refuse() {
	t.body.fail(ErrStopped)
	t.announce()
}

func (c *Core) enqueue(t *task, q *Queue) {
	if c.phase == stopped {
		t.refuse()
		return
	}
	c.adopt(t, q)
	c.scheduler.add(t)
}

// adopt makes t a task of c.
func (c *Core) adopt(t *task, q *Queue) {
	if q.retired() {
		q = &c.scheduler.main
	}
	if len(c.tasks) == 0 {
		c.runtime.addBusy(1)
	}
	q.tasks++
	c.stats.Spawned++
	t.queue, t.index, t.id = q, uint32(len(c.tasks)), c.stats.Spawned
	c.tasks = append(c.tasks, t)
	if t.state.Or(placed); c.phase == aborting {
		t.state.Or(abortAsked)
	}
}
