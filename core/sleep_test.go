package core_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
)

const year = 365 * 24 * time.Hour

func TestTimersKeepTheirOrderThroughYears(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		c, period := task.Core(), 30*24*time.Hour
		longest, began := core.Spawn(task, core.Sleep(math.MaxInt64)), c.Now()
		decade := core.Spawn(task, core.SleepUntil(began.Add(10*year)))
		ticks := core.NewInterval(period)
		for n := time.Duration(1); n*period < 200*year; n++ {
			due, err := ticks.Tick().Await(task)
			require.NoError(t, err)
			require.Equal(t, n*period, due.Sub(began))
			lasted(t, task, began, n*period)
			require.Equal(t, n*period > 10*year, decade.Finished())
		}
		assert.False(t, longest.Finished())
		longest.Abort()
	})
}

func TestSleepCountsFromItsFirstPoll(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		began, second := task.Core().Now(), core.Sleep(time.Second)
		require.NoError(t, sleep(task, time.Minute))
		require.NoError(t, await(task, second))
		require.NoError(t, sleep(task, math.MinInt64))
		require.NoError(t, await(task, core.SleepUntil(time.Time{})))
		lasted(t, task, began, time.Minute+time.Second)
	})
}

func TestSignalsAndCollectionsNeitherShortenNorRestartASleep(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		thread := unix.Gettid()
		// The noise lasts until the sleeps end, so one that it restarted never would.
		noise := core.SpawnBlocking(task, func(ctx context.Context) (nothing, error) {
			for i, began := 0, time.Now(); ctx.Err() == nil; i++ {
				if time.Since(began) > patience {
					return nothing{}, errors.New("the sleep did not end")
				}
				if err := unix.Tgkill(os.Getpid(), thread, unix.SIGURG); err != nil {
					return nothing{}, err
				}
				time.Sleep(100 * time.Microsecond)
				if i%8 == 0 {
					runtime.GC()
				}
			}
			return nothing{}, nil
		})
		for _, d := range []time.Duration{50 * time.Millisecond, time.Millisecond, 300 * time.Microsecond, 1} {
			began := time.Now()
			require.NoError(t, sleep(task, d))
			assert.GreaterOrEqual(t, time.Since(began), d)
		}
		noise.Abort()
		assert.NoError(t, await(task, noise.Join()))
	})
}

func TestPausedClockWaitsForBlockingJobs(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		job := core.SpawnBlocking(task, func(context.Context) (int, error) { time.Sleep(5 * time.Millisecond); return 0, nil })
		assert.NoError(t, await(task, core.Timeout(time.Microsecond, job.Join())))
	})
}

func TestIntervalDropsMissedTicksAndKeepsCancelledOnes(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		ticks, began := core.NewInterval(time.Second), task.Core().Now()
		next := func() time.Duration {
			due, err := ticks.Tick().Await(task)
			require.NoError(t, err)
			return due.Sub(began)
		}
		require.ErrorIs(t, await(task, core.Timeout(time.Millisecond, ticks.Tick())), os.ErrDeadlineExceeded)
		assert.Equal(t, time.Second, next())
		require.NoError(t, sleep(task, 3500*time.Millisecond))
		assert.Equal(t, 2*time.Second, next(), "one late tick is kept")
		assert.Equal(t, 5*time.Second, next())
	})
}

func TestTimeoutKeepsWhatTheFutureAchieved(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		value, err := core.Timeout(time.Second, core.Async(after(time.Hour, 7, nil))).Await(task)
		assert.Equal(t, 7, value)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, context.Canceled)
		assert.True(t, os.IsTimeout(err))

		assert.NoError(t, await(task, core.Timeout(time.Second, core.Sleep(time.Second))), "success wins a tie")
		assert.NoError(t, await(task, core.Timeout(-1, future.Ready(0, nil))))
		assert.Equal(t, errBroken, await(task, core.Timeout(time.Second, core.Async(func(task *core.Task) (int, error) {
			_ = waitForAbort(task)
			return 0, errBroken
		}))))
	})
}

func TestShieldCountsFromTheAbort(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		began := task.Core().Now()
		h := core.Spawn(task, core.Shield(time.Second, never()))
		require.NoError(t, sleep(task, time.Hour))
		h.Abort()
		assert.ErrorIs(t, await(task, h.Join()), context.Canceled)
		lasted(t, task, began, time.Hour+time.Second)
	})
}

// The model: a sleep ends at its deadline, unless its abort comes first.
func TestRandomSleepsAndAbortsFollowTheModel(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		random, c := rand.New(rand.NewPCG(1, 2)), task.Core()
		// Multiples of a grain that the wheel does not round, from every level of it.
		const grain = 1 << 14
		span := func() time.Duration { return time.Duration(1+random.Int64N(1<<random.IntN(40))) * grain }
		for range 5 {
			began, set := c.Now(), core.NewJoinSet[time.Duration](task)
			var want []time.Duration
			for range 200 {
				length, patience := span(), span()+grain/2
				want = append(want, min(length, patience))
				h := set.Go(func(task *core.Task) (time.Duration, error) {
					err := sleep(task, length)
					assert.Equal(t, patience < length, err != nil)
					assert.Equal(t, min(length, patience), c.Now().Sub(began))
					return min(length, patience), nil
				})
				set.Go(func(task *core.Task) (time.Duration, error) {
					defer h.Abort()
					return 0, sleep(task, patience)
				})
			}
			got, err := set.Wait().Await(task)
			require.NoError(t, err)
			slices.Sort(want)
			require.Equal(t, want, slices.DeleteFunc(got, func(d time.Duration) bool { return d == 0 }))
		}
	})
}
