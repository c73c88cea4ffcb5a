package core_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
)

func failWith(err error) func(*core.Task) error { return func(*core.Task) error { return err } }

func failMember(text string) func(*core.Task) (nothing, error) {
	return func(*core.Task) (nothing, error) { return nothing{}, errors.New(text) }
}

func TestErrorsThatNobodyJoinsAreLoggedAtABoundedRate(t *testing.T) {
	t.Parallel()
	rt, log := start(t, core.Config{})
	var site string
	on(t, rt.Cores()[0], func(task *core.Task) {
		for range 1000 {
			_, site = task.Go(failWith(errBroken)), here()
		}
	})
	eventually(t, "it is logged", func() bool { return strings.Contains(log.String(), "spawned="+site+" error=broken") })
	require.NoError(t, abort(rt))
	lines, total := 0, 0
	for line := range strings.Lines(log.String()) {
		var times int
		_, err := fmt.Sscanf(line[strings.Index(line, "times="):], "times=%d", &times)
		require.NoError(t, err)
		lines, total = lines+1, total+times
	}
	assert.Equal(t, 1000, total)
	assert.Less(t, lines, 10)
}

func TestOrdinaryEndsAndJoinedErrorsAreNotLogged(t *testing.T) {
	rt, log := start(t, core.Config{PauseClock: true})
	on(t, rt.Cores()[0], func(task *core.Task) {
		for _, end := range []error{io.EOF, net.ErrClosed, os.ErrClosed, context.Canceled, syscall.ECONNRESET, syscall.EPIPE} {
			task.Go(failWith(end))
			task.Go(failWith(errors.Join(io.EOF, &net.OpError{Op: "read", Err: end})))
		}
		late := task.Go(failWith(errBroken))
		set := core.NewJoinSet[nothing](task)
		set.Go(failMember("first"))
		set.Go(failMember("second"))
		require.NoError(t, sleep(task, time.Minute))
		assert.Error(t, await(task, late.Join()))
		assert.Error(t, await(task, set.Wait()))
		assert.Error(t, await(task, core.All(failWith(errBroken), failWith(errBroken))))
	})
	require.NoError(t, abort(rt))
	assert.Empty(t, log.String())
}

func TestEveryWayToLoseAnErrorIsLoggedByTheStop(t *testing.T) {
	rt, log := start(t, core.Config{})
	on(t, rt.Cores()[0], func(task *core.Task) {
		task.Go(failWith(errors.Join(io.EOF, errors.New("beside an EOF"))))
		set := core.NewJoinSet[nothing](task)
		set.Go(failMember("left in a set"))
		set.Go(func(task *core.Task) (nothing, error) {
			_ = waitForAbort(task)
			return nothing{}, errors.New("after its set")
		})
		h := task.Go(func(task *core.Task) error { _ = waitForAbort(task); return errors.New("after a cancelled Join") })
		_ = await(task, core.Timeout(time.Millisecond, h.Join()))
		task.Go(func(*core.Task) error { panic("only once") })
	})
	require.NoError(t, abort(rt))
	for _, want := range []string{"beside an EOF", "left in a set", "after its set", "after a cancelled Join", "only once"} {
		assert.Equal(t, 1, strings.Count(log.String(), want), want)
	}
}

// A stuckWriter is a log whose reader has gone to sleep.
type stuckWriter chan nothing

func (w stuckWriter) Write(p []byte) (int, error) { <-w; return len(p), nil }

func TestStuckLoggerDoesNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	stuck := make(stuckWriter)
	defer close(stuck)
	config := core.Config{Cores: 1, AbortTimeout: time.Millisecond, Logger: slog.New(slog.NewTextHandler(stuck, nil))}
	assert.ErrorContains(t, core.Run(t.Context(), config, func(task *core.Task) error {
		task.Go(failWith(errBroken))
		task.Go(func(*core.Task) error { panic("boom") })
		return nil
	}), "core 0")
}
