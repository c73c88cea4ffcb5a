package core

import (
	"context"
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/reactor"
)

// timerSlack replaces the kernel's default of 50 µs, by which it may delay a
// sleeping core's timers.
const timerSlack = time.Microsecond

var errBubble = errors.New("percore: a real runtime cannot start in a synctest bubble; " +
	"in a simulation, start it from a host's main function, and not from a task or another goroutine")

// inBubble reports whether the caller is in a synctest bubble, where real cores
// would keep time from passing. Only there does the clock lack a monotonic reading.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore that reading
}

// startThread gives c a thread and a driver, and sets it turning.
func (c *Core) startThread(level backend.Level, clock reactor.Clock) error {
	opened := make(chan error)
	go onOwnThread(func() {
		c.tuneThread()
		err := c.open(level, clock)
		opened <- err
		if err == nil {
			c.live()
		}
	})
	return <-opened
}

// onOwnThread runs f on a thread that ends with it, taking its affinity along.
// The main thread will not do: it cannot end, and its affinity is the process's.
func onOwnThread(f func()) {
	runtime.LockOSThread()
	if unix.Gettid() != os.Getpid() {
		f()
		return
	}
	elsewhere := make(chan struct{})
	go onOwnThread(func() {
		close(elsewhere)
		f()
	})
	<-elsewhere
	runtime.UnlockOSThread()
}

func (c *Core) tuneThread() {
	if c.cpu != noCPU {
		var only unix.CPUSet
		only.Set(c.cpu)
		if unix.SchedSetaffinity(0, &only) != nil {
			c.cpu = noCPU // a sandbox may forbid it; the statistics tell
		}
	}
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0, 0, 0) // timers are merely coarser
	c.threadID = unix.Gettid()
}

// live runs the loop, and runs it again each time a task's panic or Goexit ends
// it. That spares every poll a deferred call.
func (c *Core) live() {
	defer close(c.exited)
	c.reminder.timer = time.AfterFunc(reminderDelay, func() {})
	defer c.reminder.timer.Stop()
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels(coreLabel, c.label)))
	for p := coro.Guard(c.loop); p != nil; p = coro.Guard(c.loop) {
		c.survive(p)
	}
	c.exit()
}

// A reminder keeps a Go timer pending while a core falls asleep. When Go 1.26 stops
// the world, it can miss a thread that is just entering a system call. Every
// goroutine then waits until it looks again: at its next timer, or after a minute.
type reminder struct {
	timer   *time.Timer
	renewAt int64
}

const reminderDelay = 100 * time.Millisecond

// renew sees to it that at least half of reminderDelay is left.
func (r *reminder) renew(now int64) {
	if now >= r.renewAt {
		r.timer.Reset(reminderDelay)
		r.renewAt = now + int64(reminderDelay/2)
	}
}

func yieldCPU() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// procs is what the runtimes of this process have done to GOMAXPROCS.
var procs struct {
	sync.Mutex
	cores, original int
}

// A reservation says whether a runtime's cores count in procs, whose lock guards it.
type reservation struct{ held, ended bool }

// endProcs takes rt's cores away for good.
func (rt *Runtime) endProcs() {
	procs.Lock()
	rt.procs.ended = true
	procs.Unlock()
	rt.reserveProcs(false)
}

// reserveProcs adds rt's cores to those that GOMAXPROCS must exceed, or takes them away.
func (rt *Runtime) reserveProcs(hold bool) {
	if rt.config.KeepGOMAXPROCS {
		return
	}
	procs.Lock()
	defer procs.Unlock()
	if hold == rt.procs.held || hold && rt.procs.ended {
		return
	}
	rt.procs.held = hold
	now := runtime.GOMAXPROCS(0)
	if procs.cores == 0 {
		procs.original = now
	}
	if hold {
		procs.cores += len(rt.cores)
	} else {
		procs.cores -= len(rt.cores)
	}
	want := max(procs.original, procs.cores+1)
	if want != now {
		runtime.GOMAXPROCS(want)
	}
	rt.workers.ShareProcs(want-procs.cores, len(rt.cores))
}
