package core_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
)

// compute keeps its core until it is asked to yield, for as long as it lives.
func compute(task *core.Task) error {
	for {
		if err := task.YieldIfNeeded(); err != nil {
			return err
		}
	}
}

func turns(c *core.Core) uint64 { return c.Runtime().Stats().Cores[c.Index()].Turns }

func TestTickerIsServedBesideTasksThatNeverRest(t *testing.T) {
	loop := func(step func(*core.Task) error) func(*core.Task) error {
		return func(task *core.Task) (err error) {
			for err == nil {
				err = step(task)
			}
			return err
		}
	}
	hogs := map[string]func(*core.Task) error{
		"yields":       loop(yield),
		"always ready": loop(func(task *core.Task) error { return await(task, future.Ready(0, nil)) }),
		"spawns":       loop(func(task *core.Task) error { return await(task, task.Go(waitForNothing).Join()) }),
		"computes":     compute,
	}
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		c := task.Core()
		for name, hog := range hogs {
			h, ticks := task.Go(hog), core.NewInterval(time.Millisecond)
			for range 5 {
				require.NoError(t, await(task, ticks.Tick()), name)
			}
			assert.LessOrEqual(t, turnsToWake(task, c), uint64(2), name)
			h.Abort()
			assert.ErrorIs(t, await(task, h.Join()), context.Canceled, name)
		}
	})
}

func waitForNothing(task *core.Task) error { return sleep(task, 0) }

// turnsToWake counts the turns between a timer's being due and its task's poll.
func turnsToWake(task *core.Task, c *core.Core) (n uint64) {
	timer, set := core.Sleep(100*time.Microsecond), false
	_ = await(task, future.Func(func(cx *future.Context, _ bool) future.Poll[nothing] {
		p := timer.Poll(cx)
		if !set {
			//percore:ok the test means to hold the core
			time.Sleep(200 * time.Microsecond) // the timer is due before this poll ends
			set, n = true, turns(c)
		}
		return p
	}))
	return turns(c) - n
}

func TestComputationsOfOneQueueTakeTurnsSliceBySlice(t *testing.T) {
	rt, _ := start(t, core.Config{})
	on(t, rt.Cores()[0], func(task *core.Task) {
		c, set := task.Core(), core.NewJoinSet[int](task)
		resumedIn := map[uint64]int{}
		for range 3 {
			set.Go(func(task *core.Task) (int, error) {
				for range 5 {
					turn := turns(c)
					resumedIn[turn]++
					for turns(c) == turn {
						_ = task.YieldIfNeeded()
					}
				}
				return 0, nil
			})
		}
		assert.NoError(t, await(task, set.Wait()))
		assert.Len(t, resumedIn, 15, "no task is left with the remains of another's slice")
	})
}

func TestLatencyQueueGoesBeforeACrowdOfComputations(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		c := task.Core()
		heavy := c.NewQueue(core.QueueConfig{Shares: 1_000_000})
		urgent := c.NewQueue(core.QueueConfig{Shares: 1, Latency: time.Millisecond})
		for range 20 {
			defer heavy.Go(compute).Abort()
		}
		require.NoError(t, await(task, urgent.Go(func(task *core.Task) error {
			for range 20 {
				// A turn is one slice, of half the latency.
				assert.LessOrEqual(t, turnsToWake(task, c), uint64(3))
			}
			return nil
		}).Join()))
	})
}

func TestBusyQueuesSplitTheCoreByShares(t *testing.T) {
	rt, _ := start(t, core.Config{})
	on(t, rt.Cores()[0], func(task *core.Task) {
		task.Core().NewQueue(core.QueueConfig{Shares: 100}).Go(compute)
		many := task.Core().NewQueue(core.QueueConfig{Shares: 300})
		many.Go(compute)
		many.Go(compute)
	})
	// Time lost to other processes is charged to one queue, and made up for later.
	eventually(t, "the split is 1:3", func() bool {
		q := rt.Stats().Cores[0].Queues
		return len(q) == 3 && q[1].Busy > 20*time.Millisecond && math.Abs(float64(q[2].Busy)/float64(q[1].Busy)-3) < 0.1
	})
}

func TestQueueIsInheritedAndGoesWithItsLastTask(t *testing.T) {
	rt, _ := start(t, core.Config{})
	var q *core.Queue
	var child *core.JoinHandle[nothing]
	on(t, rt.Cores()[0], func(task *core.Task) {
		q = task.Core().NewQueue(core.QueueConfig{Name: "batch"})
		_ = await(task, q.Go(func(task *core.Task) error { child = task.Go(waitForAbort); return nil }).Join())
		q.Close()
	})
	queueOfOnlyTask := func() string {
		tasks := rt.Tasks(t.Context())
		require.Len(t, tasks, 1)
		return tasks[0].Queue
	}
	assert.Equal(t, "batch", queueOfOnlyTask())
	child.Abort()
	eventually(t, "the queue is gone", func() bool { return child.Finished() && len(rt.Stats().Cores[0].Queues) == 1 })
	q.Go(waitForAbort)
	assert.Equal(t, "default", queueOfOnlyTask())
}

func TestIdleRuntimeMakesNoTurns(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		rt, _ := start(t, core.Config{Backend: backend, StallThreshold: 2 * time.Millisecond})
		c := rt.Cores()[0]
		c.Go(waitForAbort)
		core.Spawn(c, core.Sleep(time.Hour))
		on(t, c, func(task *core.Task) { _ = sleep(task, time.Millisecond) })
		eventually(t, "the core stays asleep", func() bool {
			before := rt.Stats().Cores[0]
			time.Sleep(100 * time.Millisecond)
			return assert.ObjectsAreEqual(before, rt.Stats().Cores[0])
		})
	})
}
