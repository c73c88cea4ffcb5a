package coop_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
)

func TestFuturesCancelledBeforeTheirFirstPollDoNothing(t *testing.T) {
	ch := coop.NewChan[struct{}](2)
	require.NoError(t, ch.TrySend(struct{}{}))
	var mu coop.Mutex
	var n coop.Notify
	n.NotifyOne()
	goChan := make(chan struct{}, 2)
	goChan <- struct{}{}
	for _, f := range []future.Future[struct{}]{
		ch.Send(struct{}{}), ch.Recv(), mu.Lock(), n.Wait(), coop.NewWatch(struct{}{}).Subscribe().Recv(),
		coop.SendTo(goChan, struct{}{}), coop.RecvFrom(goChan), coop.Done(t.Context()),
	} {
		p := newProbe(f)
		assert.Equal(t, cancelled, p.cancel())
		assert.PanicsWithValue(t, "percore: a finished future was polled again", func() { p.poll() })
		assert.Equal(t, 1, ch.Len())
		assert.Len(t, goChan, 1)
	}
	assert.True(t, mu.TryLock())
	assert.Equal(t, succeeded, newProbe(n.Wait()).poll())
}

func TestCapacityMustBePositive(t *testing.T) {
	const message = "coop: a capacity must be at least 1, not 0"
	assert.PanicsWithValue(t, message, func() { coop.NewChan[int](0) })
	assert.PanicsWithValue(t, message, func() { coop.NewBroadcast[int](0) })
	assert.PanicsWithValue(t, message, func() { coop.NewSemaphore(0) })
}

func TestSelectTakesOnlyTheWinnersValue(t *testing.T) {
	a, b := coop.NewChan[int](1), coop.NewChan[int](1)
	p := pending(t, future.Select(future.Case(a.Recv()), future.Case(b.Recv())))
	require.NoError(t, b.TrySend(2))
	require.NoError(t, a.TrySend(1))
	assert.Equal(t, future.Done(0, nil), p.poll())
	assert.Equal(t, future.Done(2, nil), future.Done(b.TryRecv()))
}

func TestOneshotCarriesOneValue(t *testing.T) {
	o := coop.NewOneshot[int]()
	_, err := o.TryRecv()
	assert.Equal(t, coop.ErrEmpty, err)
	first, second, third := pending(t, o.Recv()), pending(t, o.Recv()), pending(t, o.Recv())
	require.NoError(t, o.TrySend(7))
	assert.Equal(t, coop.ErrClosed, o.TrySend(8))
	o.Close()

	assert.Equal(t, future.Fail[int](context.Canceled), first.cancel())
	assert.True(t, second.woken)
	assert.Equal(t, future.Done(7, nil), second.poll())
	assert.True(t, third.woken)
	assert.Equal(t, future.Fail[int](io.EOF), third.poll())
}

func TestClosedOneshotEndsItsReceiver(t *testing.T) {
	o := coop.NewOneshot[int]()
	p := pending(t, o.Recv())
	o.Close()
	assert.True(t, p.woken)
	assert.Equal(t, future.Fail[int](io.EOF), p.poll())
	assert.Equal(t, coop.ErrClosed, o.TrySend(1))
}

func TestLocalChannelsPanicAwayFromTheirCore(t *testing.T) {
	coretest.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		const message = "a local channel was used away from the core that it belongs to"
		ch, once := coop.NewLocalChan[int](task, 1), coop.NewLocalOneshot[int](task)
		other := task.Core().Runtime().Cores()[1]
		for _, misuse := range []func(*core.Task){
			func(t *core.Task) { _, _ = ch.Send(1).Await(t) },
			func(t *core.Task) { _, _ = ch.Recv().Await(t) },
			func(*core.Task) { _ = ch.TrySend(1) },
			func(*core.Task) { _, _ = ch.TryRecv() },
			func(*core.Task) { ch.Close() },
			func(*core.Task) { _ = once.TrySend(1) },
		} {
			_, err := other.Go(func(t *core.Task) error {
				return recovered(func() { misuse(t) })
			}).Join().Await(task)
			assert.ErrorContains(t, err, message)
		}
		_, err := core.SpawnBlocking(task, func(context.Context) (int, error) {
			return 0, recovered(func() { ch.Len() })
		}).Join().Await(task)
		assert.ErrorContains(t, err, message)
		assert.NoError(t, ch.TrySend(1))
	})
}

func recovered(f func()) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = &core.PanicError{Value: v}
		}
	}()
	f()
	return nil
}

func TestReadyFuturesSpendTheBudget(t *testing.T) {
	const plenty = 1000
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		roomy, ended := coop.NewLocalChan[int](task, plenty), coop.NewOneshot[struct{}]()
		ended.Close()
		permits := coop.NewSemaphore(plenty)
		var n coop.Notify
		for name, next := range map[string]func() future.Future[struct{}]{
			"Send":    func() future.Future[struct{}] { return roomy.Send(1) },
			"Recv":    func() future.Future[struct{}] { return ended.Recv() },
			"Acquire": func() future.Future[struct{}] { return permits.Acquire(1) },
			"Wait":    func() future.Future[struct{}] { n.NotifyOne(); return n.Wait() },
			"SendTo":  func() future.Future[struct{}] { return coop.SendTo(make(chan int, 1), 1) },
		} {
			_, err := future.Yield().Await(task)
			require.NoError(t, err)
			// A hand-written future has no Await to charge the budget for it.
			ready := 0
			for ready < plenty && next().Poll(future.ContextOf(task)).Ready {
				ready++
			}
			assert.Positive(t, ready, name)
			assert.Less(t, ready, plenty, name)
		}
	})
}

func TestMeshRejectsStrangers(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		self := task.Core()
		assert.PanicsWithValue(t, "coop: a Mesh of 1 cores has no peer 1", func() {
			coop.NewMesh[int](self.Runtime(), 1).To(self, 1)
		})
		assert.PanicsWithValue(t, "coop: a Mesh was used with a core of another runtime", func() {
			coop.NewMesh[int](new(core.Runtime), 1).From(self, 0)
		})
	})
}
