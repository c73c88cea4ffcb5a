package coro

import "slices"

const (
	// minKept is how many routines a thread keeps however little it needs them.
	minKept = 128
	// trimBatch bounds the time that one call of Trim takes.
	trimBatch = 512
)

// takeIdle returns the routine that was used last, whose stack is the warmest.
func (t *Thread) takeIdle() *Routine {
	last := len(t.idle) - 1
	r := t.idle[last]
	t.idle[last] = nil
	t.idle = t.idle[:last]
	t.unused = min(t.unused, last)
	return r
}

// watchSurplus begins a period of watching which routines go unused, unless one
// is under way or the thread has few.
func (t *Thread) watchSurplus() {
	if t.watching || len(t.live) <= minKept || t.TrimLater == nil {
		return
	}
	t.watching, t.unused = true, len(t.idle)
	t.running.Store(self()) // Resume has yet to put it back, and a simulated World asks
	t.TrimLater()
}

// Trim ends some of the routines that have been idle ever since TrimLater was
// called. If it reports more, it must be called again.
func (t *Thread) Trim() (more bool) {
	surplus := min(t.unused, len(t.live)-minKept)
	for range min(surplus, trimBatch) {
		t.unused--
		r := t.idle[0]
		t.idle[0] = nil
		t.idle = t.idle[1:]
		r.unwind()
	}
	if surplus > trimBatch {
		return true
	}
	if surplus > len(t.live) { // most are gone, so the tables shrink too
		t.idle, t.live = slices.Clone(t.idle), slices.Clone(t.live)
	}
	t.watching = false
	if len(t.idle) > 0 {
		t.watchSurplus()
	}
	return false
}
