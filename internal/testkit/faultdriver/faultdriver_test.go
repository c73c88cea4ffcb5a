package faultdriver_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/testkit/faultdriver"
	"github.com/percore/percore/internal/world"
)

// patience bounds every wait for something that is sure to happen.
const patience = 30 * time.Second

// stock is the number of buffers that a ring keeps with the kernel here. It is
// small, so that it runs out.
const stock = 8

func ExampleWorld() {
	leave := world.Enter(faultdriver.World(7))
	defer leave()
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		fmt.Println(t.Core().Runtime().Backend().Name)
		return nil
	})
	fmt.Println(err)
	// Output:
	// faults-7
	// <nil>
}

func TestEnvironmentReplacesTheSeeds(t *testing.T) {
	for text, want := range map[string][]uint64{"": {1, 2, 3}, "99": {99}, "many": nil} {
		t.Setenv(faultdriver.SeedVariable, text)
		seeds, err := faultdriver.Seeds(3)
		assert.Equal(t, want, seeds)
		assert.Equal(t, want == nil, err != nil, "error: %v", err)
	}
}

func TestRandomProgramsSurviveInjectedFaults(t *testing.T) {
	eachSeed(t, 60, func(t *testing.T, seed uint64) {
		defer world.Enter(faultdriver.World(seed))()
		runProgram(t, core.Config{}, seed)
	})
}

func TestRandomProgramsSurviveTheKernel(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		eachSeed(t, 16, func(t *testing.T, seed uint64) {
			ring := core.RingConfig{Entries: 8, NoMultishot: seed&7 == 7, NoBufferRing: seed&1 != 0, NoDeferredTaskWork: seed&2 != 0}
			runProgram(t, core.Config{Backend: backend, Ring: ring}, seed)
		})
	})
}

func eachSeed(t *testing.T, n int, test func(t *testing.T, seed uint64)) {
	if testing.Short() {
		n /= 5
	}
	seeds, err := faultdriver.Seeds(n)
	require.NoError(t, err)
	for _, seed := range seeds {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, seed) }) {
			t.Fatalf("to repeat that, set %s=%d", faultdriver.SeedVariable, seed)
		}
	}
}

// runProgram holds several conversations at once, and then looks for leaks.
func runProgram(t *testing.T, config core.Config, seed uint64) {
	config.Cores, config.Buffers, config.StallThreshold, config.AbortTimeout = 1, stock, -1, patience
	before := countFDs(t)
	err := core.Run(context.Background(), config, func(task *core.Task) error {
		var conversations []future.Branch
		for i := range uint64(6) {
			c := &conversation{random: rand.New(rand.NewPCG(seed, i))}
			conversations = append(conversations, future.Case(core.Spawn(task, core.Timeout(patience, core.Async(c.run))).Join()))
		}
		if _, err := future.Join(conversations...).Await(task); err != nil {
			return err
		}
		return awaitNoLeak(task)
	})
	require.NoError(t, err)
	assert.Equal(t, before, countFDs(t), "descriptors of the process")
}

func awaitNoLeak(task *core.Task) error {
	home := reactor.From(future.ContextOf(task))
	lent := 0
	if name := task.Core().Runtime().Backend().Name; name == core.IOUringFull || name == core.IOUringBasic {
		lent = stock
	}
	for start := time.Now(); ; {
		buffers, _ := home.Buffers.Usage()
		unreleased := home.Table.Open() - home.Unclosed()
		if buffers == lent && home.Descriptors()+unreleased == 0 {
			return nil
		}
		if _, err := core.Sleep(time.Millisecond).Await(task); err != nil || time.Since(start) > patience/3 {
			return fmt.Errorf("leaked %d buffers, %d open and %d closed sockets", buffers-lent, home.Descriptors(), unreleased)
		}
	}
}

func countFDs(t *testing.T) int {
	time.Sleep(time.Nanosecond) // the first timer starts Go's own poller, which keeps two
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}
