package core_test

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

// inTask runs body on a runtime with the default settings and one core.
func inTask(b *testing.B, body func(task *core.Task)) {
	b.Helper()
	b.ReportAllocs()
	require.NoError(b, core.Run(b.Context(), core.Config{Cores: 1, StallThreshold: -1}, func(task *core.Task) error {
		body(task)
		return nil
	}))
}

func joinAll(task *core.Task, handles []*core.JoinHandle[nothing]) {
	for _, h := range handles {
		_, _ = h.Join().Await(task)
	}
}

func spawnAndJoin(b *testing.B, batch int, spawn func(*core.Task) *core.JoinHandle[nothing]) {
	inTask(b, func(task *core.Task) {
		handles := make([]*core.JoinHandle[nothing], batch)
		for b.Loop() {
			for i := range handles {
				handles[i] = spawn(task)
			}
			joinAll(task, handles)
		}
	})
}

// BenchmarkStartAndShutdown also reports the slowest round. Several copies at once,
// for a million rounds in all, meet the pause that a core's reminder bounds.
func BenchmarkStartAndShutdown(b *testing.B) {
	var slowest time.Duration
	for b.Loop() {
		began := time.Now()
		rt, err := core.Start(core.Config{Cores: runtime.GOMAXPROCS(0), Backend: core.Epoll, StallThreshold: -1})
		require.NoError(b, err)
		require.NoError(b, rt.Shutdown(b.Context()))
		slowest = max(slowest, time.Since(began))
	}
	b.ReportMetric(float64(slowest), "slowest-ns")
}

// BenchmarkSpawnAndJoin starts and joins a batch of empty tasks per operation.
func BenchmarkSpawnAndJoin(b *testing.B) {
	for _, batch := range []int{1, 1000} {
		name := fmt.Sprintf("batch=%d/", batch)
		b.Run(name+"Go", func(b *testing.B) {
			spawnAndJoin(b, batch, func(task *core.Task) *core.JoinHandle[nothing] { return task.Go(succeed) })
		})
		b.Run(name+"Spawn", func(b *testing.B) {
			spawnAndJoin(b, batch, func(task *core.Task) *core.JoinHandle[nothing] { return core.Spawn(task, instant{}) })
		})
		b.Run(name+"goroutine", func(b *testing.B) {
			b.ReportAllocs()
			var group sync.WaitGroup
			for b.Loop() {
				for range batch {
					group.Go(func() {})
				}
				group.Wait()
			}
		})
	}
}

func liveBytes() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}

// BenchmarkSleepers reports the memory of one sleeper among many. The target for
// a hand-written future, which Sleep is, is 256 bytes. Those with a stack are
// fewer, so that they fit a small machine.
func BenchmarkSleepers(b *testing.B) {
	tasks := func(n int, spawn func(*core.Task)) func(*testing.B) {
		return func(b *testing.B) {
			var each float64
			for b.Loop() {
				rt, _ := start(b, core.Config{})
				before := liveBytes()
				on(b, rt.Cores()[0], func(task *core.Task) {
					for range n {
						spawn(task)
					}
					_ = yield(task) // to the back of the queue
				})
				each = (liveBytes() - before) / float64(n)
				require.NoError(b, abort(rt))
			}
			b.ReportMetric(each, "B/task")
		}
	}
	const stacks = 50_000
	b.Run("future", tasks(1_000_000, func(task *core.Task) { core.Spawn(task, core.Sleep(time.Hour)) }))
	b.Run("Go", tasks(stacks, func(task *core.Task) { task.Go(waitForAbort) }))
	b.Run("goroutine", func(b *testing.B) {
		var each float64
		for b.Loop() {
			before, stop := liveBytes(), make(chan nothing)
			var started, ended sync.WaitGroup
			started.Add(stacks)
			for range stacks {
				ended.Go(func() {
					timer := time.After(time.Hour)
					started.Done()
					select {
					case <-timer:
					case <-stop:
					}
				})
			}
			started.Wait()
			each = (liveBytes() - before) / stacks
			close(stop)
			ended.Wait()
		}
		b.ReportMetric(each, "B/task")
	})
}

// work is a microsecond or so of arithmetic.
//
//go:noinline
func work(x uint64) uint64 {
	for range 1000 {
		x = x*6364136223846793005 + 1
	}
	return x
}

// BenchmarkShares reports the ratio of the work done by two computations on one
// CPU, which should be 3. Goroutines have no shares, and show what that gives.
func BenchmarkShares(b *testing.B) {
	const period = 50 * time.Millisecond
	b.Run("queues", func(b *testing.B) {
		inTask(b, func(task *core.Task) {
			var done [2]float64
			for i, shares := range []int{100, 300} {
				task.Core().NewQueue(core.QueueConfig{Shares: shares}).Go(func(task *core.Task) error {
					for ; task.YieldIfNeeded() == nil; done[i]++ {
						_ = work(1)
					}
					return nil
				})
			}
			for b.Loop() {
				_ = sleep(task, period)
			}
			b.ReportMetric(done[1]/done[0], "ratio")
		})
	})
	b.Run("goroutines", func(b *testing.B) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		var done [2]float64
		var stop atomic.Bool
		var group sync.WaitGroup
		for i := range done {
			group.Go(func() {
				for ; !stop.Load(); done[i]++ {
					_ = work(1)
				}
			})
		}
		for b.Loop() {
			time.Sleep(period)
		}
		stop.Store(true)
		group.Wait()
		b.ReportMetric(done[1]/done[0], "ratio")
	})
}

func BenchmarkYield(b *testing.B) {
	b.Run("YieldIfNeeded", func(b *testing.B) {
		inTask(b, func(task *core.Task) {
			for b.Loop() {
				_ = task.YieldIfNeeded()
			}
		})
	})
	b.Run("Yield", func(b *testing.B) {
		inTask(b, func(task *core.Task) {
			for b.Loop() {
				_, _ = future.Yield().Await(task)
			}
		})
	})
	b.Run("Gosched", func(b *testing.B) {
		for b.Loop() {
			runtime.Gosched()
		}
	})
}
