package core

import (
	"cmp"
	"fmt"
	"path"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/prefetch"
)

// A task is the part of a JoinHandle that does not depend on its type, and is
// the Waker of its future. Its states, and what moves it between them:
//
//	unplaced  on its way to a core         adopt → runnable; refuse → finished
//	runnable  queued: in a run queue       poll → running
//	running   it is Core.current           pending → waiting, or runnable if it
//	                                       was woken meanwhile; ready → finished
//	waiting   nothing but wakers hold it   wake → runnable
//	finished  resultSet: it has its result
//
// A panic finishes a running task, and a core that exits finishes all of its own.
// An abort is no state: it sets abortAsked and wakes, and every later poll cancels.
//
// These always hold:
//
//   - Once placed, a task stays on its core, and is in Core.tasks until finished.
//   - It is in at most one run queue, and in Core.woken at most once: queued and
//     wokenRemotely say that it is there. Each is cleared before the poll, so a
//     poll follows every wake.
//   - The result is written before resultSet is set, and never afterwards.
//   - A finished task is not polled, although it may still be in a run queue.
type task struct {
	// The spawner sets these, and Core.adopt the last two. They never change
	// once placed is set, and any goroutine may then read them.
	body  body
	site  uintptr // where it was spawned
	queue *Queue
	id    uint64

	// Only its core touches these.
	routine   *coro.Routine // of a script that has begun and not ended
	inLine    list.Node[*task]
	extra     *extra
	polls     uint64
	awaiting  string
	index     uint32 // in Core.tasks
	rank      rank
	queued    bool
	finished  bool
	forgetful bool // it was reported for not taking its waker

	// Any goroutine may touch these.
	state atomic.Uint32
	name  atomic.Pointer[string]

	// These belong to whoever holds a bit of state.
	woken  list.StackNode[*task] // wokenRemotely
	joiner future.Waker          // joining, until it sets joinerSet
}

// The bits of task.state.
const (
	placed = 1 << iota
	wokenRemotely
	abortAsked
	resultSet
	joining   // a JoinFuture is waiting
	joinerSet // and its waker is in joiner
	claimed   // somebody has looked at the result or is sure to, or it was logged
)

// A body is a task's future together with the place for its result.
type body interface {
	poll(cx *future.Context, abort bool) (ready bool)
	fail(err error)
	failure() error
}

// extra holds what few tasks need.
type extra struct {
	atEnd list.Queue[dependent]
	inSet bool // a JoinSet answers for its error

	// These are kept only while somebody looks at tasks.
	busy        time.Duration
	wokenBy     WakeSource
	wokenByTask uint64
}

// A dependent is told, on the core, when a task has finished.
type dependent interface{ taskEnded() }

func (t *task) init(b body, site uintptr) {
	t.body, t.site = b, site
	t.inLine.Value, t.woken.Value = t, t
}

func (t *task) more() *extra {
	if t.extra == nil {
		t.extra = new(extra)
	}
	return t.extra
}

func (t *task) claim() { t.state.Or(claimed) }

// Wake implements future.Waker.
func (t *task) Wake() {
	if t.state.Load()&(placed|resultSet) != placed {
		return // its first poll is still to come, or its last is over
	}
	switch c := t.queue.core; {
	case c.thread.Current():
		c.wake(t)
	case t.state.Or(wokenRemotely)&(wokenRemotely|resultSet) == 0:
		c.woken.Push(&t.woken)
		c.io.Alert()
	}
}

func (t *task) aborted() bool { return t.state.Load()&abortAsked != 0 }

func (t *task) abort() {
	if t.state.Or(abortAsked)&abortAsked == 0 {
		t.Wake()
	}
}

func (c *Core) wake(t *task) {
	if t.queued || t.finished {
		return
	}
	c.stats.wakes[c.source]++
	if c.traceUntil != 0 {
		t.more().wokenBy, t.extra.wokenByTask = c.source, 0
		if waker := c.current.Load(); waker != nil {
			t.extra.wokenByTask = waker.id
		}
	}
	if t.routine != nil && c.crowded() {
		t.routine.Prefetch()
	}
	c.scheduler.add(t)
}

// crowded reports whether c has so many tasks that they are worth prefetching.
func (c *Core) crowded() bool { return len(c.tasks) > prefetch.Crowd }

// takeWoken makes runnable the tasks that other threads woke, oldest first.
func (c *Core) takeWoken() {
	c.woken.Drain(func(t *task) {
		t.state.And(^uint32(wokenRemotely))
		c.wake(t)
	})
}

// finish retires t, whose result has been stored.
func (c *Core) finish(t *task) {
	t.finished, t.routine = true, nil
	last := len(c.tasks) - 1
	moved := c.tasks[last]
	c.tasks[t.index], moved.index = moved, t.index
	c.tasks[last], c.tasks = nil, c.tasks[:last]
	t.queue.tasks--
	t.queue.retireIfDone()
	if e := t.extra; e != nil {
		for !e.atEnd.Empty() {
			e.atEnd.Pop().taskEnded()
		}
		t.extra = nil
	}
	t.announce()
	c.ranks[t.rank]--
	if c.ranks[t.rank] == 0 {
		c.runtime.census.add(t.rank, -1)
	}
}

// announce lets joiners have the result.
func (t *task) announce() {
	if t.state.Or(resultSet)&joinerSet != 0 {
		w := t.joiner
		t.joiner = nil
		w.Wake()
	}
}

func (c *Core) panicked(t *task, p *coro.Panic) {
	err := &PanicError{p.Value, p.Stack}
	if t.state.Load()&(claimed|joining) == 0 {
		t.claim()
		c.logPanic(t, err)
	}
	if !t.finished {
		t.body.fail(err)
		c.finish(t)
	}
}

func (c *Core) logPanic(t *task, p *PanicError) {
	const message = "percore: a task panicked"
	attrs := []any{"task", t.label(), "spawned", t.origin(), "panic", p.Value, "stack", string(p.Stack)}
	c.log().Error(message, attrs...)
	if chooser := c.scheduler.chooser; chooser != nil { // a simulation fails, whichever logger the program has
		chooser.stepper.Logger().Error(message, attrs...)
	}
}

func (t *task) frame() runtime.Frame {
	frame, _ := runtime.CallersFrames([]uintptr{t.site}).Next()
	return frame
}

// label returns t's name, or else that of the function that spawned it.
func (t *task) label() string {
	if name := t.name.Load(); name != nil {
		return *name
	}
	return path.Base(t.frame().Function)
}

func (t *task) origin() string {
	frame := t.frame()
	return fmt.Sprintf("%s:%d", frame.File, frame.Line)
}

func (t *task) awaits() string { return cmp.Or(t.awaiting, "a future") }

func (t *task) String() string { return fmt.Sprintf("task %q spawned at %s", t.label(), t.origin()) }
