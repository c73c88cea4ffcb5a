package top

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/snapshot"
)

// A frame is a snapshot and, for rates, the one before it, which may be empty.
type frame struct{ before, now snapshot.Snapshot }

// earlier returns a function that finds an item's counterpart among items, which
// are of f.before, and the time since then. That is zero if there is none.
func earlier[T any, K comparable](f frame, items []T, key func(T) K) func(T) (T, time.Duration) {
	byKey := make(map[K]T, len(items))
	for _, item := range items {
		byKey[key(item)] = item
	}
	return func(item T) (T, time.Duration) {
		old, ok := byKey[key(item)]
		if !ok {
			return old, 0
		}
		return old, f.now.Time.Sub(f.before.Time)
	}
}

func (f frame) summary() line {
	s := f.now
	return line{fmt.Sprintf("%s   %s   %s   blocking jobs: %d running, %d queued",
		s.Backend, plural(len(s.Cores), "core"), plural(s.TaskCount, "task"), s.BlockingRunning, s.BlockingQueued), plain}
}

// stalls names the task that holds a core, and counts any further ones.
func (f frame) stalls() (l line, stalled bool) {
	tasks := slices.DeleteFunc(slices.Clone(f.now.Tasks), func(t snapshot.Task) bool { return t.State != core.Stalled })
	if len(tasks) == 0 {
		return line{}, false
	}
	t := tasks[0]
	text := fmt.Sprintf("STALL: core %d is held by %s (%s)", t.Core, t.Name, path.Base(t.Spawned))
	if len(tasks) > 1 {
		text += ", and " + plural(len(tasks)-1, "other core") + " too"
	}
	return line{text, alarm}, true
}

var coreColumns = []column{
	{"CORE", 4, 0}, {"CPU", 3, 2}, {"BUSY", 7, 0}, {"BLOCKED", 7, 0}, {"SPIN", 6, 3}, {"STALLS", 6, 0}, {"TASKS", 6, 0}, {"READY", 5, 0},
	{"POLLS/s", 7, 0}, {"FDS", 6, 1}, {"BUFFERS", 7, 6}, {"OPS/s", 6, 5}, {"SYSCALLS/s", 10, 4},
}

// heavilyBlocked is the share of a core at which the runtime warns too.
const heavilyBlocked = rate(time.Second / 10)

func (f frame) coreRows() []row {
	find := earlier(f, f.before.Cores, func(c snapshot.Core) int { return c.Index })
	var rows []row
	for _, c := range f.now.Cores {
		old, elapsed := find(c)
		cpu, busy, look := absent, growth(old.Busy, c.Busy, elapsed).percent(), plain
		if c.CPU >= 0 {
			cpu = strconv.Itoa(c.CPU)
		}
		blocked := growth(old.Blocked, c.Blocked, elapsed)
		if c.Stalled {
			busy, look = "stalled", alarm
		} else if growth(old.Stalls, c.Stalls, elapsed) > 0 || blocked >= heavilyBlocked {
			look = warning
		}
		rows = append(rows, row{[]string{
			strconv.Itoa(c.Index), cpu, busy, blocked.percent(), growth(old.Spinning, c.Spinning, elapsed).percent(),
			count(float64(c.Stalls)), strconv.Itoa(c.Tasks), strconv.Itoa(c.Runnable),
			growth(old.Polls, c.Polls, elapsed).String(), strconv.Itoa(c.Descriptors), strconv.Itoa(c.BuffersInUse),
			growth(old.Operations, c.Operations, elapsed).String(), growth(old.KernelEntries, c.KernelEntries, elapsed).String(),
		}, look})
	}
	return rows
}

var queueColumns = []column{
	{"CORE", 4, 0}, {"QUEUE", 0, 0}, {"BUSY", 6, 0}, {"TASKS", 6, 0}, {"POLLS/s", 7, 0}, {"SHARES", 6, 1}, {"LATENCY", 7, 2},
}

func (f frame) queueRows() []row {
	find := earlier(f, f.before.Queues, func(q snapshot.Queue) snapshot.Queue { return snapshot.Queue{Core: q.Core, Name: q.Name} })
	var rows []row
	for _, q := range f.now.Queues {
		old, elapsed := find(q)
		busy := growth(old.Busy, q.Busy, elapsed)
		if q.Busy == 0 {
			busy = unknown // a core's only queue is not timed
		}
		rows = append(rows, row{cells: []string{
			strconv.Itoa(q.Core), q.Name, busy.percent(), strconv.Itoa(q.Tasks),
			growth(old.Polls, q.Polls, elapsed).String(), strconv.Itoa(q.Shares), duration(q.Latency),
		}})
	}
	return rows
}

var taskColumns = []column{
	{"CORE", 4, 0}, {"ID", 2, 0}, {"TASK", 0, 0}, {"STATE", 0, 0}, {"BUSY", 6, 0}, {"TIME", 7, 3}, {"POLLS", 6, 1},
	{"AWAITS", 0, 0}, {"WOKEN BY", 0, 2}, {"POLLS/s", 7, 6}, {"QUEUE", 0, 5}, {"SPAWNED", 0, 4},
}

// taskRows lists the tasks in order, where busy means busy since f.before.
func (f frame) taskRows(order snapshot.Order) []row {
	type task struct {
		*snapshot.Task
		busy, polls rate
	}
	find := earlier(f, f.before.Tasks, func(t snapshot.Task) [2]uint64 { return [2]uint64{uint64(t.Core), t.ID} })
	tasks := make([]task, len(f.now.Tasks))
	for i, t := range f.now.Tasks {
		old, elapsed := find(t)
		if old.State == core.Stalled {
			elapsed = 0 // its counters could not be read
		}
		tasks[i] = task{&t, growth(old.Busy, t.Busy, elapsed), growth(old.Polls, t.Polls, elapsed)}
	}
	slices.SortFunc(tasks, func(a, b task) int {
		if order != snapshot.ByBusy || a.State == core.Stalled || b.State == core.Stalled {
			return order.Compare(a.Task, b.Task)
		}
		// Below the 0.1% that is shown, noise would shuffle the idle tasks.
		const step = rate(time.Millisecond)
		return cmp.Or(cmp.Compare(int64(b.busy/step), int64(a.busy/step)), order.Compare(a.Task, b.Task))
	})

	rows := make([]row, len(tasks))
	for i, t := range tasks {
		polls, look := count(float64(t.Polls)), plain
		switch t.State {
		case core.Stalled:
			polls, t.busy, t.polls, look = absent, unknown, unknown, alarm
		case core.Runnable:
			look = active
		}
		rows[i] = row{[]string{
			strconv.Itoa(t.Core), strconv.FormatUint(t.ID, 10), t.Name, string(t.State), t.busy.percent(), duration(t.Busy), polls,
			cmp.Or(t.Awaiting, absent), waker(t.Task), t.polls.String(), t.Queue, path.Base(t.Spawned),
		}, look}
	}
	return rows
}

func waker(t *snapshot.Task) string {
	switch {
	case t.WokenBy == core.NotWoken.String():
		return absent
	case t.WokenBy != core.WokenByTask.String() || t.WokenByTask == 0:
		return t.WokenBy
	case t.WokenByTask == t.ID:
		return "itself"
	}
	return fmt.Sprintf("task %d", t.WokenByTask)
}
