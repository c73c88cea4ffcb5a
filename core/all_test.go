package core_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

func TestAllWaitsForEveryTaskAndGivesTheFirstError(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		assert.NoError(t, await(task, core.All()))

		began := task.Core().Now()
		second := func(task *core.Task) error { return sleep(task, time.Second) }
		assert.NoError(t, await(task, core.All(second, second, succeed)))
		lasted(t, task, began, time.Second)

		unwound := 0
		slowToUnwind := func(task *core.Task) error {
			_ = await(task, core.Shield(time.Second, never()))
			unwound++
			return errors.New("second")
		}
		assert.Equal(t, errBroken, await(task, core.All(slowToUnwind, func(*core.Task) error { return errBroken })))
		assert.Equal(t, 1, unwound)

		assert.ErrorIs(t, await(task, core.Timeout(time.Second, core.All(slowToUnwind, waitForAbort))), os.ErrDeadlineExceeded)
		assert.Equal(t, 2, unwound)
	})
}

func TestAllReportsEachPanicOnce(t *testing.T) {
	rt, log := start(t, core.Config{})
	on(t, rt.Cores()[0], func(task *core.Task) {
		err := await(task, core.All(
			func(task *core.Task) error { _ = waitForAbort(task); panic("later") },
			func(*core.Task) error { panic("first") }))
		p, ok := errors.AsType[*core.PanicError](err)
		require.True(t, ok, err)
		assert.Equal(t, "first", p.Value)
	})
	assert.Equal(t, 1, strings.Count(log.String(), "a task panicked"))
	assert.Contains(t, log.String(), "panic=later")
}

func TestCancellingBlockingCancelsItsContext(t *testing.T) {
	rt, _ := start(t, core.Config{})
	on(t, rt.Cores()[0], func(task *core.Task) {
		job := core.Blocking(func(ctx context.Context) (int, error) { <-ctx.Done(); return 7, ctx.Err() })
		n, err := core.Timeout(time.Millisecond, job).Await(task)
		assert.Equal(t, 7, n)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}

func TestHungJobsHoldUpNoOtherKindOfWork(t *testing.T) {
	hang := func(ctx context.Context, _ world.World) (nothing, error) { return <-ctx.Done(), nil }
	pass := func(context.Context) (nothing, error) { return nothing{}, nil }
	lookUp := func(ctx context.Context, _ world.World) (nothing, error) { return pass(ctx) }
	lanes := []reactor.Lane{reactor.FileWork, reactor.LookUps, reactor.UserJobs}
	for _, hung := range lanes {
		rt, _ := start(t, core.Config{})
		on(t, rt.Cores()[0], func(task *core.Task) {
			for range 100 {
				core.Spawn(task, reactor.Offload(hung, "ever", hang))
			}
			require.NoError(t, yield(task))
			if hung != reactor.FileWork {
				assert.NoError(t, await(task, fs.Stat("/")))
			}
			if hung != reactor.LookUps {
				assert.NoError(t, await(task, reactor.Offload(reactor.LookUps, reactor.NameLookUp, lookUp)))
			}
			if hung != reactor.UserJobs {
				assert.NoError(t, await(task, core.Blocking(pass)))
			}
		})
	}
}

func TestBackgroundTasksWorkThroughADrainAndDoNotHoldItUp(t *testing.T) {
	ticks, aborted := 0, 0
	tick := func(task *core.Task) error {
		for sleep(task, time.Millisecond) == nil {
			ticks++
		}
		aborted++
		return nil
	}
	var finished error
	err := core.Run(context.Background(), core.Config{Cores: 1, DrainTimeout: time.Hour}, func(task *core.Task) error {
		core.SpawnBackground(task.Core().Runtime(), never())
		task.GoBackground(func(task *core.Task) error {
			task.Go(tick)
			task.Core().Go(func(task *core.Task) error { // an ordinary task
				finished = await(task, core.Draining())
				for goal := ticks + 10; ticks < goal && finished == nil; {
					finished = sleep(task, time.Millisecond)
				}
				return nil
			})
			return await(task, core.All(tick, tick))
		})
		return yield(task)
	})
	require.NoError(t, err)
	assert.NoError(t, finished)
	assert.GreaterOrEqual(t, ticks, 10)
	assert.Equal(t, 3, aborted)
}
