package core_test

import (
	"cmp"
	"context"
	"io"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

func after(d time.Duration, value int, err error) func(*core.Task) (int, error) {
	return func(task *core.Task) (int, error) { return value, cmp.Or(sleep(task, d), err) }
}

func TestJoinSetGivesResultsInTheOrderOfEnding(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		set := core.NewJoinSet[int](task)
		set.Go(after(3*time.Second, 3, nil))
		set.Go(after(2*time.Second, 2, nil))
		set.Spawn(core.Async(after(time.Second, 1, errBroken)))
		assert.ErrorIs(t, await(task, core.Timeout(time.Millisecond, set.Next())), os.ErrDeadlineExceeded)
		assert.Equal(t, 3, set.Len())

		value, err := set.Next().Await(task)
		assert.Equal(t, 1, value)
		assert.Equal(t, errBroken, err)
		values, err := set.Wait().Await(task)
		assert.NoError(t, err)
		assert.Equal(t, []int{2, 3}, values)
		assert.Equal(t, io.EOF, await(task, set.Next()))
	})
}

func TestRangeOverAJoinSetEndsOnlyWhenItIsEmpty(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		set := core.NewJoinSet[int](task)
		set.Go(after(time.Hour, 1, nil)).Abort()
		reader := set.Go(after(time.Second, 2, io.EOF))
		set.Go(after(time.Minute, 3, nil))
		var values []int
		var errs []error
		for value, err := range future.Repeat(set.Next).All(task) {
			values, errs = append(values, value), append(errs, err)
		}
		require.Equal(t, []int{1, 2, 3}, values)
		assert.ErrorIs(t, errs[0], context.Canceled)
		assert.ErrorIs(t, errs[1], io.ErrUnexpectedEOF)
		assert.NoError(t, errs[2])
		assert.Equal(t, io.EOF, await(task, reader.Join()))
	})
}

func TestFirstErrorClosesAJoinSet(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		set, began := core.NewJoinSet[int](task), task.Core().Now()
		set.Go(after(time.Second, 1, nil))
		set.Go(after(time.Minute, 2, errBroken))
		set.Go(after(time.Hour, 3, nil))
		values, err := set.Wait().Await(task)
		assert.Equal(t, []int{1}, values)
		assert.Equal(t, errBroken, err)
		lasted(t, task, began, time.Minute)

		set.Go(after(time.Hour, 4, nil))
		assert.ErrorIs(t, await(task, set.Next()), context.Canceled, "a closed set aborts newcomers")
	})
}

func TestCancelledWaitLetsTheTasksUnwind(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		set, began := core.NewJoinSet[int](task), task.Core().Now()
		set.Go(func(task *core.Task) (int, error) {
			defer func() { _ = await(task, core.Shield(time.Hour, core.Sleep(time.Minute))) }()
			return 0, waitForAbort(task)
		})
		assert.ErrorIs(t, await(task, core.Timeout(time.Second, set.Wait())), os.ErrDeadlineExceeded)
		lasted(t, task, began, time.Second+time.Minute)
	})
}

func TestJoinSetEndsWithItsOwnerHoweverThatEnds(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		for _, end := range []func(){func() {}, func() { panic("boom") }, runtime.Goexit} {
			var member *core.JoinHandle[int]
			_ = await(task, task.Go(func(task *core.Task) error {
				set := core.NewJoinSet[int](task)
				set.Go(after(0, 0, nil))
				_ = await(task, set.Next()) // the set is used again after it was empty
				member = set.Go(after(time.Hour, 1, nil))
				end()
				return nil
			}).Join())
			assert.ErrorIs(t, await(task, member.Join()), context.Canceled)
		}
	})
}
