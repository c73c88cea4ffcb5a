package core_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
)

func whereAmI() future.Awaitable[int] {
	return core.Async(func(task *core.Task) (int, error) { return task.Core().Index(), nil })
}

func TestSpawnOnANamedCore(t *testing.T) {
	coretest.RunConfig(t, core.Config{Cores: 3}, func(t *testing.T, task *core.Task) {
		for want, c := range task.Core().Runtime().Cores() {
			got, err := core.Spawn(c, whereAmI()).Join().Await(task)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
	})
}

// hold blocks c until the returned function is called.
func hold(t *testing.T, c *core.Core) (release func()) {
	held, released := make(chan nothing), make(chan nothing)
	c.Go(func(task *core.Task) error {
		task.SetName("holder")
		close(held)
		<-released //percore:ok another thread of the test answers at once
		return nil
	})
	<-held
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return release
}

func TestIdleCoreTakesWhatABlockedOneCannotStart(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		rt, _ := start(t, core.Config{Cores: 2, Backend: backend})
		for blocked, c := range rt.Cores() {
			release := hold(t, c)
			for range 20 {
				got, err := join(t, core.Spawn(rt, whereAmI()))
				require.NoError(t, err)
				require.Equal(t, 1-blocked, got)
			}
			release()
		}
	})
}

func TestStolenTaskDoesNotWaitBehindItsCoresQueue(t *testing.T) {
	rt, _ := start(t, core.Config{})
	var order []string
	note := func(name string) func(*core.Task) error {
		return func(*core.Task) error { order = append(order, name); return nil }
	}
	release := hold(t, rt.Cores()[0])
	queued := rt.Cores()[0].Go(note("queued"))
	rt.Go(note("stolen"))
	release()
	require.NoError(t, joinErr(t, queued))
	require.NoError(t, abort(rt))
	assert.Equal(t, []string{"stolen", "queued"}, order)
}

func TestStartedTaskNeverMoves(t *testing.T) {
	coretest.RunConfig(t, core.Config{Cores: 3}, func(t *testing.T, task *core.Task) {
		var handles []*core.JoinHandle[nothing]
		for range 100 {
			handles = append(handles, task.Core().Runtime().Go(func(task *core.Task) error {
				thread := unix.Gettid()
				for range 5 {
					_ = yield(task)
					_ = sleep(task, 10*time.Microsecond)
					assert.Equal(t, thread, unix.Gettid())
				}
				return nil
			}))
		}
		for _, h := range handles {
			assert.NoError(t, await(task, h.Join()))
		}
	})
}

func TestAbortReachesATaskThatNoCoreHasYet(t *testing.T) {
	rt, _ := start(t, core.Config{})
	release := hold(t, rt.Cores()[0])
	handles := []*core.JoinHandle[nothing]{rt.Go(waitForAbort), rt.Cores()[0].Go(waitForAbort)}
	for _, h := range handles {
		h.Abort()
	}
	release()
	for _, h := range handles {
		assert.ErrorIs(t, joinErr(t, h), context.Canceled)
	}
}

func TestBlockingJobsAreLimitedOrderedAndWithdrawn(t *testing.T) {
	rt, _ := start(t, core.Config{BlockingThreads: 1})
	c := rt.Cores()[0]
	first := core.SpawnBlocking(c, func(ctx context.Context) (int, error) { <-ctx.Done(); return 7, nil })
	var order []int
	var rest []*core.JoinHandle[int]
	for i := range 4 {
		rest = append(rest, core.SpawnBlocking(c, func(context.Context) (int, error) { order = append(order, i); return i, nil }))
	}
	eventually(t, "the jobs queue up", func() bool { s := rt.Stats(); return s.BlockingRunning == 1 && s.BlockingQueued == 4 })
	rest[1].Abort()
	assert.ErrorIs(t, joinErr(t, rest[1]), context.Canceled)
	first.Abort()
	value, err := join(t, first)
	assert.NoError(t, err, "a job that has started gives its own result")
	assert.Equal(t, 7, value)
	require.NoError(t, joinErr(t, rest[3]))
	assert.Equal(t, []int{0, 2, 3}, order)
}

func TestEachCoreHasItsOwnLocal(t *testing.T) {
	rt, _ := start(t, core.Config{Cores: 2})
	var made atomic.Int32
	counter := core.Local[int]{New: func(c *core.Core) int { made.Add(1); return 100 * c.Index() }}
	var plain core.Local[int]
	for round := range 3 {
		for i, c := range rt.Cores() {
			on(t, c, func(*core.Task) {
				assert.Equal(t, 100*i+round, *counter.Get(c))
				assert.Zero(t, *plain.Get(c))
				*counter.Get(c)++
			})
		}
	}
	assert.EqualValues(t, 2, made.Load())
}

func TestAPollFollowsEveryWakeFromOtherThreads(t *testing.T) {
	const burst = 500
	bursts := scaled(1000) // from each of two threads
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		// Without spinning, the core goes to sleep between bursts.
		rt, _ := start(t, core.Config{Backend: backend, Spin: -1})
		var sent [2]atomic.Int64
		seen := [2]chan nothing{make(chan nothing, 1), make(chan nothing, 1)}
		wakers := make(chan future.Waker, 1)
		var acknowledged [2]int64
		var once sync.Once
		core.Spawn(rt, future.Func(func(cx *future.Context, cancelled bool) future.Poll[nothing] {
			w := cx.Waker()
			once.Do(func() { wakers <- w })
			for i := range sent {
				if sent[i].Load() == acknowledged[i]+burst {
					acknowledged[i] += burst
					seen[i] <- nothing{} //percore:ok another thread of the test answers at once
				}
			}
			return future.Poll[nothing]{Ready: cancelled}
		}))
		w := <-wakers
		var threads sync.WaitGroup
		for i := range sent {
			threads.Go(func() {
				for range bursts {
					for range burst {
						sent[i].Add(1)
						w.Wake()
					}
					select {
					case <-seen[i]:
					case <-time.After(patience):
						t.Error("no poll followed the last wake")
						return
					}
				}
			})
		}
		threads.Wait()
	})
}
