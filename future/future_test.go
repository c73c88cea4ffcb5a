package future_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

const polledAfterReady = "percore: a finished future was polled again"

var errBroken = errors.New("broken")

// An executor is polled by hand and counts its wake-ups.
type executor struct {
	cx     *future.Context
	thread coro.Thread
	wakes  int
}

func (e *executor) Wake() { e.wakes++ }

func newExecutor() *executor {
	e := new(executor)
	e.cx = future.NewContext(e, e)
	return e
}

// newCore returns an executor that has a budget and pools coroutines.
func newCore(t *testing.T) *executor {
	runtime.LockOSThread()
	e := newExecutor()
	e.cx = future.NewContext(e, e.thread.ID())
	e.thread.Claim()
	t.Cleanup(func() {
		e.thread.Close(func(p *coro.Panic) { t.Error(p) })
		runtime.UnlockOSThread()
	})
	return e
}

// An op behaves like a request to the kernel: once started it is ready only
// when the test finishes it, cancelled or not.
type op struct {
	waker     future.Waker
	outcome   future.Poll[int]
	polls     int
	cancelled bool
	collected bool
}

func (o *op) Cancel() { o.cancelled = true }

func (o *op) Poll(cx *future.Context) future.Poll[int] {
	if o.collected {
		panic(polledAfterReady)
	}
	o.polls++
	if o.polls == 1 && o.cancelled {
		o.outcome = future.Fail[int](context.Canceled)
	}
	o.waker, o.collected = cx.Waker(), o.outcome.Ready
	return o.outcome
}

func (o *op) finish(value int, err error) {
	o.outcome = future.Done(value, err)
	o.waker.Wake()
}

func panicOf(t *testing.T, f func()) any {
	t.Helper()
	p := coro.Catch(f)
	require.NotNil(t, p, "no panic")
	return p.Value
}

func same(value int, err error) (int, error) { return value, err }

func ready(value int) future.Awaitable[int] { return future.Ready(value, nil) }

func awaiting(f future.Future[int]) future.Awaitable[int] {
	return future.Async(func(a future.Awaiter) (int, error) { return future.Await(a, f) })
}

// viaBranch turns a combinator of branches into a wrapper of one future.
func viaBranch[T any](combine func(...future.Branch) future.Awaitable[T]) func(future.Future[int]) future.Awaitable[int] {
	return func(f future.Future[int]) future.Awaitable[int] {
		c := future.Case(f)
		return future.Map(combine(c), func(_ T, err error) (int, error) { return c.Value, err })
	}
}

// wrappers are the combinators, each arranged to pass one future's outcome on.
var wrappers = map[string]func(future.Future[int]) future.Awaitable[int]{
	"Async":   awaiting,
	"Map":     func(f future.Future[int]) future.Awaitable[int] { return future.Map(f, same) },
	"Select":  viaBranch(future.Select),
	"Join":    viaBranch(future.Join),
	"TryJoin": viaBranch(future.TryJoin),
	"Then": func(f future.Future[int]) future.Awaitable[int] {
		return future.Then(f, func(value int) future.Awaitable[int] {
			return future.Func(func(*future.Context, bool) future.Poll[int] { return future.Done(value, nil) })
		})
	},
}

func TestCombinatorsAreLazyAndSingleUse(t *testing.T) {
	for name, wrap := range wrappers {
		t.Run(name, func(t *testing.T) {
			e, o := newExecutor(), new(op)
			f := wrap(o)
			require.Zero(t, o.polls)
			require.False(t, f.Poll(e.cx).Ready)
			require.False(t, f.Poll(e.cx).Ready, "a poll needs no wake-up")
			o.finish(7, nil)
			assert.Equal(t, 1, e.wakes)
			assert.Equal(t, future.Done(7, nil), f.Poll(e.cx))
			f.Cancel()
			assert.PanicsWithValue(t, polledAfterReady, func() { f.Poll(e.cx) })
		})
	}
}

func TestCancelBeforeTheFirstPollStartsNothing(t *testing.T) {
	for name, wrap := range wrappers {
		f := wrap(new(op))
		f.Cancel()
		assert.Equal(t, future.Fail[int](context.Canceled), f.Poll(newExecutor().cx), name)
	}
}

