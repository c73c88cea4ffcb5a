package core_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

func TestEveryWayToSpawnRecordsItsCaller(t *testing.T) {
	rt, _ := start(t, core.Config{})
	c := rt.Cores()[0]
	var want []string
	spawned := func(_ *core.JoinHandle[nothing], site string) { want = append(want, site) }
	ready := make(chan nothing)
	spawned(c.Go(waitForAbort), here())
	spawned(core.Spawn(rt, never()), here())
	spawned(rt.Go(waitForAbort), here())
	spawned(core.SpawnBlocking(c, func(ctx context.Context) (nothing, error) { return <-ctx.Done(), nil }), here())
	var inside []string
	main := func(task *core.Task) error {
		spawned := func(_ *core.JoinHandle[nothing], site string) { inside = append(inside, site) }
		set := core.NewJoinSet[nothing](task)
		spawned(task.Go(waitForAbort), here())
		spawned(c.NewQueue(core.QueueConfig{}).Go(waitForAbort), here())
		spawned(set.Spawn(never()), here())
		spawned(set.Go(func(task *core.Task) (nothing, error) { return never().Await(task) }), here())
		close(ready)
		return waitForAbort(task)
	}
	spawned(c.Go(main), here())
	<-ready
	want = append(want, inside...)
	eventually(t, "all have a core", func() bool { return len(rt.Tasks(t.Context())) == len(want) })
	var got []string
	for _, task := range rt.Tasks(t.Context()) {
		got = append(got, task.Spawned)
		assert.Contains(t, task.Name, "TestEveryWayToSpawnRecordsItsCaller")
	}
	assert.ElementsMatch(t, want, got)
}

func TestTasksTellsWhatEachAwaitsAndWhoWokeIt(t *testing.T) {
	rt, _ := start(t, core.Config{Cores: 2})
	rt.Tasks(t.Context()) // starts the timing
	rt.Cores()[1].Go(func(task *core.Task) error {
		task.SetName("parent")
		_ = await(task, task.Go(succeed).Join())
		time.Sleep(time.Millisecond) //percore:ok the test means to hold the core
		return waitForAbort(task)
	})
	var tasks []core.TaskStats
	eventually(t, "the parent rests", func() bool {
		tasks = rt.Tasks(t.Context())
		return len(tasks) == 1 && tasks[0].Polls == 2
	})
	got := tasks[0]
	assert.GreaterOrEqual(t, got.Busy, time.Millisecond)
	assert.Equal(t, core.TaskStats{
		Core: 1, ID: 1, Name: "parent", Spawned: got.Spawned, Queue: "default", State: core.Waiting, Awaiting: "a timer",
		Polls: 2, Busy: got.Busy, WokenBy: core.WokenByTask, WokenByTask: 2,
	}, got)
}

func TestTasksListsTheHolderOfACoreThatCannotAnswer(t *testing.T) {
	rt, _ := start(t, core.Config{})
	hold(t, rt.Cores()[0])
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	tasks := rt.Tasks(ctx)
	require.Len(t, tasks, 1)
	assert.Equal(t, "holder", tasks[0].Name)
	assert.Equal(t, core.Stalled, tasks[0].State)
}

func TestStatsCountPollsAndWakesBySource(t *testing.T) {
	rt, _ := start(t, core.Config{PauseClock: true})
	h := rt.Go(func(task *core.Task) error {
		time.Sleep(time.Millisecond) //percore:ok the test means to hold the core
		return cmp.Or(yield(task), yield(task), sleep(task, time.Hour), waitForAbort(task))
	})
	eventually(t, "the task rests", func() bool { return rt.Stats().Cores[0].Polls == 4 })
	assert.Equal(t, 1, rt.Stats().Cores[0].Tasks)
	h.Abort()
	require.Error(t, joinErr(t, h))
	require.NoError(t, abort(rt))

	s := rt.Stats().Cores[0]
	wakes := map[string]uint64{}
	for source := core.NotWoken; source <= core.WokenRemotely; source++ {
		wakes[source.String()] = s.Wakes(source)
	}
	assert.Equal(t, map[string]uint64{"none": 0, "task": 2, "io": 0, "timer": 1, "remote": 1}, wakes)
	assert.Equal(t, []uint64{1, 5, 5}, []uint64{s.Spawned, s.Polls, s.Queues[0].Polls})
	assert.Zero(t, s.Tasks+s.Runnable+s.Descriptors)
	assert.GreaterOrEqual(t, s.Busy, time.Millisecond)
	assert.Less(t, s.Busy, time.Hour, "a paused clock's jumps are not work")
}

func blockOnChannel(release chan nothing) { <-release }

func spinUntilClosed(release chan nothing) {
	for {
		select {
		case <-release:
			return
		default: //nolint:staticcheck // spinning is the point
		}
	}
}

func TestEachLastingStallIsReportedWithNameSiteAndStack(t *testing.T) {
	rt, log := start(t, core.Config{Cores: 2, StallThreshold: 10 * time.Millisecond})
	for _, c := range rt.Cores() {
		c.Go(waitForAbort) // a suspended coroutine is not the culprit
	}
	time.Sleep(50 * time.Millisecond) // lets the detector doze off
	release := make(chan nothing)
	defer close(release)
	straight := func(task *core.Task) error { task.SetName("blocker"); blockOnChannel(release); return nil } //percore:ok the test means to hold the core
	byHand := future.Func(func(*future.Context, bool) future.Poll[nothing] {
		spinUntilClosed(release)
		return future.Done(nothing{}, nil)
	})
	_, blocker := rt.Cores()[0].Go(straight), here()
	_, spinner := core.Spawn(rt.Cores()[1], byHand), here()

	for _, wants := range [][]string{{"core=0", "task=blocker", blocker, "blockOnChannel"}, {"core=1", spinner, "spinUntilClosed"}} {
		eventually(t, fmt.Sprint("a report holds ", wants), func() bool {
			return slices.ContainsFunc(strings.Split(log.String(), "\n"), func(report string) bool {
				return !slices.ContainsFunc(wants, func(want string) bool { return !strings.Contains(report, want) })
			})
		})
	}
	assert.Equal(t, 1, strings.Count(log.String(), "task=blocker"))
	for _, c := range rt.Stats().Cores {
		assert.NotZero(t, c.Stalls)
	}
}
