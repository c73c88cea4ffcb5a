package core

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// Config configures a runtime. The zero Config is a good one.
type Config struct {
	// Cores is the number of cores, at most 1024. The default is one for each
	// CPU that the process's affinity and cgroup quota allow.
	Cores int
	// Placement says which CPUs the cores run on.
	Placement Placement
	// Backend is the kernel interface to use. The default is the value of
	// PERCORE_BACKEND in the environment, or else Auto.
	Backend Backend

	// Spin is the longest that a core polls for more work before it sleeps. It
	// does so only just after work, and only while work keeps coming that soon.
	// The default is 50 µs, or no spinning if the cores outnumber the CPUs or a
	// CPU quota applies. Negative turns it off.
	Spin time.Duration
	// Ring tunes the io_uring backends.
	Ring RingConfig
	// Buffers is the most 16 KiB receive buffers that a core lends to the kernel,
	// and the most it keeps for reuse. They are made on demand. The default is
	// 1024, the limit 32768.
	Buffers int
	// BlockingThreads limits the jobs of Blocking and SpawnBlocking that run at
	// once. The default is 64. File operations have as many threads again, and so
	// have name look-ups, which get at least 64: no kind waits for another.
	BlockingThreads int

	// DrainTimeout is how long Run lets tasks drain before it aborts them.
	// The default is not at all.
	DrainTimeout time.Duration
	// AbortTimeout is how long aborted tasks have to unwind before a stopping
	// runtime leaves them behind. The default is one second.
	AbortTimeout time.Duration

	// StallThreshold is how long one poll may keep its core before it is logged
	// with its stack. The default is 100 ms. Negative turns the detector off, and
	// with it the measuring of shorter blocks.
	StallThreshold time.Duration
	// Logger is told of stalls, of tasks that block their core or that nothing
	// can wake, and of panics and errors that nobody joins.
	// The default is slog.Default.
	Logger *slog.Logger

	// KeepGOMAXPROCS leaves GOMAXPROCS alone. Otherwise it is kept above the
	// number of cores while they run, since goroutines would else have to wait
	// for a core to be preempted.
	KeepGOMAXPROCS bool
	// PauseClock stops the runtime's clock, for tests: whenever every task is
	// waiting, it jumps to the next timer. It allows only one core.
	//
	// While a task awaits a socket or pipe whose other end is not on that core, the
	// clock keeps pace with the real one instead. If that peer is silent for two
	// seconds before a timer, the Logger gets an error. Package sim has no such limit.
	PauseClock bool
}

// RingConfig tunes the io_uring backends.
type RingConfig struct {
	// Entries is the size of each core's submission queue. The default is 512,
	// the limit 4096. It shrinks by itself where locked memory is short.
	Entries int
	// NoMultishot, NoBufferRing and NoDeferredTaskWork each take one feature
	// from IOUringFull, to measure it or to avoid a kernel bug.
	NoMultishot, NoBufferRing, NoDeferredTaskWork bool
}

const (
	maxCores    = 1024
	defaultSpin = 50 * time.Microsecond
)

func (c Config) check() error {
	within := func(name string, n, limit int) error {
		if n < 0 || n > limit {
			return fmt.Errorf("percore: Config.%s is %d: want 1 to %d, or 0 for the default", name, n, limit)
		}
		return nil
	}
	err := cmp.Or(
		within("Cores", c.Cores, maxCores),
		within("Ring.Entries", c.Ring.Entries, 4096),
		within("Buffers", c.Buffers, 32768),
		within("BlockingThreads", c.BlockingThreads, 4096),
	)
	switch {
	case err != nil:
		return err
	case c.DrainTimeout < 0 || c.AbortTimeout < 0:
		return errors.New("percore: Config.DrainTimeout and AbortTimeout cannot be negative")
	case c.PauseClock && max(c.Cores, len(c.Placement.cpus)) > 1:
		return errors.New("percore: Config.PauseClock allows only one core")
	}
	return nil
}

// withDefaults fills in c for a process that may use cpus CPUs and has the
// given quota, which is zero if there is none.
func (c Config) withDefaults(cpus int, quota float64) Config {
	rationed := quota > 0 && quota < float64(cpus)
	usable := cpus
	if rationed {
		usable = max(int(quota), 1) // rounded down: a throttled core stalls for tens of milliseconds
	}
	if c.PauseClock {
		usable, c.Spin = 1, -1
	}
	c.Cores = cmp.Or(c.Cores, len(c.Placement.cpus), usable)
	if c.Spin == 0 && !rationed && c.Cores <= cpus {
		c.Spin = defaultSpin
	}
	c.Ring.Entries = cmp.Or(c.Ring.Entries, 512)
	c.Buffers = cmp.Or(c.Buffers, 1024)
	c.BlockingThreads = cmp.Or(c.BlockingThreads, 64)
	c.AbortTimeout = cmp.Or(c.AbortTimeout, time.Second)
	c.StallThreshold = cmp.Or(c.StallThreshold, 100*time.Millisecond)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}
