package core

import (
	"slices"
	"sync"
	"time"
)

// A WakeSource is the kind of event that woke a task.
type WakeSource uint8

// The sources of wake-ups.
const (
	NotWoken      WakeSource = iota // or not while anybody was looking
	WokenByTask                     // of the same core
	WokenByIO                       // on a socket, or a file on io_uring
	WokenByTimer                    // or a deadline
	WokenRemotely                   // by another core, a goroutine or a blocking job
	wakeSources
)

// String returns "none", "task", "io", "timer" or "remote".
func (s WakeSource) String() string { return [...]string{"none", "task", "io", "timer", "remote"}[s] }

// Stats is a snapshot of a runtime's counters.
type Stats struct {
	Cores []CoreStats
	// BlockingRunning and BlockingQueued count the jobs of the blocking pool.
	BlockingRunning, BlockingQueued int
}

// CoreStats describes one core as of its last turn.
type CoreStats struct {
	// CPU is the one that the core is pinned to, or -1.
	CPU int
	// Tasks counts those that are alive, and Runnable those waiting for a poll.
	Tasks, Runnable int
	// Descriptors counts the open sockets and files.
	Descriptors int
	// BuffersInUse counts the receive buffers that hold data or are lent to the
	// kernel, and BuffersIdle those kept for reuse.
	BuffersInUse, BuffersIdle int

	// Spawned, Polls, Turns, Sleeps and Stalls count from the start: tasks, polls
	// of tasks, turns of the loop, waits in the kernel, and polls that outlasted
	// Config.StallThreshold.
	Spawned, Polls, Turns, Sleeps, Stalls uint64
	// KernelEntries counts system calls on the data path, and Operations the
	// requests made of the kernel. Their ratio shows how well io_uring batches.
	KernelEntries, Operations uint64
	// Busy is the time spent neither asleep nor Spinning, up to the present.
	Busy, Spinning time.Duration
	// Blocked is the part of Busy in which a task kept the core off its CPU: by a
	// sleep, a Go channel, a mutex or a blocking system call. The stall detector
	// estimates it, and overlooks blocks that add up to less than a hundredth.
	Blocked time.Duration

	// Queues begins with the default queue.
	Queues []QueueStats

	wakes [wakeSources]uint64
}

// Wakes counts the times that source made a task runnable.
func (s CoreStats) Wakes(source WakeSource) uint64 { return s.wakes[source] }

// QueueStats describes one queue.
type QueueStats struct {
	QueueConfig
	Tasks int
	Polls uint64
	// Busy is the time spent in its tasks. It is measured only while the core
	// has more than one queue.
	Busy time.Duration
}

// published is a core's statistics for other goroutines.
type published struct {
	sync.Mutex
	stats CoreStats
}

// publish copies out c's statistics. Unless it must, it does not wait for a
// reader: the next turn will do.
func (c *Core) publish(must bool) {
	p := &c.published
	if must {
		p.Lock()
	} else if !p.TryLock() {
		return
	}
	queues := p.stats.Queues[:0]
	for _, q := range c.scheduler.queues {
		queues = append(queues, QueueStats{q.config, q.tasks, q.polls, time.Duration(q.busy)})
	}
	s := &p.stats
	busy := max(s.Busy, time.Duration(c.io.Recent()-c.idleTime))
	if must || c.io.Paused() {
		busy = time.Duration(c.io.Elapsed() - c.idleTime)
	}
	*s = c.stats
	s.CPU, s.Tasks, s.Runnable, s.Descriptors = c.cpu, len(c.tasks), c.scheduler.runnable, c.io.Descriptors()
	s.BuffersInUse, s.BuffersIdle = c.io.Buffers.Usage()
	s.KernelEntries, s.Operations, s.Busy, s.Queues = c.io.Entries, c.io.Operations, busy, queues
	p.Unlock()
}

// updateBusy brings the published Busy up to the present if a task holds c, which
// cannot publish meanwhile. The caller holds the lock.
func (c *Core) updateBusy() {
	now := c.io.Elapsed() // first, so that idleBefore covers all idling up to it
	if c.current.Load() != nil {
		s := &c.published.stats
		s.Busy = max(s.Busy, time.Duration(now-c.idleBefore.Load()))
	}
}

// awake returns the time that c has not spent waiting in the kernel for work.
func (c *Core) awake() time.Duration {
	c.published.Lock()
	defer c.published.Unlock()
	c.updateBusy()
	return c.published.stats.Busy + c.published.stats.Spinning
}

// Stats returns the runtime's counters. It does not disturb the cores.
func (rt *Runtime) Stats() Stats {
	var stats Stats
	for _, c := range rt.cores {
		c.published.Lock()
		c.updateBusy()
		s := c.published.stats
		s.Queues = slices.Clone(s.Queues)
		c.published.Unlock()
		s.Blocked = time.Duration(c.blocked.Load())
		s.Turns, s.Stalls = c.turns.Load(), c.stalls.Load()
		stats.Cores = append(stats.Cores, s)
	}
	stats.BlockingRunning, stats.BlockingQueued = rt.workers.Usage()
	return stats
}
