package net

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

const (
	// The pause after a failed attempt doubles while the failures go on.
	minAcceptPause = time.Millisecond
	maxAcceptPause = 100 * time.Millisecond
	// acceptLogGap is the least time between two log lines about one address.
	acceptLogGap = 10 * time.Second
)

// An AcceptFuture is the future of [Listener.Accept].
type AcceptFuture struct {
	listener *Listener
	op       op
}

// Accept returns a future of the next connection. Cancelling it leaves that
// connection for the next call, or for another holder of the socket.
//
// It fails only if l is closed or can never accept again. When descriptors or
// memory run out, or the network fails a client, it logs that and tries again
// within 100 ms, while the clients wait in the backlog.
func (l *Listener) Accept() *AcceptFuture { return &AcceptFuture{listener: l} }

// AcceptErrors returns how many failed attempts l's Accept calls have ridden out.
// Any goroutine may call it, also after Close.
func (l *Listener) AcceptErrors() int64 { return l.failures.Load() }

// Poll implements [future.Future].
func (f *AcceptFuture) Poll(cx *future.Context) future.Poll[*Conn] {
	l := f.listener
	var conn *Conn
	err := l.enter(cx, &f.op, poll.In)
	if err == nil {
		conn, err = l.accept(cx)
	}
	if f.op.claimed {
		l.accepting.Store(err == nil || isWait(err))
	}
	return leave(&l.socket, cx, &f.op, poll.In, "accept", conn, err)
}

// Cancel implements [future.Future].
func (f *AcceptFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *AcceptFuture) Await(a future.Awaiter) (*Conn, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}

// A client is a connection that has been accepted, and is on no core yet.
type client struct {
	sys  int
	peer netip.AddrPort // of a TCP client
}

func (l *Listener) accept(cx *future.Context) (*Conn, error) {
	if len(l.handed) > 0 {
		return l.newConn(l.takeHanded()), nil
	}
	for !l.retry.IsSet() {
		c, err := l.nextClient()
		if err != nil {
			l.caughtUp = l.caughtUp || isWait(err) && !l.member.paused
			return nil, l.rideOut(err)
		}
		l.pause = 0
		if !l.handOff(c, l.load.Load()) {
			l.load.Add(1)
			return l.newConn(c), nil
		}
		if !cx.Spend() {
			break
		}
	}
	return nil, poll.ErrWait
}

// checkOptions sees that the connection sys has l's options, until the kernel has
// shown that it passes them on. Some sandboxes do not, and no kernel does to the
// clients that were waiting when a listener was adopted.
func (l *Listener) checkOptions(sys int) {
	if !l.inherits {
		l.inherits = inherit(l.home.World, sys, l.fd.Sys()) && l.caughtUp
	}
}

// nextClient takes a client from the kernel's backlog.
func (l *Listener) nextClient() (client, error) {
	var peer netip.AddrPort
	sys, err := l.member.inTurn(&l.fd, func(fd *poll.FD) (sys int, err error) {
		sys, peer, err = fd.Accept()
		return sys, err
	})
	c := client{sys: sys, peer: peer}
	if err == nil && l.member.group.bound.family() != unix.AF_UNIX {
		l.checkOptions(sys)
	}
	return c, err
}

// rideOut returns err if that is final. Otherwise it returns ErrWait, and sees to
// another attempt.
func (l *Listener) rideOut(err error) error {
	switch err {
	case poll.ErrWait, unix.EBADF, unix.EINVAL, unix.ENOTSOCK:
		return err
	}
	l.failures.Add(1)
	l.pause = min(max(2*l.pause, minAcceptPause), maxAcceptPause)
	now := l.home.Now()
	l.home.Timers.Set(&l.retry, reactor.Add(now, l.pause))

	nextLog := &l.member.group.nextLog
	if due := nextLog.Load(); now >= due && nextLog.CompareAndSwap(due, reactor.Add(now, acceptLogGap)) {
		l.home.Log.Warn("percore: cannot accept; clients are waiting", "address", l.local.String(), "error", err)
	}
	return poll.ErrWait
}

func (l *Listener) newConn(from client) *Conn {
	bound := l.member.group.bound
	c := &Conn{load: &l.load}
	c.open(l.home, from.sys, bound.streamKind())
	c.fd.Notify(poll.In) // most clients speak first, and right after the handshake
	c.local = l.local
	if bound.isWildcard() {
		c.local = bound.localOf(l.home.World, from.sys).addr()
	}
	peer := endpoint{network: bound.network, ip: from.peer}
	if bound.family() == unix.AF_UNIX {
		peer = bound.peerOf(l.home.World, from.sys)
	}
	c.remote = peer.addr()
	return c
}
