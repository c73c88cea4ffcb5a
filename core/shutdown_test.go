package core_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
)

func TestRunRunsMainOnEveryCoreAndAbortsTheRest(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		procs := runtime.GOMAXPROCS(0)
		unwound := make([]bool, 3)
		require.NoError(t, core.Run(t.Context(), core.Config{Cores: 3, Backend: backend, AbortTimeout: patience}, func(task *core.Task) error {
			assert.Greater(t, runtime.GOMAXPROCS(0), 3)
			task.Go(func(task *core.Task) error {
				defer func() { unwound[task.Core().Index()] = true }()
				return waitForAbort(task)
			})
			return nil
		}))
		assert.Equal(t, []bool{true, true, true}, unwound)
		assert.Equal(t, procs, runtime.GOMAXPROCS(0))
	})
}

func TestRunReturnsTheFirstFailureButNotBeingStopped(t *testing.T) {
	run := func(first func(stop func()) error) error {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		rt, _ := start(t, core.Config{Cores: 2})
		return rt.Run(ctx, func(task *core.Task) error {
			if task.Core().Index() == 0 {
				return first(stop)
			}
			return waitForAbort(task)
		})
	}
	assert.Equal(t, errBroken, run(func(func()) error { return errBroken }))
	assert.ErrorContains(t, run(func(func()) error { panic("boom") }), "boom")
	assert.NoError(t, run(func(stop func()) error { stop(); return nil }))
}

func TestShutdownDrainsAndThenAborts(t *testing.T) {
	rt, _ := start(t, core.Config{})
	drained := core.Spawn(rt, core.Draining())
	aborted := core.Spawn(rt, core.Shield(patience, core.Aborting()))
	ctx, deadline := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- rt.Shutdown(ctx) }()
	require.NoError(t, joinErr(t, drained))
	require.NoError(t, joinErr(t, core.Spawn(rt, core.Sleep(time.Millisecond))), "tasks run as before")
	require.False(t, aborted.Finished())
	deadline()
	assert.NoError(t, <-done)
	assert.NoError(t, joinErr(t, aborted))
	assert.NoError(t, rt.Shutdown(t.Context()))
	assert.Equal(t, core.ErrStopped, joinErr(t, rt.Go(succeed)))
	assert.Equal(t, core.ErrStopped, joinErr(t, rt.Cores()[0].Go(succeed)))
	assert.Empty(t, rt.Tasks(t.Context()))
}

func TestRunKeepsToTheDeadlineOfSomebodyElsesShutdown(t *testing.T) {
	rt, _ := start(t, core.Config{})
	workers, done := make(chan *core.JoinHandle[nothing], 1), make(chan error)
	go func() {
		done <- rt.Run(t.Context(), func(task *core.Task) error {
			workers <- task.Go(func(task *core.Task) error {
				return cmp.Or(await(task, core.Draining()), sleep(task, 50*time.Millisecond))
			})
			return await(task, core.Draining())
		})
	}()
	worker := <-workers
	assert.NoError(t, rt.Shutdown(t.Context()))
	assert.NoError(t, <-done)
	assert.NoError(t, joinErr(t, worker))
}

func TestTaskSpawnedDuringShutdownAlwaysGetsAResult(t *testing.T) {
	for range scaled(30) {
		rt, _ := start(t, core.Config{Cores: 2})
		done := make(chan error)
		go func() { done <- abort(rt) }()
		for stopped := false; !stopped; {
			for _, h := range []*core.JoinHandle[nothing]{rt.Go(waitForAbort), rt.Cores()[1].Go(waitForAbort)} {
				stopped = joinErr(t, h) == core.ErrStopped
			}
		}
		<-done
	}
}

