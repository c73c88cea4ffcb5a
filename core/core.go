package core

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/reactor"
)

// timerSlack replaces the kernel's default of 50 µs, by which it may delay a
// sleeping core's timers.
const timerSlack = time.Microsecond

// A Core is one thread of a runtime. Its methods may be called from any
// goroutine, unless they say otherwise.
type Core struct {
	// These never change once the core has started.
	runtime  *Runtime
	index    int
	cpu      int
	label    string // marks its goroutines in profiles
	features []string
	thread   *coro.Thread
	threadID int
	exited   chan struct{}

	// These are the core's own.
	cx           future.Context
	tasks        []*task // task.index points here
	ranks        [2]int  // counts the tasks of each rank
	trimmer      *time.Timer
	scheduler    scheduler
	spinner      spinner
	catchUp      catchUp
	phase        phase
	phaseWaiters list.Queue[future.Waker]
	locals       map[localKey]any
	stats        CoreStats
	source       WakeSource // of the wakes now being made
	idleTime     int64
	traceUntil   int64
	leftBehind   []string // read once exited is closed

	// These the core writes and other threads read.
	current    atomic.Pointer[task]
	turns      atomic.Uint64
	idleBefore atomic.Int64 // idleTime as the turn began

	io reactor.Reactor

	// These other threads write.
	woken     list.Stack[*task]
	stalls    atomic.Uint64
	blocked   atomic.Int64
	published published
}

// coresMade numbers the cores of all runtimes.
var coresMade atomic.Uint64

func newCore(rt *Runtime, index, cpu int) *Core {
	c := &Core{
		runtime: rt, index: index, cpu: cpu, label: strconv.FormatUint(coresMade.Add(1), 10),
		exited: make(chan struct{}), locals: map[localKey]any{},
		spinner: spinner{limit: int64(rt.config.Spin)},
	}
	c.thread, c.io.Scheduler, c.io.Pool.Keep = c.io.Thread(), c, rt.config.Buffers
	c.cx = *c.io.NewContext()
	c.io.Log = c.log()
	c.thread.TrimLater = c.trimLater
	c.scheduler.init(c)
	return c
}

// Of returns the core that is polling with cx, for a hand-written future that
// wants to spawn or to read the clock. It panics under any other executor.
func Of(cx *future.Context) *Core { return reactor.From(cx).Scheduler.(*Core) }

// Index returns the core's place in [Runtime.Cores].
func (c *Core) Index() int { return c.index }

// Runtime returns the runtime that c is part of.
func (c *Core) Runtime() *Runtime { return c.runtime }

// Now returns the time by the runtime's clock, which differs from time.Now only
// under Config.PauseClock. It must be called on the core.
func (c *Core) Now() time.Time {
	c.io.CheckCaller("Core.Now")
	if c.io.Paused() {
		return c.io.Time(c.io.Now())
	}
	return time.Now()
}

func (c *Core) log() *slog.Logger { return c.runtime.config.Logger.With("core", c.index) }

// start gives c a thread and a driver, and sets it turning.
func (c *Core) start(level backend.Level, clock reactor.Clock) error {
	opened := make(chan error)
	go onOwnThread(func() {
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

func (c *Core) open(level backend.Level, clock reactor.Clock) (err error) {
	if c.cpu != noCPU {
		var only unix.CPUSet
		only.Set(c.cpu)
		if unix.SchedSetaffinity(0, &only) != nil {
			c.cpu = noCPU // a sandbox may forbid it; the statistics tell
		}
	}
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0, 0, 0) // timers are merely coarser
	c.threadID = unix.Gettid()
	c.io.Driver, err = level.Open(&c.io.Table, c.runtime.driverOptions)
	if err != nil {
		return err
	}
	c.features = c.io.Driver.Features()
	if err := c.io.Open(clock, c.runtime.workers); err != nil {
		return err
	}
	c.publish(true)
	return nil
}

// live runs the loop, and runs it again each time a task's panic or Goexit ends
// it. That spares every poll a deferred call.
func (c *Core) live() {
	defer close(c.exited)
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels(coreLabel, c.label)))
	for p := coro.Guard(c.loop); p != nil; p = coro.Guard(c.loop) {
		c.thread.Claim()
		t := c.current.Swap(nil)
		if t == nil {
			panic(p) // the runtime's own
		}
		c.panicked(t, p)
	}
	c.exit()
}
