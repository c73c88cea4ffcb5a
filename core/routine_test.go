package core_test

import (
	"context"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

func TestRoutineRunsAgainHoweverItEnded(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		var r core.Routine
		assert.Panics(t, func() { _ = await(task, &r) }, "not started")

		r.Start(func(*core.Task) error { return errBroken })
		assert.Panics(t, func() { r.Start(succeed) }, "not ready")
		assert.Equal(t, errBroken, await(task, &r))

		ran := false
		r.Start(func(task *core.Task) error { ran = true; return waitForAbort(task) })
		r.Cancel()
		assert.False(t, ran)
		assert.ErrorIs(t, await(task, &r), context.Canceled)
		assert.True(t, ran)

		for _, end := range []func(){func() { panic("boom") }, runtime.Goexit} {
			r.Start(func(task *core.Task) error { _ = yield(task); end(); return nil })
			assert.Panics(t, func() { _ = await(task, &r) })
		}

		r.Cancel()
		r.Start(func(task *core.Task) error { return sleep(task, time.Second) })
		assert.NoError(t, await(task, &r))
	})
}

func TestRoutineAllocatesNothing(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		var r core.Routine
		body := func(task *core.Task) error { _, err := future.Yield().Await(task); return err }
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			r.Start(body)
			_, _ = r.Await(task)
		}))
	})
}

func TestStacksOfABurstAreGivenBack(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for seconds")
	}
	const burst = 2000
	rt, _ := start(t, core.Config{})
	before := runtime.NumGoroutine()
	on(t, rt.Cores()[0], func(task *core.Task) {
		begun := 0
		bodies := make([]func(*core.Task) error, burst)
		for i := range bodies {
			bodies[i] = func(task *core.Task) error {
				for begun++; begun < burst; {
					_ = yield(task)
				}
				return nil
			}
		}
		assert.NoError(t, await(task, core.All(bodies...)))
		assert.Greater(t, runtime.NumGoroutine(), before+burst/2)
	})
	eventually(t, "the stacks are gone", func() bool { return runtime.NumGoroutine() < before+burst/10 })
}

func TestContextEndsWithTheCodeThatItWasGivenTo(t *testing.T) {
	type body = func(*core.Task) error
	for name, wrap := range map[string]func(body) future.Future[nothing]{
		"Async": func(b body) future.Future[nothing] {
			return core.Async(func(task *core.Task) (nothing, error) { return nothing{}, b(task) })
		},
		"Routine": func(b body) future.Future[nothing] { r := new(core.Routine); r.Start(b); return r },
		"All":     func(b body) future.Future[nothing] { return core.All(b) },
	} {
		t.Run(name, func(t *testing.T) {
			paused(t, func(t *testing.T, task *core.Task) {
				var ctx context.Context
				err := await(task, core.Timeout(time.Second, wrap(func(task *core.Task) error {
					ctx = task.Context()
					assert.NoError(t, ctx.Err())
					err := waitForAbort(task)
					assert.Error(t, ctx.Err(), "as soon as it is cancelled")
					return err
				})))
				assert.ErrorIs(t, err, os.ErrDeadlineExceeded)

				require.NoError(t, await(task, wrap(func(task *core.Task) error { ctx = task.Context(); return ctx.Err() })))
				assert.Error(t, ctx.Err(), "once it has ended")
				assert.NoError(t, task.Context().Err())
			})
		})
	}
}

func TestContextOfShieldedCodeOutlivesAnAbort(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		h := task.Go(func(task *core.Task) error {
			return await(task, core.Shield(time.Second, core.Async(func(task *core.Task) (nothing, error) {
				return nothing{}, task.Context().Err()
			})))
		})
		h.Abort()
		assert.NoError(t, await(task, h.Join()))
	})
}

func BenchmarkRoutine(b *testing.B) {
	rt, _ := start(b, core.Config{})
	on(b, rt.Cores()[0], func(task *core.Task) {
		var r core.Routine
		b.ReportAllocs()
		for b.Loop() {
			r.Start(succeed)
			_, _ = r.Await(task)
		}
	})
}
