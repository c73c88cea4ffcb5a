package core

import (
	"runtime"
	"sync/atomic"
	"time"
)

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

// maxTick bounds the time between two looks at the cores.
const maxTick = 50 * time.Millisecond

// A watch is the watchdog's own state. It reports each poll that it sees in
// progress for the whole threshold, and counts its own ticks rather than time, so
// that a suspended process is no stall.
type watch struct {
	runtime    *Runtime
	tick       time.Duration
	stallTicks int
	cores      []coreWatch

	nextStallLog, nextBlockLog, nextProfile time.Time
	profileGap                              time.Duration // grows while profiles find no block
}

type coreWatch struct {
	blockWatch
	last      glimpse
	unchanged int  // ticks
	reported  bool // as a stall
}

func (rt *Runtime) startWatchdog() {
	if rt.config.StallThreshold > 0 {
		go newWatch(rt).run()
	}
}

func newWatch(rt *Runtime) *watch {
	threshold := rt.config.StallThreshold
	w := &watch{runtime: rt, tick: min(max(threshold/2, time.Millisecond), maxTick)}
	w.stallTicks = max(int((threshold-1)/w.tick)+1, 2)
	for _, c := range rt.cores {
		w.cores = append(w.cores, coreWatch{blockWatch: blockWatch{core: c}})
	}
	return w
}

func (w *watch) run() {
	rt := w.runtime
	timer := time.NewTimer(w.tick)
	defer timer.Stop()
	for suspicious := false; !closed(rt.stopped); {
		if !suspicious || !sampleFor(w.tick, rt.stopped, w.sample) {
			timer.Reset(w.tick)
			select {
			case <-timer.C:
			case <-rt.stopped:
				return
			}
		}
		rt.watchdog.dozing.Store(true) // before looking, so that no turn goes unnoticed
		idle := true
		suspicious = false
		for i := range w.cores {
			idle = w.look(&w.cores[i]) && idle
			suspicious = w.cores[i].update(time.Now()) || suspicious
		}
		if !suspicious {
			w.profileGap = 0
		}
		if idle && !suspicious {
			w.doze(timer)
		}
		rt.watchdog.dozing.Store(false)
	}
}

// lendProcAfter is how long the cores must sleep before their processor is given up.
const lendProcAfter = 250 * time.Millisecond

// doze waits until a core turns or the runtime stops. On a single CPU, a second
// processor costs goroutines a fifth of their speed, so it goes while no core needs it.
func (w *watch) doze(timer *time.Timer) {
	rt := w.runtime
	var lend <-chan time.Time
	if runtime.NumCPU() == 1 {
		timer.Reset(lendProcAfter)
		lend = timer.C
	}
	for {
		select {
		case <-lend:
			rt.reserveProcs(false)
			defer rt.reserveProcs(true)
		case <-rt.watchdog.resume:
			return
		case <-rt.stopped:
			return
		}
	}
}

// look checks a core for a stall, and reports whether it has been idle all tick.
func (w *watch) look(cw *coreWatch) (idle bool) {
	c := cw.core
	now := c.glimpse()
	if now != cw.last {
		cw.last, cw.unchanged, cw.reported = now, 0, false
		return false
	}
	if now.task == nil {
		return c.io.Asleep()
	}
	cw.unchanged++
	if cw.unchanged == w.stallTicks {
		c.stalls.Add(1)
	}
	if cw.unchanged >= w.stallTicks && !cw.reported && time.Now().After(w.nextStallLog) {
		w.nextStallLog, cw.reported = time.Now().Add(stallLogGap), true
		c.reportStall(now)
	}
	return false
}

// sample looks for short blocks.
func (w *watch) sample() {
	for i := range w.cores {
		if t, inCall := w.cores[i].sample(); t != nil {
			w.caught(&w.cores[i], t, inCall)
		}
	}
}

// caught counts a catch, and takes a profile if it needs proof or a report.
func (w *watch) caught(cw *coreWatch, t *task, inCall bool) {
	now := time.Now()
	sure := cw.count(t, inCall, now)
	stalling := cw.unchanged >= w.stallTicks && t == cw.last.task
	due := t.site == cw.culprit && !stalling && now.After(w.nextBlockLog)
	if sure && !due || now.Before(w.nextProfile) {
		return
	}
	at := cw.core.runningStack()
	if at.parked {
		cw.prove(now)
	} else if !inCall || !at.inCall {
		const rest = 20 // times as long as the profile took
		w.profileGap = max(min(2*w.profileGap, blockLogGap), min(rest*time.Since(now), blockLogGap))
		w.nextProfile = now.Add(w.profileGap)
		return
	}
	w.profileGap = 0
	if due {
		w.nextBlockLog = now.Add(blockLogGap)
		cw.report(t, at)
	}
}

func (c *Core) reportStall(stall glimpse) {
	stack := c.runningStack().String()
	if c.glimpse() != stall {
		stack = "(the poll ended before its stack was taken)"
	}
	c.log().Warn("percore: a task is holding its core", "task", stall.task.label(), "spawned", stall.task.origin(),
		"threshold", c.runtime.config.StallThreshold, "stack", stack)
}
