package core_test

import (
	"context"
	"iter"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/ring/ringdriver"
)

// A stepper is the least World that can turn cores: a clock and threads, no I/O.
type stepper struct {
	world.World // nil, so that any other call panics
	random      *rand.Rand
	elapsed     time.Duration
	cores       []world.Core
	threads     []*simThread
	running     *simThread
}

type simThread struct {
	resume  func() (struct{}, bool)
	suspend func(struct{}) bool
	signals []<-chan struct{}
	wakeAt  time.Duration
	outcome int
}

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func newStepper(seed uint64) *stepper { return &stepper{random: rand.New(rand.NewPCG(seed, 0))} }

func (s *stepper) Now() time.Time                  { return epoch.Add(s.elapsed) }
func (s *stepper) Since(t time.Time) time.Duration { return s.Now().Sub(t) }
func (s *stepper) CPUs() int                       { return 3 }
func (s *stepper) AddCore(c world.Core)            { s.cores = append(s.cores, c) }
func (s *stepper) Pick(runnable []world.Task) int  { return s.random.IntN(len(runnable)) }
func (s *stepper) Rouse()                          {}
func (s *stepper) Logger() *slog.Logger            { return slog.Default() }
func (s *stepper) Leak([]world.Task, int)          {}

type noIO struct{ poll.Driver }

func (noIO) Poll(time.Duration) bool { return false }
func (noIO) Features() []string      { return nil }
func (noIO) Close()                  {}

func (s *stepper) Level() backend.Level {
	return backend.Level{Name: "stepped", Open: func(*poll.Table, ringdriver.Options) (poll.Driver, error) { return noIO{}, nil }}
}

func (s *stepper) Go(f func()) {
	th := &simThread{wakeAt: s.elapsed}
	th.resume, _ = iter.Pull(func(suspend func(struct{}) bool) {
		defer world.Enter(s)()
		th.suspend = suspend
		f()
	})
	s.threads = append(s.threads, th)
}

func (s *stepper) Wait(timeout time.Duration, signals ...<-chan struct{}) int {
	th := s.running
	th.signals, th.wakeAt = signals, world.Forever
	if timeout != world.Forever {
		th.wakeAt = s.elapsed + timeout
	}
	th.suspend(struct{}{})
	return th.outcome
}

func (s *stepper) unlessStopped(d time.Duration, signal <-chan struct{}, f func()) func() bool {
	pending, stopped := true, make(chan struct{})
	s.Go(func() {
		s.Wait(d, stopped, signal)
		if pending {
			pending = false
			f()
		}
	})
	return func() bool {
		was := pending
		if was {
			pending = false
			close(stopped)
		}
		return was
	}
}

func (s *stepper) AfterFunc(d time.Duration, f func()) func() bool { return s.unlessStopped(d, nil, f) }

func (s *stepper) OnDone(ctx context.Context, f func()) func() bool {
	return s.unlessStopped(world.Forever, ctx.Done(), f)
}

// due is like world.Core's.
func (th *simThread) due(now time.Duration) time.Duration {
	for i, signal := range th.signals {
		select {
		case <-signal:
			th.outcome = i
			return 0
		default:
		}
	}
	th.outcome = world.TimedOut
	if th.wakeAt == world.Forever {
		return world.Forever
	}
	return th.wakeAt - now
}

// run goes on until nothing is left that could happen.
func (s *stepper) run(main func()) {
	s.Go(main)
	for {
		var waits []time.Duration
		for _, th := range slices.Clone(s.threads) {
			wait := th.due(s.elapsed)
			waits = append(waits, wait)
			if wait == 0 {
				s.running = th
				if _, alive := th.resume(); !alive {
					s.threads = slices.DeleteFunc(s.threads, func(other *simThread) bool { return other == th })
				}
			}
		}
		for _, c := range s.cores {
			wait := c.Due()
			waits = append(waits, wait)
			if wait == 0 {
				c.Turn()
			}
		}
		waits = slices.DeleteFunc(waits, func(wait time.Duration) bool { return wait == world.Forever })
		if len(waits) == 0 {
			return
		}
		s.elapsed += slices.Min(waits)
	}
}

func TestSteppedRuntimeRepeatsItselfOnItsWorldsClock(t *testing.T) {
	procs := runtime.GOMAXPROCS(0)
	trace := func(seed uint64) (order []int) {
		s := newStepper(seed)
		s.run(func() {
			assert.NoError(t, core.Run(context.Background(), core.Config{}, func(task *core.Task) error {
				assert.Equal(t, procs, runtime.GOMAXPROCS(0))
				set := core.NewJoinSet[nothing](task)
				for i := range 5 {
					set.Go(func(task *core.Task) (nothing, error) {
						_, _ = core.Sleep(time.Hour).Await(task)
						order = append(order, 10*task.Core().Index()+i)
						return core.Blocking(func(context.Context) (nothing, error) { return nothing{}, nil }).Await(task)
					})
				}
				_, err := set.Wait().Await(task)
				assert.WithinDuration(t, epoch.Add(time.Hour), task.Core().Now(), time.Millisecond)
				return err
			}))
		})
		assert.Empty(t, s.threads)
		return order
	}
	first := trace(1)
	require.Len(t, first, 15)
	assert.Equal(t, first, trace(1))
	assert.NotEqual(t, first, trace(2))
}

func TestSteppedShutdownKeepsItsWorldsTime(t *testing.T) {
	s := newStepper(1)
	var stopErr error
	s.run(func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		config := core.Config{Cores: 1, DrainTimeout: time.Hour, AbortTimeout: time.Minute}
		stopErr = core.Run(ctx, config, func(task *core.Task) error {
			core.Spawn(task, future.Func(func(cx *future.Context, _ bool) future.Poll[nothing] {
				cx.WakerFor("nothing")
				return future.Pending[nothing]()
			}))
			broken := task.Go(func(*core.Task) error { panic("broken") })
			_, err := broken.Join().Await(task)
			assert.ErrorContains(t, err, "broken")
			s.AfterFunc(time.Second, cancel)
			return await(task, coop.Done(ctx))
		})
	})
	assert.ErrorContains(t, stopErr, "which awaits nothing")
	assert.Equal(t, time.Second+time.Hour+time.Minute, s.elapsed)
}

func TestSteppedCoreTellsWhatItsTasksAwaitAndCanBeAbandoned(t *testing.T) {
	s := newStepper(1)
	var unwound, returned bool
	s.run(func() {
		err := core.Run(context.Background(), core.Config{Cores: 1}, func(task *core.Task) error {
			defer func() { unwound = true }()
			return await(task, core.Draining())
		})
		assert.ErrorContains(t, err, "left 1 behind")
		returned = true
	})
	tasks := s.cores[0].Tasks()
	require.Len(t, tasks, 1)
	assert.Equal(t, "shutdown", tasks[0].Awaiting())
	assert.Contains(t, tasks[0].String(), "stepped_test.go")

	s.run(s.cores[0].Abandon)
	assert.True(t, unwound && returned)
	assert.False(t, s.cores[0].Turn())
	assert.Empty(t, s.threads)
}
