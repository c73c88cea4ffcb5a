package core

import (
	"context"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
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
// joins it, its panic is logged at once and its error after a second or two,
// unless that is an ordinary end: EOF, closed, reset, a broken pipe or cancelled.
//
//go:noinline
func Spawn[T any](where Spawner, f future.Future[T]) *JoinHandle[T] {
	return start(where, newHandle(f, coro.CallSite()))
}

// SpawnBackground is like [Spawn], but the task does not hold up a drain. It is
// for work that only serves other tasks, such as a ticker or a cache's expiry.
// It goes on while they drain, and is aborted once only background tasks are left.
//
// The tasks that it starts through its [Task], a [JoinSet] or [All] are in the
// background too; those that it starts through a Core, Queue or Runtime are not.
// An ordinary task that joins it holds up the drain for as long as it waits.
//
//go:noinline
func SpawnBackground[T any](where Spawner, f future.Future[T]) *JoinHandle[T] {
	h := newHandle(f, coro.CallSite())
	h.task.rank = background
	return start(where, h)
}

// Blocking returns a future that runs job on an ordinary goroutine, where it may
// block. At most Config.BlockingThreads jobs run at once, and the rest wait in
// order. A panic in job is raised again in the task that awaits it.
//
// Cancelling the future withdraws a job that has not started. Otherwise it
// cancels ctx, and still waits for the job's own result.
func Blocking[T any](job func(ctx context.Context) (T, error)) future.Awaitable[T] {
	return reactor.Offload(reactor.UserJobs, "a blocking job", func(ctx context.Context, _ world.World) (T, error) { return job(ctx) })
}

// SpawnBlocking starts a task that awaits [Blocking](job).
//
//go:noinline
func SpawnBlocking[T any](where Spawner, job func(ctx context.Context) (T, error)) *JoinHandle[T] {
	return start(where, newHandle(Blocking(job), coro.CallSite()))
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
	c.runtime.census.add(t.rank, 1)
	posted := c.io.Post(func() {
		c.enqueue(t, q)
		c.runtime.census.add(t.rank, -1)
	})
	if !posted {
		t.refuse()
		c.runtime.census.add(t.rank, -1)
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
	if c.ranks[t.rank] == 0 {
		c.runtime.census.add(t.rank, 1)
	}
	c.ranks[t.rank]++
	q.tasks++
	c.stats.Spawned++
	t.queue, t.index, t.id = q, uint32(len(c.tasks)), c.stats.Spawned
	c.tasks = append(c.tasks, t)
	t.state.Or(placed)
	if c.phase == aborting {
		t.state.Or(abortAsked)
	}
}
