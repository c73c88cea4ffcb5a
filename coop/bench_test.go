package coop_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

// onCore runs body on the first of so many cores, then aborts what it left running.
func onCore(tb testing.TB, cores int, body func(t *core.Task)) {
	require.NoError(tb, core.Run(context.Background(), core.Config{Cores: cores, StallThreshold: -1}, func(t *core.Task) error {
		if t.Core().Index() == 0 {
			body(t)
		}
		return nil
	}))
}

// pingPong starts an echoing task on the last core, and returns one round trip.
func pingPong(t *core.Task, ping, pong *coop.Chan[int]) func() {
	cores := t.Core().Runtime().Cores()
	cores[len(cores)-1].Go(func(t *core.Task) error {
		for {
			n, err := ping.Recv().Await(t)
			if err != nil {
				return err
			}
			_, _ = pong.Send(n).Await(t)
		}
	})
	return func() {
		_, _ = ping.Send(1).Await(t)
		_, _ = pong.Recv().Await(t)
	}
}

func localPingPong(t *core.Task) func() {
	return pingPong(t, coop.NewLocalChan[int](t, 1), coop.NewLocalChan[int](t, 1))
}

func sharedPingPong(t *core.Task) func() {
	return pingPong(t, coop.NewChan[int](1), coop.NewChan[int](1))
}

// repeat starts a task that calls step until that fails.
func repeat(c *core.Core, step func(t *core.Task) error) {
	c.Go(func(t *core.Task) (err error) {
		for err == nil {
			err = step(t)
		}
		return err
	})
}

func TestWaitingAllocatesNothing(t *testing.T) {
	for name, prepare := range map[string]func(t *core.Task) (step func()){
		"local channel":  localPingPong,
		"shared channel": sharedPingPong,
		"full channel": func(t *core.Task) func() {
			ch := coop.NewChan[int](1)
			repeat(t.Core(), func(t *core.Task) error {
				_, err := ch.Send(1).Await(t)
				return err
			})
			return func() { _, _ = ch.Recv().Await(t) }
		},
		"mutex": func(t *core.Task) func() {
			var mu coop.Mutex
			mu.TryLock()
			repeat(t.Core(), func(t *core.Task) error {
				_, err := mu.Lock().Await(t)
				if err == nil {
					mu.Unlock()
				}
				return err
			})
			return func() {
				mu.Unlock()
				_, _ = mu.Lock().Await(t)
			}
		},
		"notify and watch": func(t *core.Task) func() {
			var asked coop.Notify
			watch := coop.NewWatch(0)
			answers := watch.Subscribe()
			repeat(t.Core(), func(t *core.Task) error {
				_, err := asked.Wait().Await(t)
				_ = watch.TrySend(1)
				return err
			})
			return func() {
				asked.NotifyOne()
				_, _ = answers.Recv().Await(t)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onCore(t, 1, func(task *core.Task) {
				step := prepare(task)
				assert.Zero(t, testing.AllocsPerRun(20, func() {
					for range 200 { // the average is rounded down, and not every step waits
						step()
					}
				}))
			})
		})
	}
}

// A rally is a hand-written future that sends back what it receives, while more says so.
type rally struct {
	in, out *coop.Chan[int]
	more    func() bool
	recv    coop.RecvFuture[int]
}

func newRally(in, out *coop.Chan[int], more func() bool) *rally {
	return &rally{in, out, more, *in.Recv()}
}

func (r *rally) Cancel() { r.recv.Cancel() }

func (r *rally) Poll(cx *future.Context) future.Poll[int] {
	for {
		p := r.recv.Poll(cx)
		if !p.Ready || p.Err != nil || !r.more() {
			return p
		}
		if err := r.out.TrySend(p.Value); err != nil {
			return future.Fail[int](err)
		}
		r.recv = *r.in.Recv()
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	run := func(name string, cores int, prepare func(*core.Task) func()) {
		b.Run(name, func(b *testing.B) {
			onCore(b, cores, func(t *core.Task) {
				for roundTrip := prepare(t); b.Loop(); {
					roundTrip()
				}
			})
		})
	}
	run("local", 1, localPingPong)
	run("same-core", 1, sharedPingPong)
	run("cross-core", 2, sharedPingPong)
	b.Run("hand-written", func(b *testing.B) {
		onCore(b, 1, func(t *core.Task) {
			ping, pong := coop.NewLocalChan[int](t, 1), coop.NewLocalChan[int](t, 1)
			core.Spawn(t, newRally(ping, pong, func() bool { return true }))
			assert.NoError(b, ping.TrySend(1))
			_, err := core.Spawn(t, newRally(pong, ping, b.Loop)).Join().Await(t)
			assert.NoError(b, err)
		})
	})
	b.Run("go", func(b *testing.B) {
		ping, pong := make(chan int, 1), make(chan int, 1)
		defer close(ping)
		go func() {
			for n := range ping {
				pong <- n
			}
		}()
		for b.Loop() {
			ping <- 1
			<-pong
		}
	})
}

func BenchmarkStream(b *testing.B) {
	const capacity = 256
	b.Run("cross-core", func(b *testing.B) {
		onCore(b, 2, func(t *core.Task) {
			ch := coop.NewChan[int](capacity)
			repeat(t.Core().Runtime().Cores()[1], func(t *core.Task) error {
				_, err := ch.Recv().Await(t)
				return err
			})
			for b.Loop() {
				_, _ = ch.Send(1).Await(t)
			}
		})
	})
	b.Run("go", func(b *testing.B) {
		ch := make(chan int, capacity)
		defer close(ch)
		go func() {
			for range ch {
			}
		}()
		for b.Loop() {
			ch <- 1
		}
	})
}

func BenchmarkUncontendedMutex(b *testing.B) {
	b.Run("coop", func(b *testing.B) {
		onCore(b, 1, func(t *core.Task) {
			var mu coop.Mutex
			for b.Loop() {
				_, _ = mu.Lock().Await(t)
				mu.Unlock()
			}
		})
	})
	b.Run("go", func(b *testing.B) {
		var mu sync.Mutex
		for b.Loop() {
			mu.Lock()
			mu.Unlock() //nolint:staticcheck // the empty section is what is measured
		}
	})
}
