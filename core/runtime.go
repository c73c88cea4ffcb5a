package core

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/host"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/ring/ringdriver"
)

// A Runtime is a set of cores. Its methods may be called from any goroutine.
type Runtime struct {
	config        Config
	world         world.World
	allowed       unix.CPUSet
	backend       BackendInfo
	driverOptions ringdriver.Options
	cores         []*Core
	workers       *reactor.Workers
	unplaced      unplacedQueue
	watchdog      watchdog
	procs         reservation
	failures      failureLog
	census        census
	mainsReturned atomic.Bool // all of them, unasked and with no error

	drainOnce, abortOnce sync.Once
	draining, aborting   chan struct{} // closed as each phase begins
	stopped              chan struct{}
	stopErr              error // set before stopped is closed
}

// Run starts a runtime and is then [Runtime.Run].
//
//go:noinline
func Run(ctx context.Context, config Config, main func(t *Task) error) error {
	rt, err := Start(config)
	if err != nil {
		return err
	}
	return rt.run(ctx, main, coro.CallSite())
}

// Start starts a runtime with no tasks. Stop it with Run or Shutdown.
func Start(config Config) (*Runtime, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	rt := &Runtime{world: world.Current(), draining: make(chan struct{}), aborting: make(chan struct{}), stopped: make(chan struct{})}
	cpus, err := rt.configure(config)
	if err != nil {
		return nil, err
	}
	config = rt.config
	rt.workers = reactor.NewWorkers(config.BlockingThreads)
	rt.census.fell = make(chan struct{}, 1)
	rt.failures.logger, rt.failures.threads = config.Logger, rt.world
	rt.watchdog.resume = make(chan struct{}, 1)
	rt.driverOptions = ringdriver.Options{
		Entries: config.Ring.Entries, Buffers: config.Buffers, WorkerCPUs: &rt.allowed,
		NoMultishot: config.Ring.NoMultishot, NoBufferRing: config.Ring.NoBufferRing,
		NoDeferredTaskWork: config.Ring.NoDeferredTaskWork,
	}
	rt.backend, err = chooseBackend(rt.world, config.Backend, func(level backend.Level) error { return rt.startCores(level, cpus) })
	if err != nil {
		return nil, err
	}
	rt.backend.Features = rt.cores[len(cpus)-1].features // the last ring is the first to shrink
	rt.reserveProcs(true)
	rt.startWatchdog()
	return rt, nil
}

// configure sets rt.config, and returns the CPU of each core.
func (rt *Runtime) configure(config Config) ([]int, error) {
	if stepper, ok := rt.world.(world.Stepper); ok {
		rt.config = config.forStepper(stepper)
		return slices.Repeat([]int{noCPU}, rt.config.Cores), nil
	}
	if inBubble() {
		return nil, errBubble
	}
	allowed, cpus, err := host.Affinity()
	if err != nil {
		return nil, err
	}
	rt.allowed, rt.config = allowed, config.withDefaults(len(cpus), host.This.Quota())
	return config.Placement.assign(host.This, rt.config.Cores, cpus)
}

// startCores starts every core on level, or none.
func (rt *Runtime) startCores(level backend.Level, cpus []int) error {
	clock := reactor.NewClock(rt.world, rt.config.PauseClock)
	stepper, stepped := rt.world.(world.Stepper)
	if !stepped && level.Name != backend.Epoll.Name { // even a probe of io_uring may be fatal there
		rt.driverOptions.LockedShare = ringdriver.LockedShare(len(cpus), rt.driverOptions)
	}
	var cores []*Core
	for index, cpu := range cpus {
		c := newCore(rt, index, cpu)
		var err error
		if stepped {
			err = c.startStepped(stepper, level, clock)
		} else {
			err = c.startThread(level, clock)
		}
		if err != nil {
			for _, c := range cores {
				c.enter(stopped)
				rt.world.Wait(world.Forever, c.exited)
			}
			return err
		}
		cores = append(cores, c)
	}
	rt.cores = cores
	return nil
}

// Backend reports which backend is in use, and why.
func (rt *Runtime) Backend() BackendInfo {
	info := rt.backend
	info.Features = slices.Clone(info.Features)
	return info
}

// Cores returns the runtime's cores, by index.
func (rt *Runtime) Cores() []*Core { return slices.Clone(rt.cores) }

// Run runs main as a task on every core. When all of those have returned, or
// one has failed, or ctx is done, it shuts the runtime down, draining for
// Config.DrainTimeout.
//
// It returns the first error of any main, or else that of Shutdown. Being
// stopped is no error: a main that was aborted may return what its Await did.
//
//go:noinline
func (rt *Runtime) Run(ctx context.Context, main func(t *Task) error) error {
	return rt.run(ctx, main, coro.CallSite())
}

func (rt *Runtime) run(ctx context.Context, main func(t *Task) error, site uintptr) error {
	rt.refuseCore("Run")
	over, stop := context.WithCancel(ctx)
	defer stop()
	var (
		mains    = world.NewGroup(rt.world)
		left     atomic.Int64
		firstErr atomic.Pointer[error]
	)
	left.Store(int64(len(rt.cores)))
	for _, c := range rt.cores {
		h := newGo(main, site)
		h.SetName("main")
		h.task.claim()
		c.spawn(&h.task)
		mains.Go(func() {
			_, err := future.BlockOn(context.Background(), h.Join())
			if h.task.aborted() && errors.Is(err, context.Canceled) || err == ErrStopped {
				err = nil
			}
			if err != nil {
				firstErr.CompareAndSwap(nil, &err)
			}
			if left.Add(-1) == 0 || err != nil {
				stop()
			}
		})
	}
	rt.world.Wait(world.Forever, over.Done(), rt.draining)
	if closed(rt.draining) {
		// Somebody's Shutdown has its own deadline, which mains that return
		// because of it must not cut short.
		rt.world.Wait(world.Forever, ctx.Done(), rt.stopped)
	}
	rt.mainsReturned.Store(ctx.Err() == nil && firstErr.Load() == nil && !closed(rt.draining))
	drain, cancel := world.WithTimeout(context.Background(), rt.world, rt.config.DrainTimeout)
	defer cancel()
	stopErr := rt.Shutdown(drain)
	if stopErr == nil {
		mains.Wait() // else a main may be stuck for good
	}
	return *cmp.Or(firstErr.Load(), &stopErr)
}

func (rt *Runtime) refuseCore(method string) {
	if slices.ContainsFunc(rt.cores, func(c *Core) bool { return c.io.OnCore() }) {
		panic("percore: " + method + " was called from a task, and would wait for that task's own core")
	}
}

func notify(token chan<- struct{}) {
	select {
	case token <- struct{}{}:
	default:
	}
}
