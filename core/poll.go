package core

import "time"

// budget is the number of operations that one poll may do.
const budget = 128

// poll polls t, which has just left its run queue.
func (c *Core) poll(t *task) {
	t.queued = false
	if t.finished {
		return
	}
	c.stats.Polls++
	t.polls++
	thread := c.thread
	thread.Budget, thread.WakerTaken, thread.Awaiting = budget, false, ""
	c.cx = c.cx.WithWaker(t)
	c.current.Store(t)
	abort := t.aborted()
	var start int64
	if c.traceUntil != 0 {
		start = c.io.Elapsed()
	}
	var ready bool
	if t.routine != nil && !abort {
		// The CPU mispredicts the return from every call that is open during a switch.
		t.routine.Context = &c.cx
		ready = t.routine.Resume(thread)
	} else {
		ready = t.body.poll(&c.cx, abort)
	}
	if start != 0 {
		t.more().busy += time.Duration(c.io.Elapsed() - start)
	}
	t.awaiting = thread.Awaiting
	if ready {
		c.noteFailure(t)
		c.finish(t)
	} else if !thread.WakerTaken && !t.forgetful {
		t.forgetful = true
		c.log().Warn("percore: a task returned pending without taking its waker, so nothing can wake it",
			"task", t.label(), "spawned", t.origin())
	}
}
