package core

import (
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/host"
)

// Blocks that are too short to be stalls are measured by the watchdog alone, and
// cost a poll nothing.
//
// The kernel counts the time that a thread runs and waits for a CPU, so the rest of
// a core's time awake is time that its thread slept. Not all of that is the doing
// of tasks: the thread also sleeps while Go's scheduler or collector holds it. So
// it is only suspect, and counts as blocked as far as samples then catch a task
// in the act. While nothing is suspect there are no samples.
//
// A thread that sleeps in a system call is a sure catch. One that Go has parked is
// doubtful, until a goroutine profile shows that the core's tasks do park it.
const (
	// sampleGap is the mean time between two samples, and perSample the most that
	// one can confirm, which leaves room for bad luck.
	sampleGap = 4 * time.Millisecond
	perSample = 4 * sampleGap
	// Samples are taken from minSuspect on, and until there has been no catch for
	// blockWindow.
	minSuspect = 8 * time.Millisecond
	// proofLasts is how long one profile settles the doubt.
	proofLasts = time.Minute
	// One part in noiseParts of a core's time awake is put down to Go's scheduler.
	noiseParts = 100
	// A core is reported if it was blocked for one part in heavyParts of a window.
	blockWindow = 500 * time.Millisecond
	heavyParts  = 10
	blockLogGap = 10 * time.Second
)

// A blockWatch is what the watchdog knows of one core's blocks.
type blockWatch struct {
	core *Core

	awake, scheduled         time.Duration // at the last reading
	suspect                  time.Duration // negative if the kernel's count ran ahead
	confirmable              time.Duration // what catches allow beyond what was suspect
	doubtful                 time.Duration // what more they would allow, given proof
	sampleUntil, provenUntil time.Time

	windowStart time.Time
	blocked     time.Duration // in this window
	catches     []catch       // in this window

	// If the last window was heavy, culprit is where the tasks that were caught most
	// were spawned, and share is the part of it that the core was blocked.
	culprit uintptr
	share   float64
}

// A catch counts the samples that found the tasks of one place blocking.
type catch struct {
	site  uintptr
	times int
}

// update reads the core's times, and reports whether it needs samples.
func (w *blockWatch) update(now time.Time) bool {
	w.readTimes()
	w.confirm()
	if elapsed := now.Sub(w.windowStart); elapsed >= blockWindow {
		w.endWindow(elapsed)
		w.windowStart = now
	}
	switch {
	case now.Before(w.sampleUntil):
		return true
	case !w.sampleUntil.IsZero(): // nobody was caught
		w.sampleUntil, w.suspect, w.confirmable, w.doubtful = time.Time{}, 0, 0, 0
	case w.suspect >= minSuspect:
		w.sampleUntil, w.windowStart = now.Add(blockWindow), now
		return true
	}
	return false
}

func (w *blockWatch) readTimes() {
	awake := w.core.awake()
	if awake-w.awake < time.Millisecond {
		return
	}
	scheduled, ok := host.This.Scheduled(w.core.threadID)
	if !ok {
		return
	}
	grown := awake - w.awake
	slept := grown - (scheduled - w.scheduled)
	w.suspect = min(max(w.suspect+slept-grown/noiseParts, -minSuspect), blockWindow)
	w.awake, w.scheduled = awake, scheduled
}

// confirm counts as blocked what is both suspect and borne out by catches.
func (w *blockWatch) confirm() {
	d := max(min(w.suspect, w.confirmable), 0)
	w.suspect -= d
	w.confirmable = min(w.confirmable-d, 4*perSample)
	w.blocked += d
	w.core.blocked.Add(int64(d))
}

func (w *blockWatch) endWindow(elapsed time.Duration) {
	w.culprit, w.share = 0, min(w.blocked.Seconds()/elapsed.Seconds(), 1)
	if w.blocked >= elapsed/heavyParts && len(w.catches) > 0 {
		w.culprit = slices.MaxFunc(w.catches, func(a, b catch) int { return a.times - b.times }).site
	}
	w.blocked, w.catches = 0, w.catches[:0]
}

// sample returns the task that seems to be blocking the core, if one does, and
// whether it is in a system call.
func (w *blockWatch) sample() (t *task, inCall bool) {
	c := w.core
	seen := c.glimpse()
	if seen.task == nil || w.sampleUntil.IsZero() {
		return nil, false
	}
	if host.This.InCall(c.threadID) && c.glimpse() == seen {
		return seen.task, true
	}
	sleep, asleep := host.This.Asleep(c.threadID)
	if !asleep {
		return nil, false
	}
	// A core that Go has merely preempted is usually ahead of us in Go's queue.
	runtime.Gosched()
	again, asleep := host.This.Asleep(c.threadID)
	if !asleep || again != sleep || c.glimpse() != seen {
		return nil, false
	}
	return seen.task, false
}

// count records a catch of t, and reports whether it is a sure one.
func (w *blockWatch) count(t *task, inCall bool, now time.Time) (sure bool) {
	w.sampleUntil = now.Add(blockWindow)
	if i := slices.IndexFunc(w.catches, func(c catch) bool { return c.site == t.site }); i >= 0 {
		w.catches[i].times++
	} else {
		w.catches = append(w.catches, catch{t.site, 1})
	}
	if inCall || now.Before(w.provenUntil) {
		w.confirmable += perSample
		return true
	}
	w.doubtful += perSample
	return false
}

// prove records that a profile found one of the core's tasks parked.
func (w *blockWatch) prove(now time.Time) {
	w.confirmable += w.doubtful
	w.doubtful, w.provenUntil = 0, now.Add(proofLasts)
}

func (w *blockWatch) report(t *task, at stack) {
	w.core.log().Warn("percore: tasks keep blocking their core; move such calls to core.Blocking",
		"task", t.label(), "spawned", t.origin(), "at", at.place(), "percent", int(100*w.share), "stack", at.String())
}

// sampleFor calls sample at random moments for about d, and reports whether it
// could. Go's timers will not do: they fire together, so a sample would come
// just as a task's time.Sleep ends.
func sampleFor(d time.Duration, stop <-chan struct{}, sample func()) bool {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return false
	}
	timer := os.NewFile(uintptr(fd), "timerfd")
	defer timer.Close()
	var expiries [8]byte
	for start := time.Now(); time.Since(start) < d && !closed(stop); sample() {
		gap := sampleGap/2 + rand.N(sampleGap)
		if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(gap))}, nil); err != nil {
			return false
		}
		if _, err := timer.Read(expiries[:]); err != nil {
			return false
		}
	}
	return true
}
