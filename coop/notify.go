package coop

import (
	"context"
	"sync/atomic"

	"github.com/percore/percore/future"
)

// A Notify tells waiters that something has changed. The zero Notify is ready
// for use, and must not be copied after that.
type Notify struct {
	guard   guard
	stored  bool          // a NotifyOne found nobody waiting
	round   atomic.Uint64 // counts the calls of NotifyAll
	waiters queue[struct{}]
}

// Wait returns a future that waits for a notification. Any NotifyAll after the
// call of Wait counts, even before the first poll: call Wait, check the condition,
// and then await. Cancelled, the future passes on a NotifyOne that it was given.
func (n *Notify) Wait() *WaitFuture { return &WaitFuture{on: n, round: n.round.Load()} }

// NotifyOne wakes the first waiter. If there is none, the next need not wait;
// further calls until then add nothing.
func (n *Notify) NotifyOne() {
	n.guard.lock()
	defer n.guard.unlock()
	n.notifyOne()
}

func (n *Notify) notifyOne() {
	if n.waiters.Empty() {
		n.stored = true
	} else {
		n.waiters.serve(&n.guard)
	}
}

// NotifyAll ends every Wait that has been called so far, and no later one.
func (n *Notify) NotifyAll() {
	n.guard.lock()
	defer n.guard.unlock()
	n.round.Add(1)
	n.waiters.dismiss(&n.guard)
}

// A WaitFuture is the future returned by [Notify.Wait].
type WaitFuture struct {
	wait[struct{}]
	on    *Notify
	round uint64
}

// Poll implements [future.Future].
func (f *WaitFuture) Poll(cx *future.Context) future.Poll[struct{}] {
	if !f.begin(cx) {
		return future.Pending[struct{}]()
	}
	n := f.on
	n.guard.lock()
	defer n.guard.unlock()
	switch {
	case f.cancelled:
		if f.waiter != nil && n.waiters.leave(f.waiter) == served {
			n.notifyOne()
		}
		return f.finish(context.Canceled)
	case f.waiter != nil:
		if f.waiter.state != queued {
			n.waiters.leave(f.waiter)
			return f.finish(nil)
		}
	case f.round != n.round.Load():
		return f.finish(nil)
	case n.stored:
		n.stored = false
		return f.finish(nil)
	default:
		f.waiter = n.waiters.push(struct{}{})
	}
	f.waiter.waker = cx.WakerFor("a notification")
	return future.Pending[struct{}]()
}

// Cancel implements [future.Future].
func (f *WaitFuture) Cancel() { f.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *WaitFuture) Await(a future.Awaiter) (struct{}, error) {
	// Inlined in another package, this call can move the future to the heap.
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}
