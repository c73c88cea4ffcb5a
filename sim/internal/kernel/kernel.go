// Package kernel is the simulated world: hosts, their sockets and descriptors,
// the network between them, and the scheduler that runs their cores and threads.
//
// A Kernel lives in a testing/synctest bubble, whose clock is its own. One actor
// runs at a time, a core for a turn or a thread until it blocks, and only that
// actor may touch the Kernel. Every way in therefore calls enter, where any other
// goroutine waits to be scheduled.
package kernel

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/percore/percore/sim/internal/choice"
)

const (
	// Running takes no time, except that every busySteps steps in a row, and every
	// busyReadings of the clock in one step, take busyTime. So a task that yields
	// or computes in a loop lets time pass.
	busySteps    = 64
	busyReadings = 256
	busyTime     = 250 * time.Microsecond
	// endlessSteps in a row, with never a moment's rest, are taken for a loop.
	endlessSteps = 1 << 20
)

// Options describe one run.
type Options struct {
	Seed      uint64
	Choices   *choice.Source
	Faults    Faults
	TimeLimit time.Duration
	Tracing   bool
	// Progress counts steps, for a watchdog outside the bubble.
	Progress *atomic.Uint64
}

// A Failure is what ended a run early.
type Failure struct {
	// Kind is the same for failures that have the same cause.
	Kind    string
	Message string
}

// A Kernel is one run.
type Kernel struct {
	Options
	// These are the results, to be read when Run has returned.
	Failure *Failure
	Steps   int
	Trace   []Line
	Crashed bool // goroutines of a host may have been left behind

	began  time.Time
	random *rand.Rand
	order  *choice.Stream
	hosts  []*Host
	names  map[string][]netip.Addr
	links  map[[2]*Host]*link
	script *Process // of the thread that Run starts

	events    eventQueue
	scheduled uint64
	cores     []*core
	threads   []*thread
	spawned   int
	runnable  []actor
	running   *thread // nil while a core runs
	busy      int     // steps since the last rest
	over      bool

	// Other goroutines touch these.
	gone     atomic.Bool // nothing is scheduled any more
	holder   atomic.Pointer[turn]
	readings atomic.Int32
	roused   chan struct{}
	door     sync.Mutex
	guests   []*thread
}

// An actor is a core or a thread.
type actor interface {
	state() *turn
	step()
}

// A turn is what the scheduler keeps for any actor.
type turn struct {
	process   *Process
	current   func() bool // reports whether the calling goroutine is the actor
	since     int         // the step since which it has been runnable, or zero
	notBefore time.Duration
}

func (t *turn) state() *turn { return t }

// New returns a Kernel with no hosts. It must be called in a bubble.
func New(o Options) *Kernel {
	k := &Kernel{
		Options: o, began: time.Now(), random: rand.New(rand.NewPCG(o.Seed, 2)), order: o.Choices.Stream("order", ""),
		names: map[string][]netip.Addr{}, links: map[[2]*Host]*link{}, roused: make(chan struct{}, 1),
	}
	k.script = k.newHost("test", 1).process
	k.script.host.faults = 0
	return k
}

// Script returns the process in which Run calls its function.
func (k *Kernel) Script() *Process { return k.script }

// Enter returns once the caller may use k.
func (k *Kernel) Enter() { k.script.enter() }

// Run calls script on a thread, and schedules until that has returned or the run
// has failed. Then it ends every core and thread.
func (k *Kernel) Run(script func()) {
	finished := false
	k.script.spawn("the scenario", func() {
		script()
		k.Enter()
		finished = true
	})
	for !finished && k.Failure == nil {
		k.advance()
	}
	k.dismantle()
}

// Fail ends the run after this step, unless it has failed already.
func (k *Kernel) Fail(kind, message string) {
	if k.Failure == nil && !k.over {
		k.Failure = &Failure{kind, message}
	}
}

func (k *Kernel) now() time.Duration { return time.Since(k.began) }

// advance takes one step, or else waits for the time of the next.
func (k *Kernel) advance() {
	k.Progress.Add(1)
	k.readings.Store(0)
	now := k.now()
	if now >= k.TimeLimit {
		k.Fail("time limit", fmt.Sprintf("the scenario has not ended after %v of simulated time\n%s", k.TimeLimit, k.Waiting()))
		return
	}
	if k.admitGuest() {
		return
	}
	for len(k.events) > 0 && k.events[0].when <= now {
		heap.Pop(&k.events).(*event).fire()
	}
	next := k.gather(now)
	if len(k.runnable) == 0 {
		k.rest(now, next)
		return
	}
	a := k.choose()
	if delay := a.state().process.host.delay(slowStep); delay > 0 {
		a.state().notBefore = now + delay
		return
	}
	k.run(a)
	k.busy++
	switch {
	case k.busy == endlessSteps:
		k.Fail("endless loop", fmt.Sprintf("for %d steps, something has always been runnable\n%s", k.busy, k.Waiting()))
	case k.busy%busySteps == 0:
		sleep(busyTime)
	}
}

