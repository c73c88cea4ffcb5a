package core

import (
	"cmp"
	"fmt"
	"time"

	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/reactor"
)

const (
	defaultShares = 100
	maxShares     = 1_000_000
)

// QueueConfig describes a [Queue].
type QueueConfig struct {
	// Name identifies the queue in statistics.
	Name string
	// Shares is the queue's weight, at most a million: queues that have work
	// split their core in proportion. The default, which is also the weight of
	// a core's default queue, is 100.
	Shares int
	// Latency, if positive, is how soon a task of this queue should run after
	// the event that it awaits, whatever the shares say. The core keeps to it
	// as long as other tasks await or call YieldIfNeeded that often.
	Latency time.Duration
}

// A Queue is a group of tasks on one core that compete for it as one. Tasks
// start their own tasks in the queue that they are in.
type Queue struct {
	core   *Core
	config QueueConfig

	ready        taskList
	tasks        int
	closed       bool
	active       bool // it had work when the scheduler last looked
	quick        bool // its last polls were so short that pollsPerReading would fit a period
	virtual      float64
	waitingSince int64
	polls        uint64
	busy         int64
}

// NewQueue adds a queue to c. It must be called on the core, and panics if
// config.Shares is out of range. While several of a core's queues have work, or
// any has a Latency, it reads the clock after every poll.
func (c *Core) NewQueue(config QueueConfig) *Queue {
	c.io.CheckCaller("Core.NewQueue")
	if config.Shares < 0 || config.Shares > maxShares {
		panic(fmt.Sprintf("percore: QueueConfig.Shares is %d: want 1 to %d, or 0 for the default", config.Shares, maxShares))
	}
	config.Shares = cmp.Or(config.Shares, defaultShares)
	q := &Queue{core: c, config: config}
	c.scheduler.setQueues(append(c.scheduler.queues, q))
	return q
}

// Go starts body as a task in q. Any goroutine may call it.
//
//go:noinline
func (q *Queue) Go(body func(t *Task) error) *JoinHandle[struct{}] {
	return start(q, newGo(body, coro.CallSite()))
}

// Close removes q from its core once its last task has ended. Tasks that are
// started in it after that go to the default queue. It must be called on the core.
func (q *Queue) Close() {
	q.core.io.CheckCaller("a Queue")
	q.closed = true
	q.retireIfDone()
}

func (q *Queue) retired() bool { return q.closed && q.tasks == 0 }

func (q *Queue) retireIfDone() {
	if q.retired() {
		q.core.scheduler.remove(q)
	}
}

func (q *Queue) charge(start, end int64) {
	q.busy += end - start
	q.virtual += float64(end-start) / float64(q.config.Shares)
	q.waitingSince = end
}

func (q *Queue) due() int64 { return reactor.Add(q.waitingSince, q.config.Latency) }
