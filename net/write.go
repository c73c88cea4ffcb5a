package net

import (
	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/poll"
)

// A WriteFuture is the future of a write.
type WriteFuture struct {
	conn *Conn
	p    []byte // with rest, what is still to be sent
	rest [][]byte
	sent int
	op   op
}

// Write returns a future that sends all of p, or else yields an error beside
// the count of what it did send. So does cancelling it. The caller must not
// change p until the future is ready.
func (c *Conn) Write(p []byte) *WriteFuture { return &WriteFuture{conn: c, p: p} }

// WriteVector is like Write for the parts in order, and sends them together
// without copying them. It does not modify parts.
func (c *Conn) WriteVector(parts [][]byte) *WriteFuture { return &WriteFuture{conn: c, rest: parts} }

// Poll implements [future.Future].
func (f *WriteFuture) Poll(cx *future.Context) future.Poll[int] { return pollOf(f.attempt(cx)) }

// attempt writes on. Given a reason to stop, it only collects what is in flight.
func (f *WriteFuture) attempt(cx *future.Context) (int, error) {
	c := f.conn
	stop := c.enter(cx, &f.op, poll.Out)
	err := stop
	for more := f.op.claimed && !isWait(stop) && f.advance(0); more; {
		var n int
		if c.layer == nil && c.out == nil {
			n, err = c.fd.Write(f.p, f.rest, stop != nil)
		} else {
			n, err = c.write(f.p, f.rest, stop != nil)
		}
		if err != nil {
			f.sent += n // which a layer is committed to send
			err = stopped(err, stop)
			break
		}
		more = f.advance(n)
		if more && stop == nil && !cx.Spend() {
			err = poll.ErrWait
			break
		}
	}
	return f.sent, c.conclude(cx, &f.op, poll.Out, "write", err)
}

// Sent reports whether the kernel has taken all the bytes, so that the next Poll
// would only say so. A waker that knows of no hurry can then let its task sleep
// on. It may be false all the same, and must be called on the core.
func (f *WriteFuture) Sent() bool {
	return f.op.claimed && !f.op.finished && len(f.rest) == 0 && f.conn.layer == nil && f.conn.fd.Sent(len(f.p))
}

// Cancel implements [future.Future].
func (f *WriteFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *WriteFuture) Await(a future.Awaiter) (int, error) {
	r := coro.Redeem(a)
	for {
		n, err := f.attempt(f.op.heed(r))
		if err == nil {
			return n, nil
		}
		if !isWait(err) {
			payForFailure(r)
			return n, err
		}
		r.Suspend()
	}
}

// write makes one attempt, through TLS if c speaks it. See poll.FD.Write.
func (c *Conn) write(p []byte, rest [][]byte, stop bool) (int, error) {
	if c.layer != nil {
		return c.layer.Write(p, rest, stop)
	}
	if c.out != nil && c.out.zeroCopy && len(p) >= minZeroCopy {
		return c.writeZeroCopy(p, stop)
	}
	return c.fd.Write(p, rest, stop)
}

// stopped replaces the driver's word for having stopped with the reason for it.
func stopped(err, reason error) error {
	if reason != nil && err == error(unix.ECANCELED) {
		return reason
	}
	return err
}

// advance notes that n bytes were sent and reports whether any are left, in
// which case f.p is not empty.
func (f *WriteFuture) advance(n int) bool {
	f.sent += n
	for n >= len(f.p) {
		if len(f.rest) == 0 {
			return false
		}
		n -= len(f.p)
		f.p, f.rest = f.rest[0], f.rest[1:]
	}
	f.p = f.p[n:]
	return true
}

// CloseWrite returns a future that ends the stream to the peer, after all that
// was written, while reading goes on. It counts as a write, and waits only on a
// TLS connection. If it is cancelled, it can be repeated.
func (c *Conn) CloseWrite() future.Awaitable[struct{}] {
	var o op
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[struct{}] {
		o.cancelled = cancelled
		err := c.enter(cx, &o, poll.Out)
		if o.claimed && !isWait(err) {
			err = stopped(c.closeWrite(err != nil), err)
		}
		return leave(&c.socket, cx, &o, poll.Out, "close", struct{}{}, err)
	})
}

func (c *Conn) closeWrite(stop bool) error {
	if c.out != nil && c.out.writer != nil && c.out.writer.err != nil {
		return c.out.writer.err // a stream that was cut must not look complete
	}
	if c.layer != nil {
		if err := c.layer.CloseWrite(stop); err != nil {
			return err
		}
	} else if stop {
		return unix.ECANCELED
	}
	if c.closed {
		return unix.ECANCELED
	}
	return c.fd.CloseWrite()
}
