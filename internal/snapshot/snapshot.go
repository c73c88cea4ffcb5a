// Package snapshot is the JSON document that the inspector serves and that
// percore top reads. Durations are in nanoseconds.
package snapshot

import (
	"cmp"
	"time"

	"github.com/percore/percore/core"
)

// MaxRows is the most items of one kind, cores apart, that a Snapshot lists.
const MaxRows = 1000

// A Snapshot is one look at a runtime. Its counters count from the start.
type Snapshot struct {
	// Time is when the counters were read, by the inspected program's clock.
	Time    time.Time `json:"time"`
	Backend string    `json:"backend"`

	BlockingRunning int `json:"blocking_running"`
	BlockingQueued  int `json:"blocking_queued"`
	// QueueCount and TaskCount include those that are not listed.
	QueueCount int `json:"queue_count"`
	TaskCount  int `json:"task_count"`

	Cores  []Core  `json:"cores"`
	Queues []Queue `json:"queues"`
	Tasks  []Task  `json:"tasks"`

	// Proxy is nil unless the program is a proxy.
	Proxy *Proxy `json:"proxy,omitempty"`
}

// A Core is a part of core.CoreStats.
type Core struct {
	Index int `json:"index"`
	CPU   int `json:"cpu"`
	// Stalled means that a task kept the core from answering.
	Stalled       bool          `json:"stalled"`
	Tasks         int           `json:"tasks"`
	Runnable      int           `json:"runnable"`
	Descriptors   int           `json:"descriptors"`
	BuffersInUse  int           `json:"buffers_in_use"`
	Polls         uint64        `json:"polls"`
	Stalls        uint64        `json:"stalls"`
	KernelEntries uint64        `json:"kernel_entries"`
	Operations    uint64        `json:"operations"`
	Busy          time.Duration `json:"busy_ns"`
	Spinning      time.Duration `json:"spinning_ns"`
	Blocked       time.Duration `json:"blocked_ns"`
}

// A Queue is the sum of the queues of one core that have the same name.
type Queue struct {
	Core   int    `json:"core"`
	Name   string `json:"name"`
	Shares int    `json:"shares"`
	// Latency is the tightest of their targets, or zero.
	Latency time.Duration `json:"latency_ns"`
	Tasks   int           `json:"tasks"`
	Polls   uint64        `json:"polls"`
	Busy    time.Duration `json:"busy_ns"`
}

// A Task is a core.TaskStats.
type Task struct {
	Core        int            `json:"core"`
	ID          uint64         `json:"id"`
	Name        string         `json:"name"`
	Spawned     string         `json:"spawned"`
	Queue       string         `json:"queue"`
	State       core.TaskState `json:"state"`
	Awaiting    string         `json:"awaiting,omitempty"`
	Polls       uint64         `json:"polls"`
	Busy        time.Duration  `json:"busy_ns"`
	WokenBy     string         `json:"woken_by"`
	WokenByTask uint64         `json:"woken_by_task,omitempty"`
}

// An Order is a value of the inspector's parameter "sort".
type Order string

// The orders. Counts fall, and the others rise.
const (
	ByBusy  Order = "busy"
	ByPolls Order = "polls"
	ByName  Order = "name"
	ByID    Order = "id"
)

// Compare orders two tasks by o, but stalled tasks before all others.
func (o Order) Compare(a, b *Task) int {
	if stalled := a.State == core.Stalled; stalled != (b.State == core.Stalled) {
		if stalled {
			return -1
		}
		return +1
	}
	var order int
	switch o {
	case ByBusy:
		// Polls decide at the first look, when no task has been timed yet.
		order = cmp.Or(cmp.Compare(b.Busy, a.Busy), cmp.Compare(b.Polls, a.Polls))
	case ByPolls:
		order = cmp.Compare(b.Polls, a.Polls)
	case ByName:
		order = cmp.Compare(a.Name, b.Name)
	}
	return cmp.Or(order, cmp.Compare(a.Core, b.Core), cmp.Compare(a.ID, b.ID))
}
