package core_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/transcript"
)

// patience bounds every wait for something that is sure to happen.
const patience = 30 * time.Second

const polledAfterReady = "percore: a finished future was polled again"

var errBroken = errors.New("broken")

type nothing = struct{}

// start returns a runtime, of one core by default, that ends with the test.
func start(t testing.TB, config core.Config) (*core.Runtime, *transcript.Buffer) {
	t.Helper()
	log := new(transcript.Buffer)
	config.Logger = slog.New(slog.NewTextHandler(log, nil))
	config.Cores = max(config.Cores, 1)
	config.StallThreshold = cmp.Or(config.StallThreshold, -1)
	config.AbortTimeout = cmp.Or(config.AbortTimeout, patience)
	rt, err := core.Start(config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = abort(rt) })
	return rt, log
}

// abort shuts rt down without draining.
func abort(rt *core.Runtime) error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return rt.Shutdown(ctx)
}

func join[T any](t testing.TB, h *core.JoinHandle[T]) (T, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	value, err := future.BlockOn(ctx, h.Join())
	require.True(t, h.Finished(), "the task did not end")
	return value, err
}

func joinErr[T any](t testing.TB, h *core.JoinHandle[T]) error {
	t.Helper()
	_, err := join(t, h)
	return err
}

// on runs body on c and waits for it.
func on(t testing.TB, c *core.Core, body func(task *core.Task)) {
	t.Helper()
	require.NoError(t, joinErr(t, c.Go(func(task *core.Task) error { body(task); return nil })))
}

func paused(t *testing.T, body func(t *testing.T, task *core.Task)) {
	t.Helper()
	coretest.RunConfig(t, core.Config{PauseClock: true}, body)
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(time.Millisecond) {
		require.Less(t, time.Since(start), patience, "waiting until %s", what)
	}
}

func await[T any](task *core.Task, f future.Future[T]) error {
	_, err := future.Await(task, f)
	return err
}

func sleep(task *core.Task, d time.Duration) error { return await(task, core.Sleep(d)) }

func yield(task *core.Task) error { return await(task, future.Yield()) }

// never returns a future that only cancellation ends.
func never() future.Awaitable[nothing] { return core.Sleep(math.MaxInt64) }

func waitForAbort(task *core.Task) error { return await(task, never()) }

func succeed(*core.Task) error { return nil }

// deaf returns a future that ignores Cancel.
func deaf() future.Awaitable[nothing] {
	return future.Func(func(cx *future.Context, _ bool) future.Poll[nothing] {
		cx.WakerFor("a miracle")
		return future.Pending[nothing]()
	})
}

// lasted checks that want has passed on a paused clock, to within the rounding
// of a few timers.
func lasted(t *testing.T, task *core.Task, since time.Time, want time.Duration) {
	t.Helper()
	got := task.Core().Now().Sub(since)
	assert.GreaterOrEqual(t, got, want)
	assert.Less(t, got, want+100*time.Microsecond)
}

// here returns its caller's file and line.
func here() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line)
}

// scaled returns n, or a tenth of it under -short.
func scaled(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}
