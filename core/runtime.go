package core

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/host"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/ring/ringdriver"
)

// A Runtime is a set of cores. Its methods may be called from any goroutine.
type Runtime struct {
	config        Config
	allowed       unix.CPUSet
	backend       BackendInfo
	driverOptions ringdriver.Options
	cores         []*Core
	workers       *reactor.Workers
	unplaced      unplacedQueue
	watchdog      watchdog
	failures      failureLog
	census        census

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
	allowed, cpus, err := host.Affinity()
	if err != nil {
		return nil, err
	}
	config = config.withDefaults(len(cpus), host.This.Quota())
	cpus, err = config.Placement.assign(host.This, config.Cores, cpus)
	if err != nil {
		return nil, err
	}
	rt := &Runtime{
		config: config, allowed: allowed, workers: reactor.NewWorkers(config.BlockingThreads),
		draining: make(chan struct{}), aborting: make(chan struct{}), stopped: make(chan struct{}),
	}
	rt.census.fell = make(chan struct{}, 1)
	rt.failures.logger = config.Logger
	rt.watchdog.resume = make(chan struct{}, 1)
	rt.driverOptions = ringdriver.Options{
		Entries: config.Ring.Entries, Buffers: config.Buffers, WorkerCPUs: &rt.allowed,
		NoMultishot: config.Ring.NoMultishot, NoBufferRing: config.Ring.NoBufferRing,
		NoDeferredTaskWork: config.Ring.NoDeferredTaskWork,
	}
	rt.backend, err = chooseBackend(config.Backend, func(level backend.Level) error { return rt.startCores(level, cpus) })
	if err != nil {
		return nil, err
	}
	rt.backend.Features = rt.cores[len(cpus)-1].features // the last ring is the first to shrink
	rt.reserveProcs(+1)
	if config.StallThreshold > 0 {
		go newWatch(rt).run()
	}
	return rt, nil
}

// startCores starts every core on level, or none.
func (rt *Runtime) startCores(level backend.Level, cpus []int) error {
	clock := reactor.NewClock(rt.config.PauseClock)
	if level.Name != backend.Epoll.Name { // even a probe of io_uring may be fatal there
		rt.driverOptions.LockedShare = ringdriver.LockedShare(len(cpus), rt.driverOptions)
	}
	var cores []*Core
	for index, cpu := range cpus {
		c := newCore(rt, index, cpu)
		if err := c.start(level, clock); err != nil {
			for _, c := range cores {
				c.enter(stopped)
				<-c.exited
			}
			return err
		}
		cores = append(cores, c)
	}
	rt.cores = cores
	return nil
}

// procs is what the runtimes of this process have done to GOMAXPROCS.
var procs struct {
	sync.Mutex
	cores, original int
}

// reserveProcs adds rt's cores to those that GOMAXPROCS must exceed, or with a
// negative sign takes them away.
func (rt *Runtime) reserveProcs(sign int) {
	if rt.config.KeepGOMAXPROCS {
		return
	}
	procs.Lock()
	defer procs.Unlock()
	now := runtime.GOMAXPROCS(0)
	if procs.cores == 0 {
		procs.original = now
	}
	procs.cores += sign * len(rt.cores)
	if want := max(procs.original, procs.cores+1); want != now {
		runtime.GOMAXPROCS(want)
	}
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
		mains    sync.WaitGroup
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
	select {
	case <-over.Done():
	case <-rt.draining:
	}
	if closed(rt.draining) {
		// Somebody's Shutdown has its own deadline, which mains that return
		// because of it must not cut short.
		select {
		case <-ctx.Done():
		case <-rt.stopped:
		}
	}
	drain, cancel := context.WithTimeout(context.Background(), rt.config.DrainTimeout)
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
