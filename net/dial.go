package net

import (
	"cmp"
	"context"
	stdnet "net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
	"github.com/percore/percore/internal/world"
)

// A Dialer holds options for connecting. The zero Dialer is the one of [Dial].
type Dialer struct {
	// LocalAddr, if valid, is the IP address and port to connect from.
	LocalAddr netip.AddrPort
	// FallbackDelay is how long one address of a host is tried alone before the
	// next joins in. The default is 250 ms.
	FallbackDelay time.Duration
	// KeepAlive is how long a TCP connection may be silent before it is probed. The
	// default is 15 seconds, and a negative value turns probes off. A peer that
	// misses 9 probes, 15 seconds apart, fails the connection.
	KeepAlive time.Duration
	// KeepAliveConfig, if its Enable is set, takes the place of KeepAlive.
	KeepAliveConfig KeepAliveConfig
	// WritesFirst says that a write will follow at once. The last packet of TCP's
	// handshake then travels with it, which saves both sides a packet and the server
	// a wake-up. If none follows, the server learns of the connection up to 200 ms late.
	WritesFirst bool
	// Resolver looks up names. The default is [stdnet.DefaultResolver].
	Resolver *stdnet.Resolver
	// Control, if not nil, is called on the core with each socket before it
	// connects, to set options.
	Control func(network, address string, c syscall.RawConn) error
}

// Dial returns a future of a connection to address, on the core that polls it.
// The network is "tcp", "tcp4", "tcp6" or "unix", and addresses are written as
// for the standard library. A host name is looked up off the core, and its
// addresses are raced, alternating between IPv6 and IPv4; no attempt is given up
// for a later one. If the listener's backlog is full, Dial waits for room.
//
// Cancelling it closes what it has made. For a time limit, use core.Timeout.
func Dial(network, address string) future.Awaitable[*Conn] { return Dialer{}.Dial(network, address) }

// Dial is like the function [Dial], with d's options.
func (d Dialer) Dial(network, address string) future.Awaitable[*Conn] {
	n, err := parseNetwork(network, unix.SOCK_STREAM)
	if err != nil {
		return future.Ready[*Conn](nil, dialError(network, nil, err))
	}
	if to, ok := n.literal(address); ok && !to.isWildcard() {
		return &connect{dialer: d, to: to}
	}
	return future.Then(d.resolve(n, address), d.race)
}

// resolve returns a future of the endpoints to try for address.
func (d *Dialer) resolve(n network, address string) future.Awaitable[[]endpoint] {
	from := d.LocalAddr.Addr().Unmap()
	return future.Map(n.resolve(d.Resolver, address), func(found []endpoint, err error) ([]endpoint, error) {
		if err != nil {
			return nil, dialError(n.name, nil, err)
		}
		if to := found[0]; n.family == unix.AF_UNSPEC && to.ip.Addr() == netip.IPv6Unspecified() {
			// A listener of both versions has this address even where ::1 is missing.
			found = append(found, to.withIP(netip.IPv4Unspecified()))
		}
		if from.IsValid() && !from.IsUnspecified() {
			found = slices.DeleteFunc(found, func(to endpoint) bool { return to.family() != familyOf(from) })
		}
		if len(found) == 0 {
			return nil, dialError(n.name, nil, noSuitableAddress(from.String()))
		}
		return found, nil
	})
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
	full                *fullBacklog // nil unless a Unix listener has had no room
	cancelled, finished bool
}

// A fullBacklog is the wait for room at a Unix listener. No event announces that,
// so the socket asks again, for about as long as TCP repeats its SYN.
type fullBacklog struct {
	retry  wheel.Timer
	pause  time.Duration
	giveUp int64
}

