package core_test

import (
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/host"
)

const blockWarning = "keep blocking their core"

func needSchedulerTimes(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a second")
	}
	if _, ok := host.This.Scheduled(unix.Getpid()); !ok {
		t.Skip("this kernel keeps no scheduler statistics")
	}
}

// serve starts one task after another, as a server does for its requests.
func serve(rt *core.Runtime, name string, handle func()) {
	rt.Go(func(task *core.Task) error {
		for {
			h := task.Go(func(*core.Task) error { handle(); return nil })
			h.SetName(name)
			if err := await(task, h.Join()); err != nil {
				return err
			}
			if err := sleep(task, time.Millisecond); err != nil {
				return err
			}
		}
	})
}

func TestShortBlocksAreAddedUpAndReportedWithTheirPlace(t *testing.T) {
	needSchedulerTimes(t)
	t.Parallel()
	const ms = time.Millisecond
	for name, block := range map[string]func() string{
		"nap":     func() string { time.Sleep(ms); return here() },
		"channel": func() string { <-time.After(20 * ms); return here() },
		"syscall": func() string { _ = unix.Nanosleep(&unix.Timespec{Nsec: int64(2 * ms)}, nil); return here() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rt, log := start(t, core.Config{StallThreshold: time.Hour})
			place := block()
			var spent atomic.Int64
			serve(rt, name, func() {
				began := time.Now()
				block()
				spent.Add(int64(time.Since(began)))
			})
			eventually(t, "it is reported", func() bool { return strings.Contains(log.String(), blockWarning) })
			require.NoError(t, abort(rt))
			assert.Contains(t, log.String(), "task="+name)
			assert.Contains(t, log.String(), "at="+place)
			assert.Equal(t, 1, strings.Count(log.String(), blockWarning))
			stats := rt.Stats().Cores[0]
			t.Logf("blocked %v of %v", stats.Blocked, time.Duration(spent.Load()))
			assert.Positive(t, stats.Blocked)
			assert.LessOrEqual(t, stats.Blocked, stats.Busy)
		})
	}
}

func TestComputingOnACrowdedMachineIsNotBlocking(t *testing.T) {
	needSchedulerTimes(t)
	rt, log := start(t, core.Config{Cores: runtime.NumCPU() + 1, StallThreshold: time.Hour})
	var garbage atomic.Pointer[[]byte]
	for _, c := range rt.Cores() {
		c.Go(func(task *core.Task) error {
			for {
				for began := time.Now(); time.Since(began) < 20*time.Millisecond; {
					garbage.Store(new(make([]byte, 16)))
				}
				if err := yield(task); err != nil {
					return err
				}
			}
		})
	}
	time.Sleep(1200 * time.Millisecond)
	require.NoError(t, abort(rt))
	assert.Empty(t, log.String())
	for _, stats := range rt.Stats().Cores {
		t.Logf("blocked %v of %v", stats.Blocked, stats.Busy)
		assert.Less(t, stats.Blocked, stats.Busy/4)
	}
}

func TestStatsShowABusyCoreWhileATaskHoldsIt(t *testing.T) {
	rt, _ := start(t, core.Config{})
	eventually(t, "the core sleeps", func() bool { return rt.Stats().Cores[0].Sleeps > 0 })
	earlier := rt.Stats().Cores[0].Busy
	time.Sleep(200 * time.Millisecond)
	began := time.Now()
	hold(t, rt.Cores()[0])
	before := rt.Stats().Cores[0].Busy
	time.Sleep(20 * time.Millisecond)
	after := rt.Stats().Cores[0].Busy
	assert.GreaterOrEqual(t, after-before, 20*time.Millisecond)
	assert.Less(t, after-earlier, time.Since(began)+150*time.Millisecond, "its sleep is not counted")
}
