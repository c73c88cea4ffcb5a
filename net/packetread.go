package net

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

// ErrTruncated is matched by the error of a [PacketConn.Read] whose datagram
// did not fit.
var ErrTruncated = errors.New("the datagram is longer than the buffer")

// A PacketReadFuture is the future of [PacketConn.Read] or [PacketConn.ReadBatch].
type PacketReadFuture struct {
	conn  *PacketConn
	p     []byte
	msgs  []Message
	op    op
	batch bool
}

// Read returns a future that copies the next datagram to p and yields its size,
// which may be zero. Of one that does not fit it yields len(p) beside
// [ErrTruncated], and the rest is lost. Cancelling it takes no datagram.
func (c *PacketConn) Read(p []byte) *PacketReadFuture { return &PacketReadFuture{conn: c, p: p} }

// ReadBatch returns a future that waits for a datagram, fills the first of msgs
// with up to 64 that have arrived, and yields their number. It takes one system
// call, and is the cheapest way to read even single datagrams: a batch that
// comes back short saves the call that would find the socket empty. Cancelling
// it takes no datagram.
func (c *PacketConn) ReadBatch(msgs []Message) *PacketReadFuture {
	return &PacketReadFuture{conn: c, msgs: msgs, batch: true}
}

// Poll implements [future.Future].
func (f *PacketReadFuture) Poll(cx *future.Context) future.Poll[int] {
	c, n := f.conn, 0
	err := c.enter(cx, &f.op, poll.In)
	switch {
	case err != nil:
	case f.batch:
		n, err = c.receive(f.msgs)
	default:
		one := [1]Message{{Buf: f.p}}
		if _, err = c.receive(one[:]); one[0].Truncated {
			err = ErrTruncated
		}
		n = len(one[0].Data)
	}
	return leave(&c.socket, cx, &f.op, poll.In, "read", n, err)
}

// Cancel implements [future.Future].
func (f *PacketReadFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *PacketReadFuture) Await(a future.Awaiter) (int, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}

// A MessageFuture is the future of [PacketConn.ReadFrom].
type MessageFuture struct {
	conn *PacketConn
	p    []byte
	op   op
}

// ReadFrom returns a future of the next datagram with its sender, as a Message
// whose Buf is p. Cancelling it takes no datagram.
func (c *PacketConn) ReadFrom(p []byte) *MessageFuture { return &MessageFuture{conn: c, p: p} }

// Poll implements [future.Future].
func (f *MessageFuture) Poll(cx *future.Context) future.Poll[Message] {
	c, one := f.conn, [1]Message{{Buf: f.p}}
	err := c.enter(cx, &f.op, poll.In)
	if err == nil {
		_, err = c.receive(one[:])
	}
	return leave(&c.socket, cx, &f.op, poll.In, "read", one[0], err)
}

// Cancel implements [future.Future].
func (f *MessageFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *MessageFuture) Await(a future.Awaiter) (Message, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}

func (c *PacketConn) receive(msgs []Message) (int, error) {
	if len(msgs) == 0 {
		return 0, nil
	}
	if !c.fd.Ready(poll.In) {
		return 0, poll.ErrWait
	}
	b := c.home.Batch()
	for i := range min(len(msgs), poll.MaxBatch) {
		b.AddRoom(msgs[i].Buf)
	}
	n, err := c.fd.ReceiveBatch(b)
	for i := range n {
		m := &msgs[i]
		size, truncated := b.Received(i)
		m.Data, m.Truncated = m.Buf[:size], truncated
		if c.family == unix.AF_UNIX {
			m.Peer = Peer{Path: b.FromPath(i)}
		} else {
			m.Peer = Peer{AddrPort: b.FromIP(i)}
		}
	}
	return n, err
}
