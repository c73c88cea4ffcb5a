package core

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/percore/percore/future"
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
func Spawn[T any](where Spawner, f future.Future[T]) *JoinHandle[T] {
	return start(where, newHandle(f, callSite()))
}

// SpawnBlocking runs job on an ordinary goroutine, where it may block, and
// starts a task that waits for it. At most Config.BlockingThreads jobs run at
// once, and the rest wait in order.
//
// Aborting the task withdraws a job that has not started. Otherwise it cancels
// ctx, and the task still ends with the job's own result.
func SpawnBlocking[T any](where Spawner, job func(ctx context.Context) (T, error)) *JoinHandle[T] {
	return start(where, newHandle(reactor.Blocking("a blocking job", job), callSite()))
}

func start[T any](where Spawner, h *JoinHandle[T]) *JoinHandle[T] {
	where.spawn(&h.task)
	return h
}

// Go starts body as a task on c.
func (c *Core) Go(body func(t *Task) error) *JoinHandle[struct{}] {
	return start(c, newGo(body, callSite()))
}

// Go starts body as a task on whichever core is free first: until it has
// started, an idle core can take it from under a busy one. Then it stays put.
func (rt *Runtime) Go(body func(t *Task) error) *JoinHandle[struct{}] {
	return start(rt, newGo(body, callSite()))
}

func (c *Core) spawn(t *task) { c.scheduler.main.spawn(t) }

func (q *Queue) spawn(t *task) {
	c := q.core
	if c.io.OnCore() {
		c.adopt(t, q)
		return
	}
	c.runtime.addBusy(1)
	posted := c.io.Post(func() {
		c.adopt(t, q)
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

// adopt makes t a task of c.
func (c *Core) adopt(t *task, q *Queue) {
	if c.phase == stopped {
		t.refuse()
		return
	}
	if c.phase == aborting {
		t.state.Or(abortAsked)
	}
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
	t.core.Store(c)
	c.scheduler.add(t)
}

// An unplacedQueue holds the tasks that any core may start.
type unplacedQueue struct {
	length atomic.Int64
	mu     sync.Mutex
	tasks  taskList
	closed bool
}

func (rt *Runtime) spawn(t *task) {
	u := &rt.unplaced
	u.mu.Lock()
	if u.closed {
		u.mu.Unlock()
		t.refuse()
		return
	}
	rt.addBusy(1)
	u.tasks.push(t)
	u.length.Add(1)
	u.mu.Unlock()
	// A core looks at length after it has said that it is asleep.
	for _, c := range rt.cores {
		if c.io.Asleep() {
			c.io.Ring()
			return
		}
	}
}

func (u *unplacedQueue) take() *task {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.tasks.head == nil {
		return nil
	}
	u.length.Add(-1)
	return u.tasks.pop()
}

// steal adopts one unplaced task and reports whether there was one.
func (c *Core) steal() bool {
	if c.runtime.unplaced.length.Load() == 0 {
		return false
	}
	t := c.runtime.unplaced.take()
	if t != nil {
		c.adopt(t, &c.scheduler.main)
		c.runtime.addBusy(-1)
	}
	return t != nil
}

func (rt *Runtime) closeUnplaced() {
	u := &rt.unplaced
	u.mu.Lock()
	u.closed = true
	u.mu.Unlock()
	for t := u.take(); t != nil; t = u.take() {
		t.refuse()
	}
}
