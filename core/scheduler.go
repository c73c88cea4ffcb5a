package core

import (
	"slices"
	"time"

	"github.com/percore/percore/internal/list"
)

const (
	// A turn ends after maxPolls polls or a period of time, so that I/O and
	// timers are served even if the run queue never empties.
	maxPolls      = 256
	defaultPeriod = int64(time.Millisecond)
	// With only the default queue, the clock is read once in pollsPerReading.
	pollsPerReading = 32
	// sliceSpent is the sliceEnd of a slice that a task has seen run out. It ends
	// the turn, so that the next task in line gets a slice of its own.
	sliceSpent = 0
)

type taskList = list.Queue[*task]

// A scheduler decides which of a core's runnable tasks is polled next.
//
// Each queue has a virtual time, which advances by the time its tasks use,
// divided by its shares. The queue that is furthest behind runs next, for its
// share of a period. The period is short enough for every latency asked for.
type scheduler struct {
	core     *Core
	main     Queue
	queues   []*Queue
	runnable int
	chooser  *chooser // nil unless the core is stepped
	// yielded holds the tasks that woke themselves. They wait for the next turn,
	// so that yielding lets in I/O and not only other tasks.
	yielded  taskList
	period   int64
	urgent   bool // some queue has a Latency
	sliceEnd int64
	// floor is the virtual time at which an idle queue rejoins: it earns nothing
	// by having been idle.
	floor float64
}

func (s *scheduler) init(c *Core) {
	s.core = c
	s.main = Queue{core: c, config: QueueConfig{Name: "default", Shares: defaultShares}}
	s.setQueues([]*Queue{&s.main})
}

func (s *scheduler) setQueues(queues []*Queue) {
	s.queues, s.period, s.urgent = queues, defaultPeriod, false
	for _, q := range queues {
		if q.config.Latency > 0 {
			s.urgent = true
			s.period = min(s.period, int64(q.config.Latency)/2+1)
		}
	}
}

func (s *scheduler) remove(q *Queue) {
	s.setQueues(slices.DeleteFunc(s.queues, func(other *Queue) bool { return other == q }))
}

// add makes t runnable.
func (s *scheduler) add(t *task) {
	t.queued = true
	s.runnable++
	if t == s.core.current.Load() {
		s.yielded.Push(&t.inLine)
	} else {
		t.queue.ready.Push(&t.inLine)
	}
}

// run polls tasks for one turn.
func (s *scheduler) run(now int64) {
	if c := s.core; c.idleBefore.Load() != c.idleTime {
		c.idleBefore.Store(c.idleTime)
	}
	for !s.yielded.Empty() {
		if t := s.yielded.Pop(); t.finished {
			s.runnable-- // its queue may be gone
		} else {
			t.queue.ready.Push(&t.inLine)
		}
	}
	s.sliceEnd = now + s.period
	if s.core.steal() { // even a busy core takes one, or a busy runtime would start none
		start := now
		now = s.core.io.Elapsed()
		if len(s.queues) > 1 {
			s.main.charge(start, now)
		}
		s.sliceEnd = now + s.period
	}
	if len(s.queues) > 1 {
		s.runShared(now)
		return
	}
	for polls := 1; ; polls++ {
		if !s.main.ready.Empty() {
			s.core.poll(s.take(&s.main))
		} else if !s.core.steal() {
			return
		}
		if len(s.queues) > 1 || s.sliceEnd == sliceSpent ||
			polls%pollsPerReading == 0 && (polls == maxPolls || s.core.io.Elapsed() >= s.sliceEnd) {
			return
		}
	}
}

// take removes the task that q, which has one, is to poll next.
func (s *scheduler) take(q *Queue) *task {
	s.runnable--
	q.polls++
	if s.chooser != nil {
		return s.chooser.take(&q.ready)
	}
	t := q.ready.Pop()
	if s.core.crowded() && !q.ready.Empty() {
		if next := q.ready.First().routine; next != nil {
			next.PrefetchStack()
		}
	}
	return t
}

// runShared ends the turn with the first slice that leaves work undone.
func (s *scheduler) runShared(now int64) {
	turnEnd := now + s.period
	for polls := 0; ; {
		q, shares := s.pick(now)
		if q == nil {
			return
		}
		s.sliceEnd = now + s.period*int64(q.config.Shares)/shares
		// Quick polls that keep nobody waiting are timed as seldom as those of a core's only queue.
		alone := shares == int64(q.config.Shares) && !s.urgent
		for timed := polls; !q.ready.Empty(); {
			s.core.poll(s.take(q))
			polls++
			if alone && q.quick && polls%pollsPerReading != 0 && !q.ready.Empty() && s.sliceEnd != sliceSpent {
				continue
			}
			start := now
			now = s.core.io.Elapsed()
			q.charge(start, now)
			q.quick = (now-start)*pollsPerReading < s.period*int64(polls-timed)
			timed = polls
			if polls == maxPolls || now >= min(s.sliceEnd, turnEnd) {
				return
			}
		}
		if !s.yielded.Empty() {
			return
		}
	}
}

// pick returns the queue to run and the shares of all that have work.
func (s *scheduler) pick(now int64) (next *Queue, shares int64) {
	var overdue *Queue
	for _, q := range s.queues {
		if q.ready.Empty() {
			q.active = false
			continue
		}
		if !q.active {
			q.active, q.virtual, q.waitingSince = true, max(q.virtual, s.floor), now
		}
		shares += int64(q.config.Shares)
		if next == nil || q.virtual < next.virtual || q.virtual == next.virtual && q.config.Latency > 0 {
			next = q
		}
		// Whoever is picked instead may run for a period.
		if q.config.Latency > 0 && now+s.period >= q.due() && (overdue == nil || q.due() < overdue.due()) {
			overdue = q
		}
	}
	if next != nil {
		s.floor = max(s.floor, next.virtual)
	}
	if overdue != nil {
		return overdue, shares
	}
	return next, shares
}
