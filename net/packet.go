package net

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
)

// A PacketConn is a datagram socket, UDP or Unix. Awaiting its operations
// allocates nothing, except for the name of a Unix sender.
//
// It allows one read at a time. Any number of its core's tasks may write, and
// take turns when they have to wait.
//
// As in the standard library, only a connected UDP socket hears of ICMP errors.
// Each fails one read or write, for example with [syscall.ECONNREFUSED], and the
// socket stays usable.
type PacketConn struct {
	socket
	family   int
	wildcard bool        // it has every address, and hears which one each datagram is for
	member   member      // has a group if the socket is from ListenPacket
	retry    wheel.Timer // set while a write waits for a full Unix peer

	writes line // those behind the pending write
	spare  line
}

// A Peer is the sender or the destination of a datagram. It can be a map key.
type Peer struct {
	// AddrPort is the address of a UDP peer. An IPv4 sender is reported as such
	// by a socket of both versions too, and a zone is reported by its number.
	AddrPort netip.AddrPort
	// Path is the name of a Unix peer, if it has one.
	Path string
	// Local is the address of this host that the peer sent to, and so the one that
	// a write to the peer comes from. Only a socket on every address sets or heeds
	// it. If it is not valid, the kernel chooses.
	Local netip.Addr
}

// String returns p's address or path.
func (p Peer) String() string {
	if p.AddrPort.IsValid() {
		return p.AddrPort.String()
	}
	return p.Path
}

// A Message is a datagram. One that was read can be written as it is.
type Message struct {
	// Buf is the room that a read may fill. Writes ignore it.
	Buf []byte
	// Data is the payload, which may be empty. A read sets it to the start of Buf.
	Data []byte
	// Peer is the sender after a read, and the destination for a write.
	Peer Peer
	// Truncated says that the datagram did not fit Buf, and the rest is lost.
	Truncated bool
}

// ListenPacket returns a socket that is bound to address. The network is "udp",
// "udp4", "udp6" or "unixgram". In all else it is like [Listen]: the cores that
// listen on one address share its datagrams, those of UDP by the sender's address.
// A broadcast or multicast goes to one of them, the first that listened.
func ListenPacket(t *core.Task, network, address string) (*PacketConn, error) {
	return ListenConfig{}.ListenPacket(t, network, address)
}

// ListenPacket is like the function [ListenPacket], with lc's options. Backlog
// does not apply, and ByLoad means ByHash.
func (lc ListenConfig) ListenPacket(t *core.Task, network, address string) (*PacketConn, error) {
	c, home := new(PacketConn), reactor.From(future.ContextOf(t))
	c.member.home, c.member.socket = home, &c.socket
	if err := lc.join(t, &c.member, network, unix.SOCK_DGRAM, address); err != nil {
		return nil, err
	}
	g := c.member.group
	c.start(home, c.member.sys, g.bound)
	c.wildcard = g.bound.isWildcard()
	return c, nil
}

// DialPacket returns a future of a socket that exchanges datagrams with address
// alone. The networks are those of [ListenPacket]. A Unix socket is given an
// abstract name, so that its peer can answer.
//
// It waits only to look up a host name. Cancelling it makes no socket.
func DialPacket(network, address string) future.Awaitable[*PacketConn] {
	return Dialer{}.DialPacket(network, address)
}

// DialPacket is like the function [DialPacket], with d's options.
func (d Dialer) DialPacket(network, address string) future.Awaitable[*PacketConn] {
	n, err := parseNetwork(network, unix.SOCK_DGRAM)
	if err != nil {
		return future.Ready[*PacketConn](nil, dialError(network, nil, err))
	}
	return future.Then(d.resolve(n, address), func(found []endpoint) future.Awaitable[*PacketConn] {
		return future.Func(func(cx *future.Context, cancelled bool) future.Poll[*PacketConn] {
			if cancelled {
				return future.Fail[*PacketConn](context.Canceled)
			}
			var firstErr error
			for _, to := range found {
				c, err := d.openPacket(reactor.From(cx), to)
				if err == nil {
					return future.Done(c, nil)
				}
				firstErr = cmp.Or(firstErr, dialError(network, to.addr(), err))
			}
			return future.Fail[*PacketConn](firstErr)
		})
	})
}

func (d *Dialer) openPacket(home *reactor.Reactor, to endpoint) (*PacketConn, error) {
	w := home.World
	sys, err := d.open(w, to)
	if err != nil {
		return nil, err
	}
	err = os.NewSyscallError("connect", to.connect(w, sys))
	if err == nil && to.family() == unix.AF_UNIX && w.LocalPath(sys) == "" {
		err = endpoint{network: to.network}.bind(w, sys) // the kernel picks a name
	}
	if err != nil {
		w.Close(sys)
		return nil, err
	}
	c := new(PacketConn)
	c.start(home, sys, to.localOf(w, sys))
	c.remote = to.peerOf(w, sys).addr()
	return c, nil
}

func (c *PacketConn) start(home *reactor.Reactor, sys int, local endpoint) {
	c.open(home, sys, poll.Datagram)
	c.local, c.family, c.retry.Waker = local.addr(), local.family(), (*writeAlarm)(&c.socket)
	c.fd.Shared = true // with other cores, or by way of SyscallConn
	c.fd.OnClose(c.release, c.member.closed)
}

func (c *PacketConn) release() {
	c.markClosed()
	c.home.Timers.Stop(&c.retry)
	c.member.leave()
}

// Close closes the socket, and may be called from any goroutine. Pending
// operations end with [ErrClosed].
func (c *PacketConn) Close() error {
	if err := c.beginClose(); err != nil {
		return err
	}
	if c.home.OnCore() {
		c.fd.Close()
	} else {
		c.home.Post(c.fd.Close) // a core that has stopped has closed it
	}
	return nil
}

// LocalAddr returns the address of this end. The caller must not modify it.
func (c *PacketConn) LocalAddr() Addr { return c.local }

// RemoteAddr is like LocalAddr for the peer, or nil if c is not connected.
func (c *PacketConn) RemoteAddr() Addr { return c.remote }

// SetDeadline sets both the read and the write deadline.
func (c *PacketConn) SetDeadline(t time.Time) error { return c.setDeadline(t, poll.In, poll.Out) }

// SetReadDeadline is like [Conn.SetReadDeadline].
func (c *PacketConn) SetReadDeadline(t time.Time) error { return c.setDeadline(t, poll.In) }

// SetWriteDeadline is like [Conn.SetWriteDeadline].
func (c *PacketConn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, poll.Out) }

// SetReadBuffer sets the size of the kernel's receive buffer, beyond which UDP
// drops datagrams.
func (c *PacketConn) SetReadBuffer(bytes int) error {
	return c.setOption(unix.SOL_SOCKET, unix.SO_RCVBUF, bytes)
}

// SetWriteBuffer sets the size of the kernel's send buffer.
func (c *PacketConn) SetWriteBuffer(bytes int) error {
	return c.setOption(unix.SOL_SOCKET, unix.SO_SNDBUF, bytes)
}

// SyscallConn is like [Conn.SyscallConn].
func (c *PacketConn) SyscallConn() (syscall.RawConn, error) {
	c.member.exposed.Store(true)
	return rawSocket{s: &c.socket}, nil
}
