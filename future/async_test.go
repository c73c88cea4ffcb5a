package future_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

func async(body func(a future.Awaiter)) future.Awaitable[int] {
	return future.Async(func(a future.Awaiter) (int, error) { body(a); return 0, nil })
}

func TestAsyncCancelledEarlyNeverRunsItsBody(t *testing.T) {
	f := async(func(future.Awaiter) { t.Error("the body ran") })
	f.Cancel()
	assert.ErrorIs(t, f.Poll(newExecutor().cx).Err, context.Canceled)
}

func TestCancelledAsyncFailsEveryLaterAwait(t *testing.T) {
	e := newExecutor()
	var errs [2]error
	f := async(func(a future.Awaiter) {
		defer func() { _, errs[1] = ready(1).Await(a) }()
		_, errs[0] = future.Yield().Await(a)
	})
	require.False(t, f.Poll(e.cx).Ready)
	f.Cancel()
	require.True(t, f.Poll(e.cx).Ready)
	assert.Equal(t, [2]error{context.Canceled, context.Canceled}, errs)
}

func TestPanicOrGoexitInAsyncIsAPanicInPoll(t *testing.T) {
	for want, end := range map[error]func(){errBroken: func() { panic(errBroken) }, coro.ErrGoexit: runtime.Goexit} {
		for _, e := range []*executor{newExecutor(), newCore(t)} {
			e.thread.Budget = 100
			f := awaiting(async(func(a future.Awaiter) {
				_, _ = future.Yield().Await(a)
				end()
			}))
			require.False(t, f.Poll(e.cx).Ready)
			assert.Equal(t, want, panicOf(t, func() { f.Poll(e.cx) }))
			assert.PanicsWithValue(t, polledAfterReady, func() { f.Poll(e.cx) })
		}
	}
}

func TestAwaiterUsedOutsideItsFunctionPanics(t *testing.T) {
	e := newCore(t)
	e.thread.Budget = 100
	misuse := func(where string, a future.Awaiter) {
		if p := coro.Catch(func() { _, _ = future.Yield().Await(a) }); assert.NotNil(t, p, where) {
			assert.Contains(t, p.Value, "used outside the function it was given to", where)
		}
	}
	var leaked future.Awaiter
	f := async(func(outer future.Awaiter) {
		leaked = outer
		done := make(chan struct{})
		go func() { defer close(done); misuse("in a goroutine", outer) }()                     //percore:ok the panic is what is tested
		<-done                                                                                 //percore:ok another thread of the test answers at once
		_, _ = async(func(future.Awaiter) { misuse("in an inner Async", outer) }).Await(outer) //percore:ok the panic is what is tested
		_, _ = future.Yield().Await(outer)
	})
	require.False(t, f.Poll(e.cx).Ready)
	misuse("while suspended", leaked)
	require.True(t, f.Poll(e.cx).Ready)
	require.True(t, async(func(future.Awaiter) { misuse("on the reused coroutine", leaked) }).Poll(e.cx).Ready)
}

func TestAsyncPolledAwayFromItsCorePanics(t *testing.T) {
	e, f := newCore(t), awaiting(new(op))
	require.False(t, f.Poll(e.cx).Ready)
	assert.Contains(t, panicOf(t, func() { f.Poll(newExecutor().cx) }), "away from the core")
}

func TestAwaitsThatFailAtOnceSpendTheBudget(t *testing.T) {
	e := newCore(t)
	awaits := 0
	f := async(func(a future.Awaiter) {
		for ; awaits < 25; awaits++ {
			_, _ = future.Ready(0, errBroken).Await(a)
		}
	})
	for poll, want := range []int{10, 20} {
		e.thread.Budget = 10
		require.False(t, f.Poll(e.cx).Ready)
		assert.Equal(t, want, awaits)
		assert.Equal(t, poll+1, e.wakes)
	}
	e.thread.Budget = 10
	assert.True(t, f.Poll(e.cx).Ready)
}

func TestDirectAwaitAllocatesNothing(t *testing.T) {
	e := newExecutor()
	f := async(func(a future.Awaiter) {
		for {
			if _, err := future.Yield().Await(a); err != nil {
				return
			}
		}
	})
	assert.Zero(t, testing.AllocsPerRun(100, func() { f.Poll(e.cx) }))
	f.Cancel()
	assert.True(t, f.Poll(e.cx).Ready)
}
