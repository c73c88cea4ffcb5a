package net

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

// minBulk is the least count for which WriteFrom splices from the start.
const minBulk = 64 << 10

// A CopyFuture is the future of [Conn.WriteFrom].
type CopyFuture struct {
	from, to *Conn
	flow     flow
	err      error // why the flow was stopped
	in, out  op
}

// WriteFrom returns a future that sends the next n bytes of src, which is on the
// same core, in the way of [Relay]. It takes no byte beyond them, and closes
// nothing. It counts as a read of src and a write of c, and obeys their deadlines.
//
// If it fails or is cancelled, it yields the count of what it did send, and the
// rest stays in src for the next read. The error is [io.ErrUnexpectedEOF] if src
// ends first. Otherwise the Op of an [OpError] tells the side: "read" or "write".
func (c *Conn) WriteFrom(src *Conn, n int64) *CopyFuture {
	return &CopyFuture{from: src, to: c, flow: flow{limit: n}}
}

// Sent returns the count so far. It must be called on the core.
func (f *CopyFuture) Sent() int64 { return f.flow.sent }

// Writing reports whether f waits for its destination rather than its source.
func (f *CopyFuture) Writing() bool { return f.flow.state == writing || f.flow.state == splicing }

// Cancel implements [future.Future].
func (f *CopyFuture) Cancel() { f.in.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *CopyFuture) Await(a future.Awaiter) (int64, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}

// Poll implements [future.Future].
func (f *CopyFuture) Poll(cx *future.Context) future.Poll[int64] {
	err := f.advance(cx)
	f.from.settle(cx, &f.in, poll.In, "copy", err)
	f.to.settle(cx, &f.out, poll.Out, "copy", err)
	return pollOf(f.flow.sent, err)
}

func (f *CopyFuture) advance(cx *future.Context) error {
	starting := !f.in.claimed
	if err := f.from.enter(cx, &f.in, poll.In); err != nil && !isWait(err) {
		f.err = cmp.Or(f.err, f.from.opError("read", err))
	}
	if err := f.to.enter(cx, &f.out, poll.Out); err != nil && !isWait(err) {
		f.err = cmp.Or(f.err, f.to.opError("write", err))
	}
	switch n := f.flow.limit; {
	case n < 0:
		return f.to.opError("write", fmt.Errorf("negative count %d", n))
	case n == 0:
		return f.err
	case starting && f.err == nil && n >= minBulk && f.from.layer == nil && f.to.layer == nil:
		f.from.fd.ExpectBulk()
	}
	f.flow.stop = f.err != nil
	_, err := f.flow.pump(cx, f.from, f.to)
	switch {
	case f.flow.state != ended:
		return poll.ErrWait
	case f.flow.sent == f.flow.limit:
		return nil
	}
	f.giveBack()
	return cmp.Or(f.err, err)
}

// giveBack returns to the source the bytes that were taken and not sent.
func (f *CopyFuture) giveBack() {
	home := f.from.home
	switch {
	case f.from.closed:
	case f.flow.buf != nil:
		f.from.ahead.unread(&home.Buffers, slices.Clone(f.flow.buf.Bytes()))
	case f.flow.pipe != nil:
		f.from.ahead.unread(&home.Buffers, f.flow.pipe.AppendTo(nil))
	}
	f.flow.release(&home.Table)
}

// Undelivered returns how much the kernel has taken from writes and the peer has
// not. If input arrives after Close, that much is lost. The end of a TCP stream
// counts as a byte. It makes a system call, on the core.
func (c *Conn) Undelivered() int {
	c.home.CheckCaller("a socket")
	if c.closed {
		return 0
	}
	return c.fd.Undelivered()
}

// SendIdle returns how long ago the kernel last got bytes through to the peer.
// A slow reader can keep a write waiting far longer than that, so ask before
// taking it for a stalled one. It makes a system call, on the core. The answer is
// known only for TCP on a running clock, and not while the peer is unreachable.
func (c *Conn) SendIdle() (idle time.Duration, known bool) {
	c.home.CheckCaller("a socket")
	if c.closed || c.fd.Kind != poll.TCP || c.home.Paused() {
		return 0, false
	}
	return c.home.World.SendIdle(c.fd.Sys())
}
