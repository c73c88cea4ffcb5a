// Package layer lets a protocol such as TLS sit between a net.Conn and its
// socket, so that everything that takes a Conn works over it unchanged.
package layer

import (
	"net"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

// A Layer transforms a stream. Its methods run on the core and never block:
// like those of [poll.FD], they return poll.ErrWait instead. The Conn sees
// to it that there is one reader and one writer, and keeps the deadlines.
type Layer interface {
	// Waiters returns where the Conn puts the wakers of its reader and writer,
	// which are nil between operations. The FD's own are the Layer's to use.
	Waiters() *[2]future.Waker

	// Read is as FD.Read.
	Read(p []byte) (int, error)

	// MidRecord reports whether it has taken bytes from the FD that Read cannot
	// give until more arrive.
	MidRecord() bool

	// Write is as FD.Write, and may likewise be called after Close. When stopped,
	// it may return a count beside ECANCELED: bytes that it will still send.
	Write(p []byte, rest [][]byte, stop bool) (int, error)

	// CloseWrite sends all that is owed, and the protocol's own end of stream.
	// It is repeated after ErrWait, and treats stop as Write does. The Conn
	// then shuts the socket down.
	CloseWrite(stop bool) error

	// Close takes over closing the FD. Unless clean, the peer is about to be
	// reset, and must not be told that the stream is complete.
	Close(clean bool)

	// Quiesce sends all that is owed, and is then as FD.Quiesce. It is repeated
	// after ErrWait, and treats stop as Write does.
	Quiesce(stop bool) error

	// Leave follows a Quiesce that succeeded, and takes the place of Close. It returns
	// the stream for goroutines, which begins with unread and goes on over socket,
	// and the bytes that it had taken from the FD, with which socket must begin.
	Leave(socket net.Conn, unread []byte) (stream net.Conn, taken []byte)
}

// A Socket is what the SyscallConn of a net.Conn also is.
type Socket interface {
	// Push puts the result of build on top of the connection. Build is given
	// the bytes that were read ahead, which come before those of fd. Push fails
	// if the connection is closed, is in use or has a layer.
	Push(build func(fd *poll.FD, home *reactor.Reactor, unread []byte) Layer) error
}
