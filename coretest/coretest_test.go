package coretest

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/testkit/confine"
)

// A verdict stands in for the testing.T of a test that is meant to fail.
type verdict struct {
	mu     sync.Mutex
	errors []string
}

func (v *verdict) Errorf(format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.errors = append(v.errors, fmt.Sprintf(format, args...))
}

func (v *verdict) Failed() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.errors) > 0
}

func (v *verdict) Logf(string, ...any) {}
func (v *verdict) FailNow()            { runtime.Goexit() }
func (v *verdict) Skipped() bool       { return false }

func wait(task *core.Task) error {
	_, err := core.Sleep(time.Hour).Await(task)
	return err
}

type openFile struct{}

func (openFile) Release() {}

func TestWhatFailsATest(t *testing.T) {
	for want, body := range map[string]func(*verdict, *core.Task){
		`leaked task "straggler", spawned at`: func(_ *verdict, task *core.Task) { task.Go(wait).SetName("straggler") },
		"leaked 1 sockets or files": func(_ *verdict, task *core.Task) {
			reactor.From(future.ContextOf(task)).Track(openFile{})
		},
		"in the body":       func(*verdict, *core.Task) { panic("in the body") },
		"Goexit was called": func(*verdict, *core.Task) { runtime.Goexit() },
		"in a child": func(_ *verdict, task *core.Task) {
			task.Go(func(*core.Task) error { panic("in a child") })
			_ = wait(task)
		},
		"nothing can wake it": func(_ *verdict, task *core.Task) {
			_, _ = future.Func(func(_ *future.Context, cancelled bool) future.Poll[int] {
				return future.Poll[int]{Ready: cancelled}
			}).Await(task)
		},
	} {
		v := new(verdict)
		run(v, core.Config{AbortTimeout: time.Minute}, 300*time.Millisecond, func(task *core.Task) { body(v, task) })
		assert.Contains(t, strings.Join(v.errors, "\n"), want)
	}
}

func TestRequireInAnyTaskEndsTheTestWithOneError(t *testing.T) {
	for _, inChild := range []bool{false, true} {
		v := new(verdict)
		fail := func(*core.Task) error {
			require.Fail(v, "as planned")
			t.Error("the task went on")
			return nil
		}
		run(v, core.Config{}, settleTimeout, func(task *core.Task) {
			task.Go(wait)
			if inChild {
				task.Go(fail)
				_ = wait(task)
			} else {
				_ = fail(task)
			}
		})
		require.Len(t, v.errors, 1)
		assert.Contains(t, v.errors[0], "as planned")
	}
}

func TestTaskThatEndsSoonAfterTheBodyIsNoLeak(t *testing.T) {
	Run(t, func(t *testing.T, task *core.Task) {
		h := core.Spawn(task, core.Sleep(5*time.Millisecond))
		t.Cleanup(func() {
			_, err := future.BlockOn(context.Background(), h.Join())
			assert.NoError(t, err)
		})
	})
}

func TestBadConfigFailsTheTest(t *testing.T) {
	v := new(verdict)
	run(v, core.Config{Buffers: -1}, settleTimeout, func(*core.Task) { t.Error("the body ran") })
	assert.Contains(t, strings.Join(v.errors, "\n"), "Config.Buffers")
}

func backendsRun(t *testing.T) (ran []core.Backend) {
	Run(t, func(_ *testing.T, task *core.Task) { ran = append(ran, task.Core().Runtime().Backend().Name) })
	return ran
}

func TestEnvironmentNarrowsTheBackends(t *testing.T) {
	t.Setenv("PERCORE_BACKEND", "epoll")
	assert.Equal(t, []core.Backend{core.Epoll}, backendsRun(t))
}

func TestRefusedBackendsAreSkipped(t *testing.T) {
	t.Setenv("PERCORE_BACKEND", "")
	if confine.Rerun(t, "docker") {
		assert.Equal(t, []core.Backend{core.Epoll}, backendsRun(t))
	}
}
