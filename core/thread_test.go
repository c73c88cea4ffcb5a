package core

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/future"
)

func TestEverySleepBeginsWithAGoTimerPending(t *testing.T) {
	rt, err := Start(Config{Cores: 1, StallThreshold: -1})
	require.NoError(t, err)
	defer func() { require.NoError(t, rt.Shutdown(context.Background())) }()
	fired := make(chan struct{}, 1)
	spy := time.AfterFunc(time.Hour, func() { notify(fired) })
	defer spy.Stop()
	for range 3 {
		_, err := future.BlockOn(t.Context(), rt.Go(func(task *Task) error {
			task.Core().reminder.timer = spy
			_, err := Sleep(reminderDelay / 2).Await(task) // the first timer may have had that long left
			return err
		}).Join())
		require.NoError(t, err)
		select {
		case <-fired:
		case <-time.After(time.Minute):
			t.Fatal("the core fell asleep without a timer")
		}
	}
}
