package core

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/percore/percore/internal/world"
)

// traceLease is how long after a call of Runtime.Tasks the cores go on timing polls.
const traceLease = 10 * time.Second

// A TaskState says what a task is doing.
type TaskState string

// The states of a task.
const (
	Waiting  TaskState = "waiting"  // for its waker
	Runnable TaskState = "runnable" // for its turn
	Stalled  TaskState = "stalled"  // inside a poll, so that its core could not answer
)

// TaskStats describes one task.
type TaskStats struct {
	// Core and ID identify it. IDs count up from one on each core.
	Core int
	ID   uint64
	Name string
	// Spawned is the file and line that spawned it.
	Spawned string
	Queue   string
	State   TaskState
	// Background says that it does not hold up a drain.
	Background bool
	// Awaiting is what it last said it waits for, such as "read" or "a timer".
	Awaiting string
	Polls    uint64

	// Busy is the time spent in its polls, and WokenBy what woke it last: if a
	// task, that with the ID WokenByTask. These are recorded only for ten seconds
	// after each call of Tasks, so they cost nothing while nobody looks.
	Busy        time.Duration
	WokenBy     WakeSource
	WokenByTask uint64
}

// Tasks describes the live tasks, ordered by core and ID. Each core pauses to
// copy its own. Of a core that has not answered when ctx is done, only the task
// that holds it is listed, as Stalled. Tasks must not be called from a task.
func (rt *Runtime) Tasks(ctx context.Context) []TaskStats {
	rt.refuseCore("Tasks")
	answers := make([][]sighting, len(rt.cores))
	answered := make([]chan struct{}, len(rt.cores))
	for i, c := range rt.cores {
		answered[i] = make(chan struct{})
		asked := c.io.Post(func() {
			if ctx.Err() == nil { // a core that comes out of a stall may find many requests
				answers[i] = c.sightTasks()
				close(answered[i])
			}
		})
		if !asked {
			close(answered[i])
		}
	}
	var seen []sighting
	for i, c := range rt.cores {
		rt.world.Wait(world.Forever, answered[i], ctx.Done())
		if closed(answered[i]) {
			seen = append(seen, answers[i]...)
		} else if t := c.current.Load(); t != nil {
			seen = append(seen, sighting{t, TaskStats{Core: i, ID: t.id, Queue: t.queue.config.Name, State: Stalled}})
		}
	}
	return describe(seen)
}

// A sighting is what a core knows of a task; names are looked up elsewhere.
type sighting struct {
	task  *task
	stats TaskStats
}

func (c *Core) sightTasks() []sighting {
	c.traceUntil = c.io.Elapsed() + int64(traceLease)
	seen := make([]sighting, len(c.tasks))
	for i, t := range c.tasks {
		s := TaskStats{Core: c.index, ID: t.id, Queue: t.queue.config.Name, State: Runnable, Polls: t.polls, Background: t.rank == background}
		if !t.queued {
			s.State, s.Awaiting = Waiting, t.awaits()
		}
		if e := t.extra; e != nil {
			s.Busy, s.WokenBy, s.WokenByTask = e.busy, e.wokenBy, e.wokenByTask
		}
		seen[i] = sighting{t, s}
	}
	return seen
}

func describe(seen []sighting) []TaskStats {
	type key struct {
		site uintptr
		name *string
	}
	known := map[key][2]string{}
	tasks := make([]TaskStats, len(seen))
	for i, s := range seen {
		k := key{s.task.site, s.task.name.Load()}
		names, ok := known[k]
		if !ok {
			names = [2]string{s.task.label(), s.task.origin()}
			known[k] = names
		}
		tasks[i] = s.stats
		tasks[i].Name, tasks[i].Spawned = names[0], names[1]
	}
	slices.SortFunc(tasks, func(a, b TaskStats) int { return cmp.Or(a.Core-b.Core, cmp.Compare(a.ID, b.ID)) })
	return tasks
}
