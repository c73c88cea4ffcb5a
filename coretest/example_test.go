package coretest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

// With a paused clock, a test of long timers takes no real time.
func ExampleRunConfig() {
	var t *testing.T // the argument of your test
	coretest.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		began := task.Core().Now()
		_, err := core.Sleep(time.Hour).Await(task)
		require.NoError(t, err)
		require.GreaterOrEqual(t, task.Core().Now().Sub(began), time.Hour)
	})
}