// never is later than any other time.
const never = time.Duration(1<<63 - 1)

// gather lists the actors that can run, and returns when that may next change.
func (k *Kernel) gather(now time.Duration) (next time.Duration) {
	k.runnable, next = k.runnable[:0], never
	consider := func(a actor, t *turn, due time.Duration) {
		due = max(due, t.notBefore, t.process.host.pausedUntil)
		if due > now {
			next = min(next, due)
			return
		}
		if t.since == 0 {
			t.since = k.Steps + 1
		}
		k.runnable = append(k.runnable, a)
	}
	for _, t := range k.threads {
		consider(t, &t.turn, t.due())
	}
	for _, c := range k.cores {
		consider(c, &c.turn, c.due(now))
	}
	if len(k.events) > 0 {
		next = min(next, k.events[0].when)
	}
	return next
}

// choose returns the actor that has waited longest, or now and then another.
func (k *Kernel) choose() actor {
	if len(k.runnable) == 1 {
		return k.runnable[0]
	}
	slices.SortStableFunc(k.runnable, func(a, b actor) int { return a.state().since - b.state().since })
	return k.runnable[k.order.Rarely(4, len(k.runnable)-1)]
}

// run lets a take a step, and any goroutine that it has woken run until it blocks.
func (k *Kernel) run(a actor) {
	k.Steps++
	t := a.state()
	t.since = 0
	k.holder.Store(t)
	a.step()
	synctest.Wait()
	k.holder.Store(nil)
}

// rest lets time pass until next, unless a goroutine or a timer of the program's
// own makes work sooner.
func (k *Kernel) rest(now, next time.Duration) {
	k.busy = 0
	select {
	case <-k.roused: // every goroutine is blocked, and gather has seen what they did
	default:
	}
	if next-now < time.Millisecond { // too short to be worth watching
		sleep(next - now)
		return
	}
	timer := time.NewTimer(min(next, k.TimeLimit) - now)
	defer timer.Stop()
	timedOut := k.watch(timer.C)
	synctest.Wait()
	if timedOut && next == never {
		k.Fail("deadlock", fmt.Sprintf("deadlock at %v: nothing can run, and no timer is set\n%s", now, k.Waiting()))
	}
}

// sleep also waits for the goroutines that wake at the same moment.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// watch waits for timeout, for Rouse, or for a signal that a thread awaits.
func (k *Kernel) watch(timeout <-chan time.Time) (timedOut bool) {
	type signal struct {
		thread *thread
		index  int
	}
	receive := func(c any) reflect.SelectCase {
		return reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(c)}
	}
	cases := []reflect.SelectCase{receive(timeout), receive(k.roused)}
	signals := make([]signal, len(cases))
	for _, t := range k.threads {
		for i, c := range t.signals {
			if c != nil {
				cases, signals = append(cases, receive(c)), append(signals, signal{t, i})
			}
		}
	}
	chosen, _, _ := reflect.Select(cases)
	if s := signals[chosen]; s.thread != nil {
		s.thread.wake(s.index)
	}
	return chosen == 0
}

func (k *Kernel) rouse() {
	select {
	case k.roused <- struct{}{}:
	default:
	}
}

// dismantle ends all that is left, so that the bubble can.
func (k *Kernel) dismantle() {
	k.over = true
	for _, h := range k.hosts {
		if h.process != nil {
			h.process.kill()
		}
	}
	for k.admitGuest() {
	}
	k.gone.Store(true)
}

// An event is something that the kernel itself does at a certain time.
type event struct {
	when  time.Duration
	order uint64
	index int // in the queue, or -1
	fire  func()
}

func (k *Kernel) after(d time.Duration, fire func()) *event {
	k.scheduled++
	now := k.now()
	e := &event{when: now + min(d, never-now), order: k.scheduled, fire: fire}
	heap.Push(&k.events, e)
	return e
}

// cancel reports whether e, which may be nil, was still to come.
func (k *Kernel) cancel(e *event) bool {
	if e == nil || e.index < 0 {
		return false
	}
	heap.Remove(&k.events, e.index)
	return true
}

type eventQueue []*event

func (q eventQueue) Len() int { return len(q) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].when < q[j].when || q[i].when == q[j].when && q[i].order < q[j].order
}

func (q eventQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *eventQueue) Push(e any) {
	e.(*event).index = len(*q)
	*q = append(*q, e.(*event))
}

func (q *eventQueue) Pop() any {
	last := len(*q) - 1
	e := (*q)[last]
	*q, e.index = (*q)[:last], -1
	return e
}
