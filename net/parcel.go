package net

import (
	"errors"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

var (
	errPackLayered = errors.New("a TLS connection cannot leave its process")
	errPackBroken  = errors.New("a connection that has failed cannot leave its process")
)

// A Parcel is a live connection as plain data, which another process can unpack
// once it has been sent the descriptor.
//
// Of all the processes that hold the descriptor, one may call Unpack. The others
// just close theirs, and must not shut the socket down or change its options.
type Parcel struct {
	// Descriptor is the socket. It is the holder's to unpack or close.
	Descriptor int
	// Local and Remote are its addresses: both *TCPAddr or both *UnixAddr.
	Local, Remote Addr
	// Unread comes before the bytes that are in the socket.
	Unread []byte
}

// Pack is like [Conn.Detach], for a connection that is to leave the process. It
// also fails on one that is known to be broken, since the kernel tells that only once.
func (c *Conn) Pack() future.Awaitable[Parcel] {
	return depart(c, "pack", func(stop error) (Parcel, error) {
		if stop != nil {
			return Parcel{}, stop
		}
		if err := c.readyToPack(); err != nil {
			return Parcel{}, err
		}
		if c.closing.Swap(true) { // a Close is on its way from another goroutine
			return Parcel{}, ErrClosed
		}
		return c.pack(nil), nil
	})
}

// readyToPack returns nil once the kernel has let go of c, on which no send is pending.
func (c *Conn) readyToPack() error {
	switch {
	case c.layer != nil:
		return errPackLayered
	case !c.fd.Quiesce():
		return poll.ErrWait
	case c.fd.Breakage() != 0:
		return errPackBroken
	}
	return nil
}

// pack takes c off its core, and appends the bytes that it holds to first.
// An end of the stream need not travel: the kernel repeats it.
func (c *Conn) pack(first []byte) Parcel {
	p := Parcel{Descriptor: c.fd.Sys(), Local: c.local, Remote: c.remote}
	_, p.Unread = c.remove(append(first, c.ahead.bytes()...))
	return p
}

// Unpack makes p a connection of t's core, which takes over its descriptor and bytes.
func (p Parcel) Unpack(t *core.Task) *Conn {
	kind := poll.TCP
	if _, ok := p.Local.(*UnixAddr); ok {
		kind = poll.UnixStream
	}
	c := new(Conn)
	c.open(reactor.From(future.ContextOf(t)), p.Descriptor, kind)
	c.local, c.remote, c.fd.Shared = p.Local, p.Remote, true
	if len(p.Unread) > 0 {
		c.ahead.spill = p.Unread
	}
	return c
}
