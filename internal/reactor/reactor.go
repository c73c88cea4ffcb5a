// Package reactor is the part of a core that sockets, files and timers talk to:
// its driver, its clock, its inbox and the workers for blocking jobs. It knows
// nothing of tasks. [From] finds it in the Context of a poll.
//
// Only methods that say so may be called from another goroutine.
package reactor

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor/wheel"
	"github.com/percore/percore/internal/world"
)

// closeTimeout bounds the wait for the kernel to end cancelled requests. A stepped
// core cannot wait, and polls closePolls times.
const (
	closeTimeout = 2 * time.Second
	closePolls   = 1000
)

// A Reactor is one core's window on the world.
type Reactor struct {
	poll.Table
	Clock
	// Scheduler is the core that turns this reactor, of a type declared above.
	Scheduler any
	// Log is the runtime's logger.
	Log *slog.Logger
	// Shelved counts the connections that are idle in pools, and so are nobody's leak.
	Shelved int

	thread      coro.Thread
	workers     *Workers
	outstanding int                 // jobs and file operations
	resources   map[Resource]uint64 // with the order in which they came
	tracked     uint64
	ownFDs      int // of the reactor and the driver

	Timers wheel.Wheel // also keeps other threads' writes to inbox off the lines above
	inbox
}

// A Resource is something outside the Table, such as a file, that must not
// outlive its core.
type Resource interface {
	// Release frees the resource at once. It is called on the core as it stops.
	Release()
}

// Open readies r, whose Driver and World have been set. If it fails, it closes the driver.
func (r *Reactor) Open(clock Clock, workers *Workers) error {
	r.Clock, r.workers, r.resources = clock, workers, map[Resource]uint64{}
	r.doorbell.stepper, _ = r.World.(world.Stepper)
	if r.stepped() {
		return nil
	}
	if err := r.doorbell.open(&r.Table); err != nil {
		r.Driver.Close()
		return err
	}
	r.ownFDs = r.Unclosed()
	return nil
}

func (r *Reactor) stepped() bool { return r.doorbell.stepper != nil }

// From returns the reactor of the core that is polling with cx.
func From(cx *future.Context) *Reactor {
	id, ok := cx.Host().(coro.ThreadID)
	if !ok {
		panic("percore: this future needs a core: await it in a task, not with BlockOn or another executor")
	}
	return coro.ThreadOf(id).Owner.(*Reactor)
}

// WorldOf returns the World of whoever is polling with cx, be it a core or not.
func WorldOf(cx *future.Context) world.World {
	if _, onCore := cx.Host().(coro.ThreadID); onCore {
		return From(cx).World
	}
	return world.Current()
}

// Check panics unless cx belongs to r. What names the thing being used.
func (r *Reactor) Check(cx *future.Context, what string) {
	if id, _ := cx.Host().(coro.ThreadID); id != r.thread.ID() {
		panicAway(what)
	}
}

// CheckCaller panics unless it is called on r's core.
func (r *Reactor) CheckCaller(what string) {
	if !r.OnCore() {
		panicAway(what)
	}
}

func panicAway(what string) {
	panic("percore: " + what + " was used away from the core that it belongs to")
}

// OnCore reports whether the caller, who may be any goroutine, is r's core.
func (r *Reactor) OnCore() bool { return r.thread.Current() }

// NewContext returns a Context in which From finds r.
func (r *Reactor) NewContext() *future.Context {
	r.thread.Owner, r.thread.Host = r, r.thread.ID()
	return future.NewContext(nil, r.thread.Host)
}

// Thread returns the state that the core shares with the future it polls.
func (r *Reactor) Thread() *coro.Thread { return &r.thread }

// Track makes r release res when it stops, unless Untrack comes first.
func (r *Reactor) Track(res Resource) {
	r.tracked++
	r.resources[res] = r.tracked
}

// Untrack undoes Track.
func (r *Reactor) Untrack(res Resource) { delete(r.resources, res) }

// Descriptors counts the descriptors and resources that users have not closed.
func (r *Reactor) Descriptors() int { return max(r.Unclosed()-r.ownFDs, 0) + len(r.resources) }

// Close releases everything, after CloseInbox. It waits for the kernel to let
// go of each descriptor, so that ports can be bound again at once.
func (r *Reactor) Close() {
	r.Driver.Poll(0) // a queued file operation must not meet a closed descriptor
	older := func(a, b Resource) int { return cmp.Compare(r.resources[a], r.resources[b]) }
	for _, res := range slices.SortedFunc(maps.Keys(r.resources), older) {
		res.Release()
	}
	clear(r.resources)
	r.CloseAll()
	if r.stepped() {
		for polls := 0; r.Table.Open() > 0 && polls < closePolls; polls++ {
			r.Driver.Poll(0)
		}
	} else {
		for end := Add(r.Elapsed(), closeTimeout); r.Table.Open() > 0 && r.Elapsed() < end; {
			r.Driver.Poll(time.Millisecond)
		}
	}
	r.Driver.Close()
}
