// Package contract runs a test of net or fs on every real backend and also on the
// simulated kernel, which proves nothing unless it behaves as the real one does.
//
// A test can use it if all its I/O goes through percore, [World] or a [Peer]. One
// whose subject is the real kernel, a driver or another process uses coretest.
package contract

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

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
	simulate(t, func(ctx context.Context, t *testing.T) error {
		return core.Run(ctx, config, func(task *core.Task) error {
			if task.Core().Index() == 0 {
				body(t, task)
				// As coretest does, give what body has set going the time to end.
				_, _ = core.Sleep(5 * time.Second).Await(task)
			}
			return nil
		})
	})
}

// EachBackend is coretest.EachBackend, and a subtest that runs test as a simulated
// program. It must start its threads, and wait for them, through its [World].
func EachBackend(t *testing.T, test func(t *testing.T, backend core.Backend)) {
	t.Helper()
	coretest.EachBackend(t, test)
	simulate(t, func(_ context.Context, t *testing.T) error {
		test(t, core.Config{}.Backend)
		return nil
	})
}

// seeds are enough to meet both of the simulator's drivers.
const seeds = 3

// A simulation is one seed's run of a test.
type simulation struct {
	sim      *sim.Sim
	host     *sim.Host
	world    world.World
	cleanups []func()
}

var simulations sync.Map // from a testing.TB

func simulate(t *testing.T, main func(context.Context, *testing.T) error) {
	t.Run("simulated", func(t *testing.T) {
		defer simulations.Delete(t)
		sim.Run(t, sim.Config{Seeds: seeds}, func(s *sim.Sim) {
			if t.Failed() {
				return // main has told t, so there is nothing to shrink
			}
			run := &simulation{sim: s, host: s.Host("host", 1)}
			run.host.Start(func(ctx context.Context) error {
				run.world = world.Current()
				simulations.Store(t, run)
				err := main(ctx, t)
				for _, cleanup := range slices.Backward(run.cleanups) {
					cleanup()
				}
				return err
			})
		})
	})
}

// simulationOf returns nil if t runs on the real kernel.
func simulationOf(t testing.TB) *simulation {
	found, _ := simulations.Load(t)
	run, _ := found.(*simulation)
	return run
}

// Simulated reports whether t runs on the simulated kernel.
func Simulated(t testing.TB) bool { return simulationOf(t) != nil }

// Rounds returns how often to try for a rare order of events: n times, or a tenth of
// that under -short or in the simulator, where the seeds choose the order.
func Rounds(t testing.TB, n int) int {
	if testing.Short() || Simulated(t) {
		return n / 10
	}
	return n
}

// World returns the World that t's body is running in.
func World(t testing.TB) world.World {
	if run := simulationOf(t); run != nil {
		return run.world
	}
	return world.Real
}

// Cleanup is t.Cleanup, for something of t's World.
func Cleanup(t testing.TB, f func()) {
	if run := simulationOf(t); run != nil {
		run.cleanups = append(run.cleanups, f)
	} else {
		t.Cleanup(f)
	}
}

// TempDir is t.TempDir, in t's World.
func TempDir(t testing.TB) string {
	dir := t.TempDir()
	require.NoError(t, World(t).MkdirAll(dir, 0o700))
	return dir
}

// Exists reports whether t's World has a file called name.
func Exists(t testing.TB, name string) bool {
	_, err := World(t).Lstat(name)
	if err != nil {
		require.ErrorIs(t, err, unix.ENOENT)
	}
	return err == nil
}

// SetAddrs gives name its addresses, if t is simulated. On the real kernel, the
// test has to bring a resolver.
func SetAddrs(t testing.TB, name string, addrs ...netip.Addr) {
	if run := simulationOf(t); run != nil {
		run.sim.SetAddrs(name, addrs...)
	}
}

// Descriptors returns how many descriptors are open in t's World.
func Descriptors(t testing.TB) int {
	open, _, err := World(t).DescriptorUse()
	require.NoError(t, err)
	return int(open)
}

// LeaveDescriptors lowers the limit of t's World until only spare more can be opened.
func LeaveDescriptors(t testing.TB, spare int) (restore func()) {
	if run := simulationOf(t); run != nil {
		open, limit, err := run.world.DescriptorUse()
		require.NoError(t, err)
		run.host.LimitDescriptors(int(open) + spare)
		return func() { run.host.LimitDescriptors(int(limit)) }
	}
	var old unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	limit := 0
	for ; spare >= 0; limit++ {
		if _, err := unix.FcntlInt(uintptr(limit), unix.F_GETFD, 0); err != nil {
			spare--
		}
	}
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(limit - 1), Max: old.Max}))
	return func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &old)) }
}
