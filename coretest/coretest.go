// Package coretest runs a test as a task, once on every backend that the kernel
// allows, and fails it for what it leaves behind.
package coretest

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

// settleTimeout is how long tasks and descriptors may outlive the test's body.
const settleTimeout = 5 * time.Second

// Run is [RunConfig] with the zero Config.
func Run(t *testing.T, body func(t *testing.T, task *core.Task)) {
	t.Helper()
	RunConfig(t, core.Config{}, body)
}

// RunConfig runs body as a task on the first core of a fresh runtime, in one
// subtest for each backend. The runtime has one core unless config says
// otherwise; with config.PauseClock, timers take no real time, except while a task
// awaits a real peer. If that stays silent the test fails: use package sim there.
//
// The test fails if body leaves a socket or file open, or a task running that is
// not in the background; if a task panics with nobody joining it; or if one
// forgets its waker. Errors that nobody joins go to the test's log. Any task may
// call t.FailNow, and so use testify's require: that ends the subtest.
func RunConfig(t *testing.T, config core.Config, body func(t *testing.T, task *core.Task)) {
	t.Helper()
	EachBackend(t, func(t *testing.T, backend core.Backend) {
		config := config
		config.Backend = backend
		run(t, config, settleTimeout, func(task *core.Task) { body(t, task) })
	})
}

// EachBackend runs test in one subtest for each backend, for tests that start
// runtimes or programs of their own. It skips, with the reason, those that the
// kernel refuses. PERCORE_BACKEND in the environment narrows the list to the
// backends whose names begin with its value.
func EachBackend(t *testing.T, test func(t *testing.T, backend core.Backend)) {
	t.Helper()
	var only core.Backend
	if err := only.UnmarshalText([]byte(os.Getenv("PERCORE_BACKEND"))); err != nil {
		t.Fatal("PERCORE_BACKEND:", err)
	}
	for _, backend := range []core.Backend{core.IOUringFull, core.IOUringBasic, core.IOUringFiles, core.Epoll} {
		t.Run(string(backend), func(t *testing.T) {
			if only != core.Auto && !strings.HasPrefix(string(backend), string(only)) {
				t.Skipf("PERCORE_BACKEND is %s", only)
			}
			rt, err := core.Start(core.Config{Cores: 1, Backend: backend, KeepGOMAXPROCS: true})
			if err != nil && backend != core.Epoll {
				t.Skip(err)
			}
			if err == nil {
				err = rt.Shutdown(context.Background())
			}
			if err != nil {
				t.Fatal(err)
			}
			test(t, backend)
		})
	}
}

// A reporter is the part of testing.T that run needs.
type reporter interface {
	Errorf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
	Skipped() bool
}

func run(t reporter, config core.Config, settle time.Duration, body func(*core.Task)) {
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	config.Cores = max(config.Cores, 1)
	if config.StallThreshold == 0 {
		config.StallThreshold = -1 // a loaded test machine stalls everything
	}
	if config.AbortTimeout == 0 {
		config.AbortTimeout = settleTimeout
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(complaints{t, giveUp}, nil))
	}
	rt, err := core.Start(config)
	if err != nil {
		t.Errorf("%v", err)
		return
	}
	h := rt.Cores()[0].Go(func(task *core.Task) error {
		body(task)
		return nil
	})
	h.SetName("test")
	_, err = future.BlockOn(ctx, h.Join())
	if p, ok := errors.AsType[*core.PanicError](err); ok && (p.Value != coro.ErrGoexit || !t.Failed() && !t.Skipped()) {
		t.Errorf("%v", err)
	}
	if !t.Failed() && !t.Skipped() {
		checkLeaks(t, rt, settle)
	}
	giveUp()
	if err := rt.Shutdown(ctx); err != nil {
		t.Errorf("%v", err)
	}
}

// complaints makes the records of the runtime's log fail and end the test.
type complaints struct {
	t      reporter
	giveUp func()
}

func (c complaints) Write(record []byte) (int, error) {
	text := string(record)
	if strings.Contains(text, "a task failed and nobody has joined it") {
		c.t.Logf("%s", text) // tests provoke such errors on purpose
		return len(record), nil
	}
	// FailNow and SkipNow end a task with Goexit, and have said why themselves.
	if !strings.Contains(text, coro.ErrGoexit.Error()) || !c.t.Failed() && !c.t.Skipped() {
		c.t.Errorf("%s", strings.NewReplacer(`\n`, "\n", `\t`, "\t").Replace(text))
	}
	c.giveUp()
	return len(record), nil
}

func checkLeaks(t reporter, rt *core.Runtime, settle time.Duration) {
	var descriptors int
	for start := time.Now(); time.Since(start) < settle; time.Sleep(200 * time.Microsecond) {
		// Asking makes the cores turn, and so publish what the body's last poll did.
		ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
		tasks := len(foreground(rt.Tasks(ctx)))
		cancel()
		descriptors = 0
		for _, c := range rt.Stats().Cores {
			descriptors += c.Descriptors
		}
		if tasks+descriptors == 0 {
			return
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	for _, task := range foreground(rt.Tasks(ctx)) {
		t.Errorf("leaked task %q, spawned at %s: %s %s", task.Name, task.Spawned, task.State, task.Awaiting)
	}
	if descriptors > 0 {
		t.Errorf("leaked %d sockets or files", descriptors)
	}
}

func foreground(tasks []core.TaskStats) []core.TaskStats {
	return slices.DeleteFunc(tasks, func(task core.TaskStats) bool { return task.Background })
}
