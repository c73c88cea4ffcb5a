package core

import (
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/reactor"
)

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
	tasks        []*task     // task.index points here
	ranks        [2]int      // counts the tasks of each rank
	stopTrim     func() bool // nil until trimLater is called
	scheduler    scheduler
	spinner      spinner
	reminder     reminder
	catchUp      catchUp
	lull         lull // under a paused clock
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
	c.thread, c.io.Scheduler, c.io.Buffers.Keep = c.io.Thread(), c, rt.config.Buffers
	c.io.World = rt.world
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
// under Config.PauseClock and in a simulation. It must be called on the core.
func (c *Core) Now() time.Time {
	c.io.CheckCaller("Core.Now")
	if c.io.Paused() {
		return c.io.Time(c.io.Now())
	}
	return c.io.World.Now()
}

func (c *Core) log() *slog.Logger { return c.runtime.config.Logger.With("core", c.index) }

// open gives c its driver.
func (c *Core) open(level backend.Level, clock reactor.Clock) error {
	driver, err := level.Open(&c.io.Table, c.runtime.driverOptions)
	if err != nil {
		return err
	}
	c.io.Driver, c.features = driver, driver.Features()
	if err := c.io.Open(clock, c.runtime.workers); err != nil {
		return err
	}
	c.publish(true)
	return nil
}

// survive makes p, which cut a turn short, the result of the task that raised it.
func (c *Core) survive(p *coro.Panic) {
	c.thread.Claim()
	t := c.current.Swap(nil)
	if t == nil {
		panic(p) // the runtime's own
	}
	c.panicked(t, p)
}
