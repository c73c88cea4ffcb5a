// Package contract runs a test of net or fs on every real backend and also on the
// simulated kernel, which proves nothing unless it behaves as the real one does.
//
// A test can use it if all its I/O goes through percore. One that needs a socket of
// the standard library, a system call of its own or another process uses coretest.
package contract

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/sim"
)

// Run is [RunConfig] with the zero Config.
func Run(t *testing.T, body func(t *testing.T, task *core.Task)) {
	t.Helper()
	RunConfig(t, core.Config{}, body)
}

// RunConfig is coretest.RunConfig, and a subtest that runs body on a simulated host
// for a few seeds.
func RunConfig(t *testing.T, config core.Config, body func(t *testing.T, task *core.Task)) {
	t.Helper()
	coretest.RunConfig(t, config, body)
	t.Run("simulated", func(t *testing.T) {
		defer worlds.Delete(t)
		sim.Run(t, sim.Config{Seeds: seeds}, func(s *sim.Sim) {
			if t.Failed() {
				return // body has told t, so there is nothing to shrink
			}
			s.Host("host", 1).Start(func(ctx context.Context) error {
				worlds.Store(t, world.Current())
				return runOnFirstCore(ctx, config, func(task *core.Task) { body(t, task) })
			})
		})
	})
}

// seeds are enough to meet both of the simulator's drivers.
const seeds = 3

func runOnFirstCore(ctx context.Context, config core.Config, body func(*core.Task)) error {
	return core.Run(ctx, config, func(task *core.Task) error {
		if task.Core().Index() == 0 {
			body(task)
			// As coretest does, give what body has set going the time to end.
			_, _ = core.Sleep(5 * time.Second).Await(task)
		}
		return nil
	})
}

var worlds sync.Map // from a testing.TB

// World returns the World that t's body is running in.
func World(t testing.TB) world.World {
	if w, ok := worlds.Load(t); ok {
		return w.(world.World)
	}
	return world.Real
}

// TempDir is t.TempDir, in t's World.
func TempDir(t testing.TB) string {
	dir := t.TempDir()
	require.NoError(t, World(t).MkdirAll(dir, 0o700))
	return dir
}