const (
	minBacklogPause = 500 * time.Microsecond
	maxBacklogPause = 32 * time.Millisecond
	maxBacklogWait  = 2 * time.Minute
)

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
	f.finished = true
	if f.full != nil {
		f.conn.home.Timers.Stop(&f.full.retry)
	}
	if f.conn != nil {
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
	// On loopback, the handshake is over by the time that the first call returns.
	askAgain := f.conn == nil && f.to.ip.Addr().IsLoopback()
	if f.conn == nil {
		sys, err := f.dialer.open(reactor.From(cx).World, f.to)
		if err != nil {
			return err
		}
		f.conn = new(Conn)
		f.conn.open(reactor.From(cx), sys, f.to.streamKind())
	}
	c := f.conn
	if f.full != nil && f.full.retry.IsSet() {
		return poll.ErrWait
	}
	for c.fd.Ready(poll.Out) {
		if err := c.fd.Failure(); err != nil {
			return os.NewSyscallError("connect", err)
		}
		// The first call begins. Another gives the outcome, and sees through a spurious wake-up.
		switch err := f.to.connect(c.home.World, c.fd.Sys()); err {
		case nil, unix.EISCONN:
			return f.established()
		case unix.EALREADY, unix.EINPROGRESS, unix.EINTR:
			if !askAgain {
				c.fd.Blocked(poll.Out)
			}
			askAgain = false
		case unix.EAGAIN:
			if f.to.family() == unix.AF_UNIX {
				return f.awaitRoom()
			}
			fallthrough
		default:
			return os.NewSyscallError("connect", err)
		}
	}
	return poll.ErrWait
}

func (f *connect) awaitRoom() error {
	home := f.conn.home
	if f.full == nil {
		f.full = &fullBacklog{giveUp: home.After(maxBacklogWait)}
		f.full.retry.Waker = (*writeAlarm)(&f.conn.socket)
	}
	if home.Now() >= f.full.giveUp {
		return os.NewSyscallError("connect", unix.ETIMEDOUT)
	}
	f.full.pause = min(max(2*f.full.pause, minBacklogPause), maxBacklogPause)
	// Dials that began together must not all ask at the same moments.
	stagger := f.full.pause * time.Duration(f.conn.fd.Sys()%64) / 64
	home.Timers.Set(&f.full.retry, home.After(f.full.pause+stagger))
	return poll.ErrWait
}

func (f *connect) established() error {
	w := f.conn.home.World
	local, remote := f.to.localOf(w, f.conn.fd.Sys()), f.to
	if remote.isWildcard() {
		remote = f.to.peerOf(w, f.conn.fd.Sys())
	}
	if local.ip.IsValid() && local.ip.Port() == remote.ip.Port() && local.ip.Addr().WithZone("") == remote.ip.Addr().WithZone("") {
		// With nobody listening, TCP can pick that very port and connect to itself.
		f.conn.fd.SetLingerZero()
		return os.NewSyscallError("connect", unix.ECONNREFUSED)
	}
	f.conn.local, f.conn.remote = local.addr(), remote.addr()
	return nil
}

// open returns a socket from which to connect to the endpoint.
func (d *Dialer) open(w world.World, to endpoint) (int, error) {
	return to.newSocket(w, func(sys int) error {
		if err := to.setDefaults(w, sys, keepAliveOf(d.KeepAlive, d.KeepAliveConfig)); err != nil {
			return err
		}
		if d.WritesFirst && to.network.kind == unix.SOCK_STREAM && to.family() != unix.AF_UNIX {
			_ = w.SetOption(sys, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1) // only speed depends on it
		}
		if err := to.control(sys, d.Control); err != nil || !d.LocalAddr.IsValid() {
			return err
		}
		from := to.network.at(d.LocalAddr.Addr(), d.LocalAddr.Port())
		switch {
		case from.isWildcard() && to.family() == unix.AF_INET:
			from = from.withIP(netip.IPv4Unspecified())
		case from.isWildcard() && to.family() == unix.AF_INET6:
			from = from.withIP(netip.IPv6Unspecified())
		case from.family() != familyOf(to.ip.Addr()) || to.family() == unix.AF_UNIX:
			return noSuitableAddress(from.ip.Addr().String())
		}
		return from.bind(w, sys)
	})
}

func (d *Dialer) fallbackDelay() time.Duration { return cmp.Or(d.FallbackDelay, 250*time.Millisecond) }
