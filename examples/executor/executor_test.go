package main

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
)

func TestAlarmsRunTogetherAndRingOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var e executor
		var rang []time.Duration
		start := time.Now()
		for _, d := range []time.Duration{time.Hour, time.Second, time.Minute} {
			e.spawn(future.Async(func(a future.Awaiter) (struct{}, error) {
				defer func() { rang = append(rang, time.Since(start)) }()
				return future.Await(a, &alarm{after: d})
			}))
		}
		require.NoError(t, e.run())
		assert.Equal(t, []time.Duration{time.Second, time.Minute, time.Hour}, rang)
	})
}

func TestSpareWakesAreHarmless(t *testing.T) {
	var e executor
	polls := 0
	e.spawn(future.Func(func(cx *future.Context, _ bool) future.Poll[struct{}] {
		for range 10 {
			cx.Waker().Wake()
		}
		polls++
		return future.Poll[struct{}]{Ready: polls == 3}
	}))
	e.spawn(&alarm{after: time.Millisecond})
	require.NoError(t, e.run())
	assert.Equal(t, 3, polls)
}

func TestAlarmCanBeCancelledOnACore(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		late := future.Case(&alarm{after: time.Hour})
		first, err := future.Select(late, future.Case(&alarm{after: time.Millisecond})).Await(task)
		require.NoError(t, err)
		assert.Equal(t, 1, first)
		assert.ErrorIs(t, late.Err, context.Canceled)
	})
}
