package net

import (
	"context"
	"errors"

	"github.com/percore/percore/future"
)

var errWatched = errors.New("a Broken is pending: a connection allows one at a time")

// A BrokenFuture is the future of [Conn.Broken].
type BrokenFuture struct {
	conn *Conn
	op   op
}

// Broken returns a future that waits until the connection has failed, as when
// the peer resets it or keep-alive probes go unanswered, and yields the cause as
// its error. It is for a task that works on an answer and is not reading. Bytes
// that came before the failure can still be read. A peer that only ends its
// stream has not failed, since it may be waiting for that answer.
//
// Broken runs beside a read and a write, ignores deadlines and allocates nothing.
// One may be pending at a time. Cancelling it only ends the wait.
func (c *Conn) Broken() *BrokenFuture { return &BrokenFuture{conn: c} }

// Poll implements [future.Future].
func (f *BrokenFuture) Poll(cx *future.Context) future.Poll[struct{}] {
	if f.op.finished {
		panic(polledAfterReady)
	}
	c := f.conn
	c.home.Check(cx, "a socket")
	var err error
	switch {
	case f.op.cancelled:
		err = context.Canceled
	case c.closed:
		err = ErrClosed
	case !f.op.claimed && c.fd.BreakWaiter != nil:
		err = errWatched
	default:
		err = c.fd.Broken()
	}
	if isWait(err) {
		f.op.claimed = true
		c.fd.BreakWaiter = cx.WakerFor("a broken connection")
		return future.Pending[struct{}]()
	}
	f.op.finished = true
	if f.op.claimed {
		c.fd.BreakWaiter = nil
	}
	return future.Fail[struct{}](c.opError("watch", err))
}

// Cancel implements [future.Future].
func (f *BrokenFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *BrokenFuture) Await(a future.Awaiter) (struct{}, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}
