package core

import (
	"sync/atomic"

	"github.com/percore/percore/internal/world"
)

// A rank says whether a task holds up a drain.
type rank uint8

const (
	foreground rank = iota
	background
)

// A census tells a stopping runtime when its tasks have ended. For each rank it
// counts the cores that have such tasks and the tasks on their way to a core.
type census struct {
	// counts has both in one word, so that a task which starts one of the other
	// rank and ends is never seen as no task at all.
	counts atomic.Int64
	fell   chan struct{} // gets a token whenever a change leaves no foreground task
}

const (
	foregroundTasks = 1<<32 - 1
	allTasks        = -1
)

func (c *census) add(r rank, delta int64) {
	if c.counts.Add(delta<<(32*r))&foregroundTasks == 0 {
		notify(c.fell)
	}
}

// awaitNone waits until there are no foregroundTasks, or none of allTasks, or
// giveUp is closed.
func (c *census) awaitNone(w world.Threads, which int64, giveUp <-chan struct{}) {
	for c.counts.Load()&which != 0 && !closed(giveUp) {
		w.Wait(world.Forever, c.fell, giveUp)
	}
}
