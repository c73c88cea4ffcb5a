package core

import (
	"fmt"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"time"
)

// coreLabel is the profiler label that a core and its coroutines carry.
const coreLabel = "percore"

// stallLogGap is the least time between two stall reports, each of which costs
// a goroutine profile. A stall in between is reported if it lasts, and else only
// counted.
const stallLogGap = time.Second

// A watchdog is the stall detector's link to the cores. It dozes while they are
// all idle, so that an idle runtime has no timer running.
type watchdog struct {
	dozing atomic.Bool
	resume chan struct{}
}

func (w *watchdog) rouse() {
	if w.dozing.Load() && w.dozing.Swap(false) {
		notify(w.resume)
	}
}

// A glimpse is what a core was doing when the watchdog looked.
type glimpse struct {
	turn uint64
	task *task
}

func (c *Core) glimpse() glimpse { return glimpse{c.turns.Load(), c.current.Load()} }

// watch reports each poll that it sees in progress for the whole threshold. It
// counts its own ticks rather than time, so a suspended process is no stall.
func (rt *Runtime) watch() {
	const ticksPerThreshold = 2
	interval := max(rt.config.StallThreshold/ticksPerThreshold, time.Millisecond)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	last, unchanged := make([]glimpse, len(rt.cores)), make([]int, len(rt.cores))
	reported := make([]bool, len(rt.cores))
	var lastReport time.Time
	for {
		select {
		case <-timer.C:
		case <-rt.stopped:
			return
		}
		rt.watchdog.dozing.Store(true) // before looking, so that no turn goes unnoticed
		idle := true
		for i, c := range rt.cores {
			now := c.glimpse()
			idle = idle && now == last[i] && now.task == nil && c.io.Asleep()
			if unchanged[i]++; now != last[i] {
				last[i], unchanged[i], reported[i] = now, 0, false
			}
			if now.task == nil || unchanged[i] < ticksPerThreshold {
				continue
			}
			if unchanged[i] == ticksPerThreshold {
				c.stalls.Add(1)
			}
			if !reported[i] && time.Since(lastReport) >= stallLogGap {
				lastReport, reported[i] = time.Now(), true
				c.reportStall(now)
			}
		}
		if idle {
			select {
			case <-rt.watchdog.resume:
			case <-rt.stopped:
				return
			}
		}
		rt.watchdog.dozing.Store(false)
		timer.Reset(interval)
	}
}

func (c *Core) reportStall(stall glimpse) {
	stack := c.runningStack()
	if c.glimpse() != stall {
		stack = "(the poll ended before its stack was taken)"
	}
	c.log().Warn("percore: a task is holding its core", "task", stall.task.label(), "spawned", stall.task.origin(),
		"threshold", c.runtime.config.StallThreshold, "stack", stack)
}

// runningStack finds the one coroutine of c that is not suspended. A profile
// pauses the program far more briefly than runtime.Stack does.
func (c *Core) runningStack() string {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	label := fmt.Sprintf("%q:%q", coreLabel, c.label)
	for record := range strings.SplitSeq(profile.String(), "\n\n") {
		// Goroutines that tasks start inherit the label, but are no coroutines.
		if !strings.Contains(record, label) || !strings.Contains(record, "coro.(*Routine).serve") {
			continue
		}
		var frames []string
		for line := range strings.Lines(record) {
			if f := strings.Fields(line); len(f) >= 4 && strings.HasPrefix(line, "#\t") {
				frames = append(frames, f[2]+"\n\t"+strings.Join(f[3:], " "))
			}
		}
		if len(frames) > 0 && !strings.HasPrefix(frames[0], "iter.Pull") {
			return strings.Join(frames, "\n")
		}
	}
	return "(not found)"
}
