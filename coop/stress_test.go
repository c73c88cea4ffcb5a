package coop_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
)

// impatiently awaits a future made by next, cancelling the first few after a
// poll or two each, so that cancellation races with whatever serves them.
func impatiently[T any, F future.Future[T]](a future.Awaiter, next func() F) (T, error) {
	for range rand.IntN(4) {
		f, polls := next(), 1+rand.IntN(2)
		value, err := future.Func(func(cx *future.Context, _ bool) future.Poll[T] {
			polls--
			if polls < 0 {
				f.Cancel()
			} else {
				cx.Waker().Wake()
			}
			return f.Poll(cx)
		}).Await(a)
		if !errors.Is(err, context.Canceled) {
			return value, err
		}
	}
	return future.Await(a, next())
}

const workers = 4

// everywhere runs work as a task on each of three cores, and on a goroutine.
func everywhere(t *testing.T, work func(a future.Awaiter, id int)) {
	rt, err := core.Start(core.Config{Cores: workers - 1, StallThreshold: -1})
	require.NoError(t, err)
	defer func() { assert.NoError(t, rt.Shutdown(t.Context())) }()
	var wg sync.WaitGroup
	for id := range workers {
		f := future.Async(func(a future.Awaiter) (int, error) {
			work(a, id)
			return 0, nil
		})
		if id < len(rt.Cores()) {
			f = core.Spawn(rt.Cores()[id], f).Join()
		}
		wg.Go(func() {
			_, err := block(f)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
}

// exchange has every worker send its own numbers while it receives anybody's.
// Each number must arrive once, and each sender's in order.
func exchange(t *testing.T, send func(int) future.Future[struct{}], recv func() future.Future[int]) {
	each := scaled(3000)
	var got [workers][]int
	everywhere(t, func(a future.Awaiter, id int) {
		_, err := future.Join(future.Case(future.Async(func(a future.Awaiter) (_ int, err error) {
			for i := 0; i < each && err == nil; i++ {
				_, err = impatiently(a, func() future.Future[struct{}] { return send(id*each + i) })
			}
			return 0, err
		})), future.Case(future.Async(func(a future.Awaiter) (value int, err error) {
			for i := 0; i < each && err == nil; i++ {
				value, err = impatiently(a, recv)
				got[id] = append(got[id], value)
			}
			return 0, err
		}))).Await(a)
		assert.NoError(t, err)
	})
	for _, values := range got {
		var last [workers]int
		for _, value := range values {
			require.GreaterOrEqual(t, value, last[value/each])
			last[value/each] = value
		}
	}
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(slices.Concat(got[:]...)))), workers*each)
}

func TestChanLosesNothingUnderCancellation(t *testing.T) {
	ch := coop.NewChan[int](2)
	exchange(t, func(v int) future.Future[struct{}] { return ch.Send(v) }, future.Repeat(ch.Recv))
}

func TestGoChannelLosesNothingUnderCancellation(t *testing.T) {
	ch := make(chan int)
	exchange(t,
		func(v int) future.Future[struct{}] { return coop.SendTo(ch, v) },
		func() future.Future[int] { return coop.RecvFrom(ch) })
}

func TestRWMutexExcludesAcrossCores(t *testing.T) {
	var mu coop.RWMutex
	total, each := 0, scaled(2000)
	everywhere(t, func(a future.Awaiter, _ int) {
		for i := range 2 * each {
			write := i%2 == 0
			if _, err := impatiently(a, either(write, mu.Lock, mu.RLock)); !assert.NoError(t, err) {
				return
			}
			before := total
			_, _ = future.Yield().Await(a)
			assert.Equal(t, before, total)
			if write {
				total++
			}
			either(write, mu.Unlock, mu.RUnlock)()
		}
	})
	assert.Equal(t, workers*each, total)
	assert.True(t, mu.TryLock())
}

func TestNotifyOneIsNeverLost(t *testing.T) {
	var baton coop.Notify
	total, each := 0, scaled(3000)
	baton.NotifyOne()
	everywhere(t, func(a future.Awaiter, _ int) {
		for range each {
			if _, err := impatiently(a, baton.Wait); !assert.NoError(t, err) {
				return
			}
			total++
			baton.NotifyOne()
		}
	})
	assert.Equal(t, workers*each, total)
}

func TestBroadcastAccountsForEveryValue(t *testing.T) {
	b, total := coop.NewBroadcast[int](8), scaled(20000)
	var subs [workers]*coop.Subscription[int]
	for id := range subs {
		subs[id] = b.Subscribe()
	}
	everywhere(t, func(a future.Awaiter, id int) {
		if id == 0 {
			for i := range total {
				assert.NoError(t, b.TrySend(i))
				_, _ = future.Yield().Await(a)
			}
			b.Close()
		}
		for next := 0; ; {
			value, err := impatiently(a, subs[id].Recv)
			if lag, ok := errors.AsType[*coop.LagError](err); ok {
				next += int(lag.Missed)
			} else if err != nil {
				assert.Equal(t, io.EOF, err)
				assert.Equal(t, total, next)
				return
			} else if assert.Equal(t, next, value) {
				next++
			}
		}
	})
}

func TestMeshJoinsEveryPairInOrder(t *testing.T) {
	type message struct{ from, to, n int }
	coretest.RunConfig(t, core.Config{Cores: 3}, func(t *testing.T, task *core.Task) {
		rt, each := task.Core().Runtime(), scaled(500)
		mesh := coop.NewMesh[message](rt, 4)
		var joins []future.Branch
		for self, c := range rt.Cores() {
			for peer := range mesh.Peers() {
				sender := c.Go(func(task *core.Task) (err error) {
					for n := 0; n < each && err == nil; n++ {
						_, err = mesh.To(c, peer).Send(message{self, peer, n}).Await(task)
					}
					return err
				})
				receiver := c.Go(func(task *core.Task) error {
					for n := range each {
						got, err := mesh.From(c, peer).Recv().Await(task)
						require.NoError(t, err)
						require.Equal(t, message{peer, self, n}, got)
					}
					return nil
				})
				joins = append(joins, future.Case(sender.Join()), future.Case(receiver.Join()))
			}
		}
		_, err := future.TryJoin(joins...).Await(task)
		require.NoError(t, err)
		mesh.Close()
		_, err = mesh.From(task.Core(), 2).Recv().Await(task)
		assert.Equal(t, io.EOF, err)
	})
}
