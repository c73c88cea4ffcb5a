// Package coro runs straight-line code on pooled coroutines, and holds the
// state that an executor shares with the future it is polling.
//
// A coroutine made on a locked thread may be resumed and stopped only there:
// anything else is a fatal throw. Pools therefore belong to one Thread.
package coro

import "sync/atomic"

// self returns the address of the calling goroutine's descriptor. It serves as
// an identity and is never dereferenced.
func self() uintptr

// A Thread is one executor's side of a poll. Only Current may be called from
// other goroutines. The zero Thread pools nothing.
type Thread struct {
	// Host is the value by which the executor identifies itself.
	Host any
	// Owner is the reactor of a core, which users must not reach through Host.
	Owner any
	// Budget is the number of operations left to the poll in progress.
	Budget int
	// WakerTaken records that the poll in progress asked for its waker.
	WakerTaken bool
	// Awaiting is what the poll in progress last said it waits for.
	Awaiting string
	// TrimLater is called while the thread has many routines, and some are idle. It
	// must arrange for Trim to be called some time later.
	TrimLater func()

	running atomic.Uintptr // the goroutine that now has the thread
	locked  bool
	idle    []*Routine // the longest idle first
	live    []*Routine // idle or not; Routine.index points here

	watching bool // a call of Trim is to come
	unused   int  // idle[:unused] have been idle since watching began

	_ [40]byte // pads it to whole cache lines, which no other core then shares
}

// A ThreadID is the Host of a core: users can compare it, and no more.
type ThreadID struct{ thread *Thread }

// ID returns t's identity.
func (t *Thread) ID() ThreadID { return ThreadID{t} }

// ThreadOf returns the thread that id identifies.
func ThreadOf(id ThreadID) *Thread { return id.thread }

// Claim makes the calling goroutine, which must be locked to its OS thread,
// the owner of t, and turns pooling on.
func (t *Thread) Claim() {
	t.locked = true
	t.running.Store(self())
}

// Locked reports whether t has been claimed.
func (t *Thread) Locked() bool { return t.locked }

// Current reports whether the caller is t's owner or a coroutine resumed by it.
func (t *Thread) Current() bool { return t.running.Load() == self() }

// Close ends every coroutine of t. Those suspended in a body unwind and run
// their defers; a panic in one of those is handed to report.
func (t *Thread) Close(report func(*Panic)) {
	t.TrimLater = nil
	for len(t.live) > 0 {
		t.idle = nil // a defer that starts a routine must not get a stopped one
		if p := Catch(t.live[len(t.live)-1].unwind); p != nil {
			report(p)
		}
	}
}

// Disown makes Current false for good. The Go runtime reuses goroutine
// descriptors, so an owner must call it before it exits.
func (t *Thread) Disown() { t.running.Store(0) }

func (t *Thread) forget(r *Routine) {
	if !t.locked {
		return
	}
	last := len(t.live) - 1
	moved := t.live[last]
	t.live[r.index], moved.index = moved, r.index
	t.live[last] = nil
	t.live = t.live[:last]
}
