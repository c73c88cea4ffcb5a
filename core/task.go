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
)

// A task is the part of a JoinHandle that does not depend on its type, and is
// the Waker of its future.
//
// A task is unplaced, then belongs to one core for good, then is finished. Only
// that core touches the plain fields. A wake from the core puts the task in its
// run queue, unless queued says it is there. A wake from elsewhere puts it in
// Core.woken, unless wokenRemotely says it is there; the core clears that bit
// before it polls, so a poll follows every wake.
type task struct {
	body      body
	routine   *coro.Routine // of a script that has begun and not ended
	next      *task         // in a taskList
	nextWoken *task
	queue     *Queue
	extra     *extra
	site      uintptr // where it was spawned
	id        uint64
	polls     uint64
	awaiting  string

	joiner future.Waker // see JoinFuture
	name   atomic.Pointer[string]
	state  atomic.Uint32

	index     uint32
	rank      rank
	queued    bool
	finished  bool
	forgetful bool // it was reported for not taking its waker
	claimed   bool // somebody is sure to look at its result
}

// The bits of task.state.
const (
	placed = 1 << iota // queue and id are set for good
	wokenRemotely
	abortAsked
	resultSet
	joining   // a JoinFuture is waiting
	joinerSet // and its waker is in joiner
)

// A body is a task's future together with the place for its result.
type body interface {
	poll(cx *future.Context, abort bool) (ready bool)
	fail(err error)
}

// extra holds what few tasks need.
type extra struct {
	atEnd map[future.Waker]struct{} // woken when the task has finished

	// These are kept only while somebody looks at tasks.
	busy        time.Duration
	wokenBy     WakeSource
	wokenByTask uint64
}

func (t *task) more() *extra {
	if t.extra == nil {
		t.extra = new(extra)
	}
	return t.extra
}

func (t *task) wakeAtEnd(w future.Waker) {
	if t.more().atEnd == nil {
		t.extra.atEnd = map[future.Waker]struct{}{}
	}
	t.extra.atEnd[w] = struct{}{}
}

// Wake implements future.Waker.
func (t *task) Wake() {
	if t.state.Load()&(placed|resultSet) != placed {
		return // its first poll is still to come, or its last is over
	}
	switch c := t.queue.core; {
	case c.thread.Current():
		c.wake(t)
	case t.state.Or(wokenRemotely)&(wokenRemotely|resultSet) == 0:
		for t.nextWoken = c.woken.Load(); !c.woken.CompareAndSwap(t.nextWoken, t); {
			t.nextWoken = c.woken.Load()
		}
		c.io.Ring()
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
	if t.routine != nil && c.source == WokenByIO {
		t.routine.Prefetch()
	}
	c.scheduler.add(t)
}

// takeWoken makes runnable the tasks that other threads woke, oldest first.
func (c *Core) takeWoken() {
	var oldest *task
	for t := c.woken.Swap(nil); t != nil; {
		t.nextWoken, oldest, t = oldest, t, t.nextWoken
	}
	for oldest != nil {
		t := oldest
		oldest, t.nextWoken = t.nextWoken, nil
		t.state.And(^uint32(wokenRemotely))
		c.wake(t)
	}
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
		for w := range e.atEnd {
			w.Wake()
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
	if !t.claimed && t.state.Load()&joining == 0 {
		c.logPanic(t, err)
	}
	if !t.finished {
		t.body.fail(err)
		c.finish(t)
	}
}

func (c *Core) logPanic(t *task, p *PanicError) {
	c.log().Error("percore: a task panicked", "task", t.label(), "spawned", t.origin(), "panic", p.Value, "stack", string(p.Stack))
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
