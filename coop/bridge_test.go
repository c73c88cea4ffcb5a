package coop_test

import (
	"context"
	"io"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
)

// started polls f once and requires it to wait. Unlike a probe's, its waker may
// be called from any goroutine.
func started[T any](t *testing.T, f future.Future[T]) future.Future[T] {
	t.Helper()
	require.False(t, f.Poll(future.NewContext(ignored{}, nil)).Ready)
	return f
}

type ignored struct{}

func (ignored) Wake() {}

func TestReadyGoChannelTakesOnePoll(t *testing.T) {
	ch := make(chan int, 1)
	assert.Equal(t, succeeded, newProbe(coop.SendTo(ch, 1)).poll())
	assert.Equal(t, future.Done(1, nil), newProbe(coop.RecvFrom(ch)).poll())
	close(ch)
	assert.Equal(t, future.Fail[struct{}](coop.ErrClosed), newProbe(coop.SendTo(ch, 1)).poll())
	assert.Equal(t, future.Fail[int](io.EOF), newProbe(coop.RecvFrom(ch)).poll())
}

func TestCancelledBridgesReportWhatTheyHadDone(t *testing.T) {
	ch := make(chan int)
	recv := started(t, coop.RecvFrom(ch))
	ch <- 1
	recv.Cancel()
	assert.Equal(t, future.Done(1, nil), future.Done(block(recv)))

	send := started(t, coop.SendTo(ch, 2))
	assert.Equal(t, 2, <-ch)
	send.Cancel()
	assert.Equal(t, succeeded, future.Done(block(send)))
}

func TestClosingAGoChannelEndsItsWaiter(t *testing.T) {
	ch := make(chan int)
	recv := started(t, coop.RecvFrom(ch))
	close(ch)
	_, err := block(recv)
	assert.Equal(t, io.EOF, err)
}

func TestCancelledBridgesLeaveNoGoroutine(t *testing.T) {
	const rounds = 50
	before := runtime.NumGoroutine()
	for range rounds {
		for _, f := range []future.Future[struct{}]{
			coop.RecvFrom[struct{}](nil), coop.SendTo(nil, 0), coop.Done(t.Context()),
			future.Map(coop.Signal(syscall.SIGUSR2), func(_ os.Signal, err error) (struct{}, error) { return struct{}{}, err }),
		} {
			started(t, f).Cancel()
			require.Equal(t, cancelled, future.Done(block(f)))
		}
	}
	assert.Eventually(t, func() bool { return runtime.NumGoroutine() < before+rounds/2 }, time.Minute, time.Millisecond)
}

func TestDoneFollowsItsContext(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		ctx, cancel := context.WithCancel(t.Context())
		done := started(t, coop.Done(ctx))
		time.AfterFunc(time.Millisecond, cancel)
		_, err := future.Await(task, done)
		require.NoError(t, err)
		assert.Error(t, ctx.Err())
		assert.Equal(t, succeeded, newProbe(coop.Done(ctx)).poll())
	})
}

func TestSignalIsCaughtFromTheFirstPoll(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		caught := started(t, coop.Signal(syscall.SIGUSR2, syscall.SIGUSR1))
		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGUSR1))
		sig, err := core.Timeout(time.Minute, caught).Await(task)
		require.NoError(t, err)
		assert.Equal(t, syscall.SIGUSR1, sig)
	})
}
