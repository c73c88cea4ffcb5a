package net

import (
	"cmp"
	"context"
	stdnet "net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

// A Dialer holds options for connecting. The zero Dialer is the one of [Dial].
type Dialer struct {
	// LocalAddr, if valid, is the IP address and port to connect from.
	LocalAddr netip.AddrPort
	// FallbackDelay is how long one address of a host is tried alone before the
	// next joins in. The default is 250 ms.
	FallbackDelay time.Duration
	// Resolver looks up names. The default is the standard library's.
	Resolver *stdnet.Resolver
	// Control, if not nil, is called on the core with each socket before it
	// connects, to set options.
	Control func(network, address string, c syscall.RawConn) error
}

// Dial returns a future of a connection to address, on the core that polls it.
// The network is "tcp", "tcp4", "tcp6" or "unix", and addresses are written as
// for the standard library. A host name is looked up on the blocking pool, and
// its addresses are raced, alternating between IPv6 and IPv4.
//
// Cancelling it closes what it has made. For a time limit, use core.Timeout.
func Dial(network, address string) future.Awaitable[*Conn] { return Dialer{}.Dial(network, address) }

// Dial is like the function [Dial], with d's options.
func (d Dialer) Dial(network, address string) future.Awaitable[*Conn] {
	n, err := parseNetwork(network, unix.SOCK_STREAM)
	if err != nil {
		return future.Ready[*Conn](nil, dialError(network, nil, err))
	}
	if to, ok := n.literal(address); ok {
		return &connect{dialer: d, to: to}
	}
	found := future.Map(n.resolve(d.Resolver, address), func(found []endpoint, err error) ([]endpoint, error) {
		return found, dialError(network, nil, err)
	})
	return future.Then(found, d.race)
}

func dialError(network string, to Addr, err error) error {
	if err == nil || err == context.Canceled {
		return err
	}
	return &OpError{Op: "dial", Net: network, Addr: to, Err: err}
}

// A connect is the future of a connection to one endpoint.
type connect struct {
	dialer              Dialer
	to                  endpoint
	conn                *Conn
	cancelled, finished bool
}

func (f *connect) Cancel()                               { f.cancelled = true }
func (f *connect) Await(a future.Awaiter) (*Conn, error) { return future.Await(a, f) }

func (f *connect) Poll(cx *future.Context) future.Poll[*Conn] {
	if f.finished {
		panic(polledAfterReady)
	}
	err := f.advance(cx)
	if isWait(err) {
		f.conn.waiters[poll.Out] = cx.WakerFor("connect")
		return future.Pending[*Conn]()
	}
	if f.finished = true; f.conn != nil {
		f.conn.waiters[poll.Out] = nil
		if err == nil {
			return future.Done(f.conn, nil)
		}
		f.conn.closeNow(true)
	}
	return future.Fail[*Conn](dialError(f.to.network.name, f.to.addr(), err))
}

func (f *connect) advance(cx *future.Context) error {
	if f.conn != nil {
		f.conn.home.Check(cx, "a dial")
	}
	if f.cancelled {
		return context.Canceled
	}
	if f.conn == nil {
		sys, err := f.dialer.open(f.to)
		if err != nil {
			return err
		}
		f.conn = new(Conn)
		f.conn.open(reactor.From(cx), sys, f.to.streamKind())
		if f.to.family() == unix.AF_UNIX {
			// It connects at once or not at all, and a second call would ask the
			// listener again, which may be full or gone by then.
			return f.established()
		}
		f.conn.fd.Blocked(poll.Out)
	}
	c := f.conn
	for c.fd.Ready(poll.Out) {
		if err := c.fd.Failure(); err != nil {
			return os.NewSyscallError("connect", err)
		}
		// Connecting again gives the outcome, and sees through a spurious wake-up.
		switch err := f.to.connect(c.fd.Sys()); err {
		case nil, unix.EISCONN:
			return f.established()
		case unix.EALREADY, unix.EINPROGRESS, unix.EINTR:
			c.fd.Blocked(poll.Out)
		default:
			return os.NewSyscallError("connect", err)
		}
	}
	return poll.ErrWait
}

func (f *connect) established() error {
	local, remote := f.to.localOf(f.conn.fd.Sys()), f.to
	if remote.ip.Addr().IsUnspecified() {
		remote = f.to.peerOf(f.conn.fd.Sys())
	}
	if local.ip.IsValid() && local.ip == remote.ip {
		// With nobody listening, TCP can pick that very port and connect to itself.
		f.conn.fd.SetLingerZero()
		return os.NewSyscallError("connect", unix.ECONNREFUSED)
	}
	f.conn.local, f.conn.remote = local.addr(), remote.addr()
	return nil
}

// open returns a socket that has begun to connect.
func (d *Dialer) open(to endpoint) (int, error) {
	return to.newSocket(d.Control, func(sys int) error {
		if d.LocalAddr.IsValid() {
			if err := to.network.at(d.LocalAddr.Addr(), d.LocalAddr.Port()).bind(sys); err != nil {
				return err
			}
		}
		if err := to.connect(sys); err != unix.EINPROGRESS && err != unix.EINTR {
			return os.NewSyscallError("connect", err)
		}
		return nil
	})
}

func (e endpoint) connect(sys int) error {
	name, err := e.sockaddr()
	if err != nil {
		return err
	}
	return unix.Connect(sys, name)
}

func (d *Dialer) fallbackDelay() time.Duration { return cmp.Or(d.FallbackDelay, 250*time.Millisecond) }
