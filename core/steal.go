package core

import (
	"sync"
	"sync/atomic"
)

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
	rt.census.add(t.rank, 1)
	u.tasks.Push(&t.inLine)
	u.length.Add(1)
	u.mu.Unlock()
	rt.wakeThief()
}

// wakeThief ends the sleep of one core. Any other will see the unplaced tasks by
// itself: it looks at their number after it has said that it is asleep.
func (rt *Runtime) wakeThief() {
	for _, c := range rt.cores {
		if c.io.Asleep() {
			c.io.Alert()
			return
		}
	}
}

func (u *unplacedQueue) take() *task {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.tasks.Empty() {
		return nil
	}
	u.length.Add(-1)
	return u.tasks.Pop()
}

// steal starts one unplaced task and reports whether there was one. It polls the
// task at once, since in a run queue it could wait while another core is idle.
func (c *Core) steal() bool {
	rt := c.runtime
	if rt.unplaced.length.Load() == 0 {
		return false
	}
	t := rt.unplaced.take()
	if t == nil {
		return false
	}
	if rt.unplaced.length.Load() > 0 {
		rt.wakeThief() // two spawners may have woken the same core
	}
	rt.watchdog.rouse() // the task may have come since the turn began
	c.adopt(t, &c.scheduler.main)
	rt.census.add(t.rank, -1)
	t.queue.polls++
	c.poll(t)
	return true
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