func TestShutdownNamesWhatItLeavesBehind(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		rt, _ := start(t, core.Config{Backend: backend, AbortTimeout: 100 * time.Millisecond})
		c, release, started := rt.Cores()[0], make(chan nothing), make(chan nothing)
		defer close(release)
		unwound := false
		culprits := map[string]*core.JoinHandle[nothing]{
			"stubborn": c.Go(func(task *core.Task) error {
				defer func() { unwound = true }()
				for {
					_ = waitForAbort(task)
				}
			}),
			"deaf": core.Spawn(c, deaf()),
			"stuck": core.SpawnBlocking(c, func(context.Context) (nothing, error) {
				close(started)
				return <-release, nil
			}),
		}
		for name, h := range culprits {
			h.SetName(name)
		}
		<-started
		for _, h := range culprits {
			h.Abort()
		}
		require.NoError(t, joinErr(t, core.Spawn(c, core.Sleep(time.Millisecond))), "other tasks go on")

		err := abort(rt)
		if err != nil && strings.Contains(err.Error(), "blocks core") {
			t.Skip("the machine kept the core off its CPU for the whole of AbortTimeout")
		}
		for _, want := range []string{"left 3 behind", "shutdown_test.go:", "awaits a miracle", "awaits a blocking job"} {
			assert.ErrorContains(t, err, want)
		}
		for name, h := range culprits {
			assert.ErrorContains(t, err, strconv.Quote(name))
			assert.Equal(t, core.ErrStopped, joinErr(t, h))
		}
		assert.True(t, unwound)
	})
}

func TestShutdownLeavesABlockedCoreBehind(t *testing.T) {
	t.Parallel()
	rt, _ := start(t, core.Config{AbortTimeout: 10 * time.Millisecond})
	hold(t, rt.Cores()[0])
	err := abort(rt)
	assert.ErrorContains(t, err, `"holder"`)
	assert.ErrorContains(t, err, "blocks core 0")
}

func TestShutdownOutlastsADeferThatBlocks(t *testing.T) {
	t.Parallel()
	rt, _ := start(t, core.Config{AbortTimeout: 10 * time.Millisecond})
	release := make(chan nothing)
	defer close(release)
	on(t, rt.Cores()[0], func(task *core.Task) {
		task.Go(func(task *core.Task) error {
			defer func() { <-release }() //percore:ok the test means to hold the core
			return await(task, deaf())
		})
		_ = yield(task)
	})
	assert.ErrorContains(t, abort(rt), "core 0")
}

type footprint struct{ descriptors, threads, goroutines, rings, mappings int }

func measure(t *testing.T) footprint {
	fds, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	tasks, err := os.ReadDir("/proc/self/task")
	require.NoError(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return footprint{len(fds), len(tasks), runtime.NumGoroutine(), strings.Count(string(maps), "io_uring"), strings.Count(string(maps), "\n")}
}

func TestStartsAndStopsLeaveNothingAndLateWakesAreHarmless(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		var wakers []future.Waker
		cycle := func() {
			rt, _ := start(t, core.Config{Cores: 2, Backend: backend, StallThreshold: time.Second})
			for _, c := range rt.Cores() {
				on(t, c, func(task *core.Task) {
					wakers = append(wakers, future.ContextOf(task).Waker())
					task.Go(waitForAbort)
					core.SpawnBlocking(task, func(ctx context.Context) (nothing, error) { return <-ctx.Done(), nil })
					_ = yield(task)
				})
			}
			require.NoError(t, abort(rt))
			for _, w := range wakers {
				w.Wake()
			}
		}
		cycle()
		before := measure(t)
		cycles := scaled(200)
		for range cycles {
			cycle()
		}
		// Go keeps some threads and memory for reuse, but not some for every core.
		eventually(t, fmt.Sprintf("the footprint is back at %+v", before), func() bool {
			now := measure(t)
			return now.descriptors <= before.descriptors && now.goroutines <= before.goroutines && now.rings <= before.rings &&
				now.threads < before.threads+20 && now.mappings < before.mappings+150
		})
	})
}
