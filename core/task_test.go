package core_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

func TestJoinGivesTheResultAgainAndAgain(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		h := core.Spawn(task, future.Ready(7, errBroken))
		assert.False(t, h.Finished(), "Spawn does not poll")
		for range 3 {
			value, err := h.Join().Await(task)
			assert.Equal(t, 7, value)
			assert.Equal(t, errBroken, err)
		}
	})
}

func TestOneJoinWaitsAtATimeAndCancellingItSparesTheTask(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		h := core.Spawn(task, core.Sleep(time.Hour))
		first := core.Spawn(task, h.Join())
		require.NoError(t, yield(task))
		assert.ErrorContains(t, await(task, h.Join()), "two Joins")
		first.Abort()
		assert.ErrorIs(t, await(task, first.Join()), context.Canceled)
		assert.NoError(t, await(task, h.Join()))
	})
}

func TestJoinsThatComeAndGoRaceWithTheEndOfTheTask(t *testing.T) {
	coretest.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		other := task.Core().Runtime().Cores()[1]
		for i := range scaled(500) {
			h := core.Spawn(other, future.Ready(i, nil))
			for range i % 8 {
				_, _ = core.Timeout(0, h.Join()).Await(task)
			}
			value, err := core.Timeout(patience, h.Join()).Await(task)
			require.NoError(t, err)
			require.Equal(t, i, value)
		}
	})
}

func TestAbortedTaskUnwindsAndEveryLaterAwaitFails(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		for _, started := range []bool{false, true} {
			var inDefer error
			h := task.Go(func(task *core.Task) error {
				defer func() { inDefer = sleep(task, 0) }()
				return waitForAbort(task)
			})
			if started {
				require.NoError(t, yield(task))
			}
			h.Abort()
			assert.ErrorIs(t, await(task, h.Join()), context.Canceled)
			assert.ErrorIs(t, inDefer, context.Canceled, "started: %v", started)
		}
	})
}

func TestCoreOutlivesPanicAndGoexit(t *testing.T) {
	for want, end := range map[error]func(){errBroken: func() { panic(errBroken) }, coro.ErrGoexit: runtime.Goexit} {
		culprits := map[string]func(*core.Task) *core.JoinHandle[nothing]{
			"straight-line": func(task *core.Task) *core.JoinHandle[nothing] {
				return task.Go(func(task *core.Task) error { _ = yield(task); end(); return nil })
			},
			"hand-written and already woken": func(task *core.Task) *core.JoinHandle[nothing] {
				return core.Spawn(task, future.Func(func(cx *future.Context, _ bool) future.Poll[nothing] {
					cx.Waker().Wake()
					end()
					return future.Pending[nothing]()
				}))
			},
			"blocking": func(task *core.Task) *core.JoinHandle[nothing] {
				return core.SpawnBlocking(task, func(context.Context) (nothing, error) { end(); return nothing{}, nil })
			},
		}
		rt, log := start(t, core.Config{})
		on(t, rt.Cores()[0], func(task *core.Task) {
			thread := unix.Gettid()
			for name, spawn := range culprits {
				var p *core.PanicError
				if assert.ErrorAs(t, await(task, spawn(task).Join()), &p, name) {
					assert.Equal(t, want, p.Value, name)
					assert.Contains(t, p.Error(), "TestCoreOutlivesPanicAndGoexit", name)
				}
				assert.NoError(t, sleep(task, time.Microsecond))
				assert.Equal(t, thread, unix.Gettid())
			}
		})
		assert.NoError(t, abort(rt))
		assert.Zero(t, rt.Stats().Cores[0].Runnable)
		assert.Empty(t, log.String(), "a panic that is joined is not logged")
	}
}

func TestPanicThatNobodyJoinsIsLogged(t *testing.T) {
	rt, log := start(t, core.Config{})
	h, site := rt.Go(func(task *core.Task) error { task.SetName("loner"); panic("boom") }), here()
	eventually(t, "it ends", h.Finished)
	for _, want := range []string{"a task panicked", "task=loner", site, "panic=boom", "TestPanicThatNobodyJoinsIsLogged"} {
		assert.Contains(t, log.String(), want)
	}
}

func TestForgottenWakerIsReportedOnce(t *testing.T) {
	rt, log := start(t, core.Config{AbortTimeout: time.Millisecond})
	on(t, rt.Cores()[0], func(task *core.Task) {
		h := core.Spawn(task, future.Func(func(*future.Context, bool) future.Poll[int] {
			return future.Pending[int]()
		}))
		h.SetName("forgetful")
		_ = yield(task)
		h.Abort()
		_ = yield(task)
	})
	assert.Equal(t, 1, strings.Count(log.String(), "nothing can wake it"))
	assert.Contains(t, log.String(), "task=forgetful")
}

