package kernel

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/world"
)

// A thread is a goroutine that runs when the scheduler says.
//
//	new     -> running   its first step starts the goroutine
//	running -> parked    Wait, which a signal or the timeout makes ready
//	running -> away      it blocks by itself, as in time.Sleep
//	away    -> parked    it wakes, and calls the kernel: see enter
//	parked  -> running   a step
//	running -> ended
//
// A goroutine that the program started counts as a thread from its call of the
// kernel until it is away.
type thread struct {
	turn
	id        int
	name      string // empty if the runtime started it
	body      func() // nil once it has started
	goroutine uintptr
	foreign   bool
	resume    chan struct{}

	parked   bool
	signals  []<-chan struct{}
	deadline time.Duration
	result   int
	callers  [8]uintptr // of Wait, when tracing
}

func (p *Process) newThread() *thread {
	t := &thread{resume: make(chan struct{}, 1), parked: true}
	t.process = p
	t.current = func() bool { return t.goroutine == coro.Self() }
	return t
}

func (k *Kernel) addThread(t *thread) {
	k.spawned++
	t.id = k.spawned
	k.threads = append(k.threads, t)
}

func (k *Kernel) removeThread(t *thread) {
	k.threads = slices.DeleteFunc(k.threads, func(other *thread) bool { return other == t })
}

func (p *Process) spawn(name string, body func()) *thread {
	t := p.newThread()
	t.name, t.body = name, body
	if !p.dead {
		p.k.addThread(t)
	}
	return t
}

// Go implements world.Threads.
func (p *Process) Go(f func()) {
	p.enter()
	p.spawn("", f)
}

// due returns the time from which t can run.
func (t *thread) due() time.Duration {
	if !t.parked {
		return never
	}
	if i := receive(t.signals); i >= 0 {
		t.wake(i)
	}
	return t.deadline
}

func receive(signals []<-chan struct{}) int {
	for i, signal := range signals {
		select {
		case <-signal:
			return i
		default:
		}
	}
	return world.TimedOut
}

func (t *thread) wake(result int) { t.signals, t.deadline, t.result = nil, 0, result }

func (t *thread) step() {
	k := t.process.k
	t.parked, t.signals = false, nil
	k.running = t
	if k.Tracing {
		t.process.host.trace(Step, "runs %v", t)
	}
	if body := t.body; body != nil {
		t.body = nil
		go t.live(body)
		return
	}
	if t.foreign {
		k.removeThread(t)
	}
	t.resume <- struct{}{}
}

func (t *thread) live(body func()) {
	p := t.process
	t.goroutine = coro.Self()
	defer world.Enter(p)()
	returned := false
	defer func() {
		v, stack := recover(), []byte(nil)
		if v != nil {
			stack = debug.Stack()
		}
		p.enter()
		switch {
		case p.k.gone.Load():
			return
		case p.dead:
		case v != nil:
			p.k.Fail("panic", fmt.Sprintf("%s: panic in %v: %v\n%s", p.host.Name, t, v, stack))
		case !returned && t.name != "":
			p.k.Fail("exit", fmt.Sprintf("%s: %v called runtime.Goexit, as testing.T's FailNow and Skip do; report to the Sim instead", p.host.Name, t))
		}
		p.k.removeThread(t)
	}()
	body()
	returned = true
}

func (t *thread) String() string {
	switch {
	case t.foreign:
		return "a goroutine"
	case t.name != "":
		return t.name
	}
	return fmt.Sprint("thread ", t.id)
}

// enter returns when the calling goroutine is the actor that is running.
func (p *Process) enter() {
	k := p.k
	if holder := k.holder.Load(); holder != nil && holder.current() || k.gone.Load() {
		return
	}
	guest := p.newThread()
	guest.goroutine, guest.foreign = coro.Self(), true
	k.door.Lock()
	k.guests = append(k.guests, guest)
	k.door.Unlock()
	k.rouse()
	<-guest.resume
}

// admitGuest schedules the goroutines that wait in enter, and reports whether it
// has run one. It runs those of the program at once, since they may hold a mutex.
func (k *Kernel) admitGuest() bool {
	k.door.Lock()
	guests := k.guests
	k.guests = nil
	k.door.Unlock()
	ran := false
	for _, guest := range guests {
		t := guest
		if i := slices.IndexFunc(k.threads, func(t *thread) bool { return t.goroutine == guest.goroutine }); i >= 0 {
			t = k.threads[i]
			t.resume, t.parked, t.deadline = guest.resume, true, 0
		}
		if t.foreign || t.process.dead {
			k.run(t)
			ran = true
		}
	}
	return ran
}

// Wait implements world.Threads. In a process that has been killed it ends the
// calling goroutine.
func (p *Process) Wait(timeout time.Duration, signals ...<-chan struct{}) int {
	p.enter()
	if i := receive(signals); i >= 0 {
		return i
	}
	k := p.k
	if k.Haunted() {
		runtime.Goexit()
	}
	t := k.running
	if t == nil {
		panic("percore/sim: a task has made a call that blocks its core; await a future, or use core.Blocking")
	}
	t.parked, t.signals, t.deadline, t.result = true, signals, never, world.TimedOut
	if now := k.now(); timeout != world.Forever {
		t.deadline = now + min(timeout, never-now)
	}
	if k.Tracing {
		clear(t.callers[:])
		runtime.Callers(2, t.callers[:])
	}
	if t.foreign {
		k.addThread(t)
	}
	<-t.resume
	if t.process.dead {
		runtime.Goexit()
	}
	return t.result
}

// AfterFunc implements world.Threads.
func (p *Process) AfterFunc(d time.Duration, f func()) (stop func() bool) {
	p.enter()
	t := p.spawn("", f)
	now := p.k.now()
	t.deadline = now + min(max(d, 0), never-now)
	return t.withdraw
}

// OnDone implements world.Threads.
func (p *Process) OnDone(ctx context.Context, f func()) (stop func() bool) {
	p.enter()
	t := p.spawn("", f)
	t.signals, t.deadline = []<-chan struct{}{ctx.Done()}, never
	return t.withdraw
}

// withdraw reports whether it has kept t from starting.
func (t *thread) withdraw() bool {
	t.process.enter()
	if t.body == nil {
		return false
	}
	t.body = nil
	t.process.k.removeThread(t)
	return true
}

// Now implements world.Clock.
func (p *Process) Now() time.Time {
	if holder := p.k.holder.Load(); holder != nil && p.k.readings.Add(1)%busyReadings == 0 && holder.current() && p.k.running == nil {
		sleep(busyTime)
	}
	return time.Now()
}

// Since implements world.Clock.
func (p *Process) Since(t time.Time) time.Duration { return p.Now().Sub(t) }

// Random implements world.World.
func (p *Process) Random() uint64 {
	p.enter()
	return p.k.random.Uint64()
}

// place returns the innermost function outside the seam in which t waits.
func (t *thread) place() string {
	frames := runtime.CallersFrames(t.callers[:])
	for {
		frame, more := frames.Next()
		if !more || !isPlumbing(frame.Function) {
			return cmp.Or(shortName(frame.Function), "the runtime")
		}
	}
}