func TestCancelledCombinatorWaitsForItsChildsOutcome(t *testing.T) {
	for name, wrap := range wrappers {
		for _, outcome := range []future.Poll[int]{future.Done(7, nil), future.Fail[int](context.Canceled)} {
			e, o := newExecutor(), new(op)
			f := wrap(o)
			require.False(t, f.Poll(e.cx).Ready, name)
			f.Cancel()
			f.Cancel()
			require.False(t, f.Poll(e.cx).Ready, name)
			assert.True(t, o.cancelled, name)
			assert.Zero(t, e.wakes, name)
			o.finish(outcome.Value, outcome.Err)
			assert.Equal(t, outcome, f.Poll(e.cx), name)
		}
	}
}

func TestLatestWakerIsTheOneWoken(t *testing.T) {
	for name, wrap := range wrappers {
		first, second, o := newExecutor(), newExecutor(), new(op)
		f := wrap(o)
		f.Poll(first.cx)
		cx := first.cx.WithWaker(second)
		f.Poll(&cx)
		o.finish(1, nil)
		assert.Equal(t, []int{0, 1}, []int{first.wakes, second.wakes}, name)
		assert.Same(t, first, cx.Host())
		assert.True(t, f.Poll(&cx).Ready, name)
	}
}

func TestThenHandsOnAValueThatBeatCancellation(t *testing.T) {
	e, o := newExecutor(), new(op)
	got := 0
	f := future.Then(o, func(value int) future.Awaitable[int] { got = value; return ready(1) })
	f.Poll(e.cx)
	f.Cancel()
	o.finish(7, nil)
	assert.ErrorIs(t, f.Poll(e.cx).Err, context.Canceled)
	assert.Equal(t, 7, got)
}

func TestLentFutureOutlivesTheSelectsItLoses(t *testing.T) {
	e, o := newExecutor(), new(op)
	for range 2 {
		f := future.Select(future.Case(future.Lend(o)), future.Case(ready(1)))
		require.Equal(t, future.Done(1, nil), f.Poll(e.cx))
		require.False(t, o.cancelled)
	}
	o.finish(7, nil)
	assert.Equal(t, future.Done(7, nil), future.Lend(o).Poll(e.cx))
}

func TestYieldIsPendingOnce(t *testing.T) {
	e, f := newExecutor(), future.Yield()
	require.False(t, f.Poll(e.cx).Ready)
	assert.Equal(t, 1, e.wakes)
	assert.Equal(t, future.Done(struct{}{}, nil), f.Poll(e.cx))
	assert.PanicsWithValue(t, polledAfterReady, func() { f.Poll(e.cx) })

	f = future.Yield()
	f.Cancel()
	assert.ErrorIs(t, f.Poll(e.cx).Err, context.Canceled)
}

func TestBlockOnSleepsUntilAnotherGoroutineWakesIt(t *testing.T) {
	polls := 0
	values := make(chan int, 1)
	value, err := future.BlockOn(t.Context(), awaiting(future.Func(func(cx *future.Context, _ bool) future.Poll[int] {
		polls++
		if polls > 1 {
			return future.Done(<-values, nil) //percore:ok another thread of the test answers at once
		}
		go func(w future.Waker) { values <- 7; w.Wake(); w.Wake(); w.Wake() }(cx.Waker())
		return future.Pending[int]()
	})))
	assert.NoError(t, err)
	assert.Equal(t, 7, value)
}

func TestBlockOnCancelsAndStillWaitsForTheOutcome(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	pollsSinceCancel := 0
	value, err := future.BlockOn(ctx, future.Func(func(cx *future.Context, cancelled bool) future.Poll[int] {
		if !cancelled {
			go cancel()
		} else if pollsSinceCancel++; pollsSinceCancel == 3 {
			return future.Done(7, nil)
		} else {
			cx.Waker().Wake()
		}
		return future.Pending[int]()
	}))
	assert.NoError(t, err)
	assert.Equal(t, 7, value)

	_, err = future.BlockOn(ctx, ready(1))
	assert.ErrorIs(t, err, context.Canceled)
}
