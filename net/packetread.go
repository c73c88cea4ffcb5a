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
// comes back short saves the call that would find the socket empty. It may
// exchange Bufs among msgs. Cancelling it takes no datagram.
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
		n, err = c.receive(cx, f.msgs)
	default:
		one := [1]Message{{Buf: f.p}}
		_, err = c.receive(cx, one[:])
		if one[0].Truncated {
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
		_, err = c.receive(cx, one[:])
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

func (c *PacketConn) receive(cx *future.Context, msgs []Message) (int, error) {
	if len(msgs) == 0 {
		return 0, nil
	}
	return c.member.inTurn(&c.fd, func(fd *poll.FD) (int, error) { return c.receiveFrom(cx, fd, msgs) })
}

func (c *PacketConn) receiveFrom(cx *future.Context, fd *poll.FD, msgs []Message) (int, error) {
	for fd.Ready(poll.In) {
		b := c.home.Batch()
		for i := range min(len(msgs), poll.MaxBatch) {
			b.AddRoom(msgs[i].Buf)
			if c.family != unix.AF_UNIX && c.remote == nil {
				b.AskDestination()
			}
		}
		n, err := fd.ReceiveBatch(b)
		if err != nil {
			return 0, err
		}
		if kept := c.collect(b, msgs[:n], fd != &c.fd); kept > 0 {
			return kept, nil
		}
		if !cx.Spend() {
			break
		}
	}
	return 0, poll.ErrWait
}

// collect completes msgs from b, which has filled their Bufs. It leaves out the
// copies that are for another socket to handle, and returns the number of the rest.
func (c *PacketConn) collect(b *poll.Batch, msgs []Message, fromSpare bool) (kept int) {
	for i := range msgs {
		var from Peer
		if c.family == unix.AF_UNIX {
			from.Path = b.FromPath(i)
		} else {
			from.AddrPort = b.FromIP(i)
			local, toMany := b.Destination(i)
			if toMany && (fromSpare || !c.member.takesBroadcasts(from.AddrPort.Addr())) {
				continue
			}
			if c.wildcard {
				from.Local = local
			}
		}
		m := &msgs[kept]
		kept++
		m.Buf, msgs[i].Buf = msgs[i].Buf, m.Buf
		size, truncated := b.Received(i)
		m.Data, m.Peer, m.Truncated = m.Buf[:size], from, truncated
	}
	return kept
}
