package net

import (
	"errors"
	stdnet "net"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

// No event tells an unconnected Unix socket that a full peer has room again, so
// it tries this often.
const fullPeerRetry = time.Millisecond

var errNoData = errors.New("a Message has a Buf but no Data, which is what a write sends")

// A PacketWriteFuture is the future of a write of datagrams.
type PacketWriteFuture struct {
	conn  *PacketConn
	p     []byte
	to    Peer
	msgs  []Message
	sent  int    // datagrams
	place *place // nil unless it waits in line
	op    op
	batch bool
}

// Write returns a future that sends p as one datagram to the connected peer, and
// yields len(p). If it fails or is cancelled, nothing was sent.
func (c *PacketConn) Write(p []byte) *PacketWriteFuture { return &PacketWriteFuture{conn: c, p: p} }

// WriteTo is like Write, for a socket that is not connected. An answer to the Peer
// of a read comes from the address that the peer asked.
func (c *PacketConn) WriteTo(p []byte, to Peer) *PacketWriteFuture {
	return &PacketWriteFuture{conn: c, p: p, to: to}
}

// WriteBatch returns a future that sends the Data of each of msgs in order, up
// to 64 in one system call, and yields their number. If it fails or is cancelled,
// that is the index of the first one not sent. A connected socket ignores Peer.
//
// The kernel drops an ICMP error that it meets after a call's first datagram.
func (c *PacketConn) WriteBatch(msgs []Message) *PacketWriteFuture {
	return &PacketWriteFuture{conn: c, msgs: msgs, batch: true}
}

// Poll implements [future.Future].
func (f *PacketWriteFuture) Poll(cx *future.Context) future.Poll[int] {
	c, n := f.conn, f.sent
	if f.waitsInLine(cx) {
		return future.Pending[int]()
	}
	err := c.enter(cx, &f.op, poll.Out)
	switch {
	case err != nil:
	case f.batch:
		err = f.send(cx, f.msgs)
		n = f.sent
	case c.remote != nil && f.to != Peer{}:
		err = stdnet.ErrWriteToConnected
	default:
		err = f.send(cx, []Message{{Data: f.p, Peer: f.to}})
		if err == nil {
			n = len(f.p)
		}
	}
	if f.op.claimed && !isWait(err) {
		c.home.Timers.Stop(&c.retry)
	}
	if next := c.writes.first(); next != nil && !isWait(err) {
		next.waker.Wake()
	}
	return leave(&c.socket, cx, &f.op, poll.Out, "write", n, err)
}

// waitsInLine reports whether f is behind other writes. Each write that ends
// wakes the next, which is also how a close or a deadline reaches them all.
func (f *PacketWriteFuture) waitsInLine(cx *future.Context) bool {
	c := f.conn
	c.home.Check(cx, "a socket")
	if f.op == (op{}) && (c.busy[poll.Out] || c.writes.first() != f.place) {
		if f.place == nil {
			f.place = c.writes.join(&c.spare, 0)
		}
		f.place.waker = cx.WakerFor("its turn to write")
		return true
	}
	if f.place != nil {
		f.place.leave(&c.spare)
		f.place = nil
	}
	return false
}

// Cancel implements [future.Future].
func (f *PacketWriteFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *PacketWriteFuture) Await(a future.Awaiter) (int, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}

func (f *PacketWriteFuture) send(cx *future.Context, msgs []Message) error {
	for c := f.conn; f.sent < len(msgs); {
		if c.retry.IsSet() || !c.fd.Ready(poll.Out) {
			return poll.ErrWait
		}
		b := c.home.Batch()
		for i := f.sent; i < len(msgs) && b.Len() < poll.MaxBatch; i++ {
			if err := c.add(b, &msgs[i]); err != nil {
				if i == f.sent {
					return err
				}
				break // those before it go first
			}
		}
		n, err := c.fd.SendBatch(b)
		f.sent += n
		switch {
		case err == unix.EAGAIN && c.family == unix.AF_UNIX && c.remote == nil:
			c.home.Timers.Set(&c.retry, c.home.After(fullPeerRetry))
		case err == unix.EAGAIN:
			c.fd.Blocked(poll.Out)
		case err != nil:
			return err
		case f.sent < len(msgs) && !cx.Spend():
			return poll.ErrWait
		}
	}
	return nil
}

// add appends m to b, unless c cannot send it.
func (c *PacketConn) add(b *poll.Batch, m *Message) error {
	refuse := func(why string) error { return &stdnet.AddrError{Err: why, Addr: m.Peer.String()} }
	switch ip, path := m.Peer.AddrPort.Addr(), m.Peer.Path; {
	case m.Data == nil && m.Buf != nil:
		return errNoData
	case c.remote != nil:
		b.Add(m.Data)
	case c.family == unix.AF_UNIX && path == "":
		return refuse("the socket is not connected, and the Peer has no Path")
	case c.family == unix.AF_UNIX && len(path) > poll.MaxPath:
		return refuse("path too long for a socket")
	case c.family == unix.AF_UNIX && !isAbstract(path) && strings.Contains(path, "\x00"):
		return refuse("zero byte in a path") // the kernel would send to the part before it
	case c.family == unix.AF_UNIX:
		b.AddToPath(m.Data, path)
	case !ip.IsValid():
		return refuse("the socket is not connected, and the Peer has no AddrPort")
	case c.family == unix.AF_INET && !ip.Unmap().Is4():
		return refuse("non-IPv4 address")
	default:
		zone, err := zoneIndex(c.home.World, ip.Zone())
		if err != nil {
			return err
		}
		from := m.Peer.Local.Unmap()
		fromZone, err := zoneIndex(c.home.World, from.Zone())
		if err != nil {
			return err
		}
		b.AddToIP(m.Data, c.family, m.Peer.AddrPort, zone)
		if c.wildcard && from.IsValid() && from.Is4() == ip.Unmap().Is4() {
			b.SetSource(from, fromZone)
		}
	}
	return nil
}