func TestContextEndsWithAbortOrWithTheTask(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		var ctx context.Context
		require.NoError(t, await(task, task.Go(func(task *core.Task) error {
			ctx = task.Context()
			return ctx.Err()
		}).Join()))
		assert.Error(t, ctx.Err())

		for _, started := range []bool{false, true} {
			h := task.Go(func(task *core.Task) error {
				ctx := task.Context()
				_ = waitForAbort(task)
				return ctx.Err()
			})
			if started {
				require.NoError(t, yield(task))
			}
			h.Abort()
			assert.Error(t, await(task, h.Join()))
		}
	})
}

func TestMisuseNamesTheMistake(t *testing.T) {
	const foreign, away = "outside the function it was given to", "away from the core"
	rt, _ := start(t, core.Config{Cores: 2})
	on(t, rt.Cores()[0], func(parent *core.Task) {
		c, set, queue := parent.Core(), core.NewJoinSet[int](parent), parent.Core().NewQueue(core.QueueConfig{})
		ticks := core.NewInterval(time.Hour)
		core.Spawn(parent, ticks.Tick())
		set.Go(func(task *core.Task) (int, error) { return 0, waitForAbort(task) })
		core.Spawn(parent, set.Next())
		_ = yield(parent)
		for i, m := range []struct {
			core   int
			misuse func(*core.Task)
			want   string
		}{
			{0, func(*core.Task) { _ = yield(parent) }, foreign},
			{0, func(*core.Task) { parent.Context() }, foreign},
			{0, func(*core.Task) { core.NewJoinSet[int](parent) }, foreign},
			{1, func(*core.Task) { c.Now() }, away},
			{1, func(*core.Task) { c.NewQueue(core.QueueConfig{}) }, away},
			{1, func(*core.Task) { queue.Close() }, away},
			{1, func(*core.Task) { set.Close() }, away},
			{1, func(*core.Task) { new(core.Local[int]).Get(c) }, away},
			{1, func(task *core.Task) { _ = await(task, ticks.Tick()) }, away},
			{0, func(task *core.Task) { _ = await(task, ticks.Tick()) }, "two Ticks"},
			{0, func(task *core.Task) { _ = await(task, set.Wait()) }, "two futures are waiting"},
			{0, func(*core.Task) { core.NewInterval(0) }, "must be positive"},
			{0, func(*core.Task) { c.NewQueue(core.QueueConfig{Shares: -1}) }, "Shares is -1"},
			{0, func(*core.Task) { _ = abort(rt) }, "Shutdown was called from a task"},                  //percore:ok the panic is what is tested
			{0, func(*core.Task) { rt.Tasks(t.Context()) }, "Tasks was called from a task"},             //percore:ok the panic is what is tested
			{0, func(*core.Task) { _ = rt.Run(t.Context(), succeed) }, "Run was called from a task"},    //percore:ok the panic is what is tested
			{0, func(*core.Task) { _, _ = future.BlockOn(t.Context(), core.Sleep(1)) }, "needs a core"}, //percore:ok the panic is what is tested
			{0, twice(core.Sleep(0)), polledAfterReady},
			{0, twice(core.NewInterval(1).Tick()), polledAfterReady},
			{0, twice(parent.Go(succeed).Join()), polledAfterReady},
		} {
			h := rt.Cores()[m.core].Go(func(task *core.Task) error { m.misuse(task); return nil }) //percore:ok the panic is what is tested
			assert.ErrorContains(t, await(parent, h.Join()), m.want, "case %d", i)
		}
	})
}

func twice[T any](f future.Future[T]) func(*core.Task) {
	return func(task *core.Task) {
		_ = await(task, f)
		_ = await(task, f)
	}
}

func TestAllocations(t *testing.T) {
	rt, _ := start(t, core.Config{PauseClock: true})
	on(t, rt.Cores()[0], func(task *core.Task) {
		allocs := func(f func()) float64 { return testing.AllocsPerRun(200, f) }
		ticks, idle := core.NewInterval(time.Second), task.Go(succeed)
		assert.Equal(t, 1.0, allocs(func() { _, _ = task.Go(succeed).Join().Await(task) }), "Go and Join")
		assert.Equal(t, 1.0, allocs(func() { _, _ = core.Spawn(task, instant{}).Join().Await(task) }), "Spawn and Join")
		assert.Equal(t, 1.0, allocs(func() { _, _ = core.Sleep(time.Second).Await(task) }), "Sleep")
		assert.Zero(t, allocs(func() { _, _ = idle.Join().Await(task) }), "Join")
		assert.Zero(t, allocs(func() { _, _ = ticks.Tick().Await(task) }), "Tick")
		assert.Zero(t, allocs(func() {
			for range 1000 {
				_ = task.YieldIfNeeded()
			}
		}), "YieldIfNeeded")
	})
}

// instant is the least that a future can be.
type instant struct{}

func (instant) Poll(*future.Context) future.Poll[nothing] { return future.Done(nothing{}, nil) }
func (instant) Cancel()                                   {}
