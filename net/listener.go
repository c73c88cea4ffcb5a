package net

import (
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

// A Listener accepts stream connections on one core.
type Listener struct {
	socket
	member member
	// handed holds the connections that other cores accepted for this one.
	handed []int
	// load counts those, and the open connections from this listener. Other
	// cores read it, and add to it.
	load atomic.Int32
}

// Listen listens on address. The network is "tcp", "tcp4", "tcp6" or "unix",
// and addresses are written as for the standard library.
//
// The cores of a runtime that listen on the same address share its clients, and
// with port 0 they get the same port. Anybody else is refused the address, but
// see [ListenConfig].SharePort. A Unix socket's file is removed when its last
// listener closes.
//
// Listen waits only to look up a host name. Aborting t ends that wait.
func Listen(t *core.Task, network, address string) (*Listener, error) {
	return ListenConfig{}.Listen(t, network, address)
}

// Listen is like the function [Listen], with lc's options.
func (lc ListenConfig) Listen(t *core.Task, network, address string) (*Listener, error) {
	l := new(Listener)
	l.home, l.member.listener = reactor.From(future.ContextOf(t)), l
	if err := lc.join(t, &l.member, network, unix.SOCK_STREAM, address); err != nil {
		return nil, err
	}
	l.start()
	return l, nil
}

// start puts the member's socket on the core. Other cores can already read l.home.
func (l *Listener) start() {
	g := l.member.group
	l.home.Add(&l.fd, l.member.sys, poll.Listener)
	l.waiters, l.local, l.fd.Shared = &l.fd.Waiter, g.bound.addr(), !g.reusePort
	l.fd.OnClose(l.release)
}

// Addr returns the address that l listens on. The caller must not modify it.
func (l *Listener) Addr() Addr { return l.local }

// SyscallConn is like [Conn.SyscallConn].
func (l *Listener) SyscallConn() (syscall.RawConn, error) { return rawSocket{s: &l.socket}, nil }

// Close stops listening on this core, and may be called from any goroutine. A
// pending Accept ends with [ErrClosed], and clients that were waiting to be
// accepted here are reset.
func (l *Listener) Close() error {
	if err := l.beginClose(); err != nil {
		return err
	}
	if l.home.OnCore() {
		l.fd.Close()
	} else {
		l.home.Post(l.fd.Close) // a core that has stopped has closed it
	}
	return nil
}

func (l *Listener) release() {
	l.markClosed()
	if l.member.leave() && l.member.group.bound.family() != unix.AF_UNIX {
		// A request in flight keeps the socket until a later turn. This frees the
		// port now. A Unix socket would keep its name, and its accept would move
		// to a kernel worker, which can hold the socket past the completion.
		_ = unix.Shutdown(l.fd.Sys(), unix.SHUT_RDWR)
	}
	for _, sys := range l.handed {
		poll.Refuse(sys)
	}
	l.handed = nil
}

// An AcceptFuture is the future of [Listener.Accept].
type AcceptFuture struct {
	listener *Listener
	op       op
}

// Accept returns a future of the next connection. Cancelling it leaves that
// connection for the next call.
//
// An error matching [syscall.EMFILE] or ENFILE means that descriptors have run
// out. The client stays in the queue: sleep a little, and call Accept again.
func (l *Listener) Accept() *AcceptFuture { return &AcceptFuture{listener: l} }

// Poll implements [future.Future].
func (f *AcceptFuture) Poll(cx *future.Context) future.Poll[*Conn] {
	l := f.listener
	var conn *Conn
	err := l.enter(cx, &f.op, poll.In)
	if err == nil {
		conn, err = l.accept(cx)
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

func (l *Listener) accept(cx *future.Context) (*Conn, error) {
	if len(l.handed) > 0 {
		sys := l.handed[0]
		l.handed = l.handed[1:]
		return l.newConn(sys), nil
	}
	for {
		sys, err := l.fd.Accept()
		if err != nil {
			return nil, err
		}
		if !l.handOff(sys) {
			l.load.Add(1)
			return l.newConn(sys), nil
		}
		if !cx.Spend() {
			return nil, poll.ErrWait
		}
	}
}

func (l *Listener) newConn(sys int) *Conn {
	bound := l.member.group.bound
	c := &Conn{load: &l.load}
	c.open(l.home, sys, bound.streamKind())
	if c.local, c.remote = l.local, bound.peerOf(sys).addr(); bound.ip.Addr().IsUnspecified() {
		c.local = bound.localOf(sys).addr()
	}
	return c
}

// handOff gives sys to a listener with less load, and reports whether it did.
func (l *Listener) handOff(sys int) bool {
	g := l.member.group
	if g.reusePort && g.key.spread == ByHash {
		return false
	}
	to, least := l, l.load.Load()
	for _, m := range g.list() {
		if load := m.listener.load.Load(); load < least || to == l && l.closed {
			to, least = m.listener, load
		}
	}
	return to != l && to.hand(sys)
}

// hand queues sys on l, from another core, unless l's core has stopped.
func (l *Listener) hand(sys int) bool {
	l.load.Add(1)
	return l.home.Post(func() {
		if !l.closed {
			l.handed = append(l.handed, sys)
			l.wake(poll.In)
		} else if !l.handOff(sys) {
			poll.Refuse(sys)
		}
	})
}
