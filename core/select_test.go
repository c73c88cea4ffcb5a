package core_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

// idleRead is charged for every poll and never has anything, like a read of an
// idle socket. It gives up after so many polls that it must be spinning.
func idleRead() future.Awaitable[nothing] {
	polls := 0
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[nothing] {
		polls++
		switch {
		case cancelled:
			return future.Fail[nothing](context.Canceled)
		case polls > 10:
			return future.Fail[nothing](errBroken)
		case cx.Spend():
			cx.Waker()
		}
		return future.Pending[nothing]()
	})
}

// readyRead succeeds as soon as the budget allows.
func readyRead() future.Awaitable[nothing] {
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[nothing] {
		switch {
		case cancelled:
			return future.Fail[nothing](context.Canceled)
		case cx.Spend():
			return future.Done(nothing{}, nil)
		}
		return future.Pending[nothing]()
	})
}

func TestSelectReachesTheLastOfManyWaitingBranches(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		var branches []future.Branch
		for range 1000 {
			branches = append(branches, future.Case(idleRead()))
		}
		first, err := future.Select(append(branches, future.Case(readyRead()))...).Await(task)
		require.NoError(t, err)
		assert.Equal(t, 1000, first)
	})
}

func TestBusyBranchDoesNotStarveTheNext(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		busy := core.Async(func(task *core.Task) (nothing, error) {
			for range 10_000 {
				if err := await(task, readyRead()); err != nil {
					return nothing{}, err
				}
			}
			return nothing{}, nil
		})
		first, err := future.Select(future.Case(busy), future.Case(readyRead())).Await(task)
		require.NoError(t, err)
		assert.Equal(t, 1, first)
	})
}

func TestLoopOfReadySelectsStillYields(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		other := task.Go(succeed)
		for range 1000 {
			require.NoError(t, await(task, future.Select(future.Case(idleRead()), future.Case(readyRead()))))
		}
		assert.True(t, other.Finished())
	})
}

func TestTimeoutOfZeroFailsOnlyWhatHasToWait(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		for range 1000 {
			require.NoError(t, await(task, core.Timeout(0, readyRead())))
			require.ErrorIs(t, await(task, core.Timeout(0, idleRead())), context.DeadlineExceeded)
		}
	})
}
