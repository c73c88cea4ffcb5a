package net

import (
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
)

// A Listener accepts stream connections on one core.
//
// Clients wait in the kernel's backlog until Accept takes them, so a server limits
// itself by not calling it. Only where cores share clients [ByLoad] does a Listener
// hold any ahead of Accept: at most 8, which other cores have accepted for it.
type Listener struct {
	socket
	member member

	// These are the core's.
	pause    time.Duration // the last one, or zero if the last attempt did not fail
	retry    wheel.Timer   // set during a pause
	handed   []client      // what other cores have accepted for this one
	reoffer  wheel.Timer   // set while handed has clients
	caughtUp bool          // no client is waiting from before the options were set
	inherits bool          // see checkOptions

	// Other cores read these, and add to the counts.
	load      atomic.Int32 // open connections from this listener, and those ahead
	ahead     atomic.Int32 // clients in handed, or on their way to it
	accepting atomic.Bool  // Accept is being called, as far as can be told
	failures  atomic.Int64
}

// Listen listens on address. The network is "tcp", "tcp4", "tcp6" or "unix",
// and addresses are written as for the standard library.
//
// On "tcp", ":80" is every address of both IP versions, and "0.0.0.0:80" every
// IPv4 address. "[::]:80" is both versions too, but leaves IPv4 to a listener of
// this process on "0.0.0.0:80", whichever of the two comes first.
//
// The cores of a runtime that listen on the same address share its clients, and
// with port 0 they get the same port. Anybody else is refused the address or gets
// no clients, but see [ListenConfig].SharePort. A Unix socket's file is removed
// when its last listener closes.
//
// If another core is listening already, Listen waits for a free descriptor.
//
// Listen waits to look up a host name, and for a quarter of a second if another
// process has the address, since one that has just died may. Aborting t ends the wait.
func Listen(t *core.Task, network, address string) (*Listener, error) {
	return ListenConfig{}.Listen(t, network, address)
}

// Listen is like the function [Listen], with lc's options.
func (lc ListenConfig) Listen(t *core.Task, network, address string) (*Listener, error) {
	l := new(Listener)
	l.home, l.member.listener = reactor.From(future.ContextOf(t)), l
	l.member.home, l.member.socket = l.home, &l.socket
	l.accepting.Store(true) // until it shows otherwise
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
	l.waiters, l.local = &l.fd.Waiter, g.bound.addr()
	l.fd.Shared = true // with other cores, or by way of SyscallConn
	l.retry.Waker = (*readAlarm)(&l.socket)
	l.reoffer.Waker = &reactor.Chore{Home: l.home, Work: l.offerAgain}
	l.caughtUp = !g.adopted && !g.inherited
	l.fd.OnClose(l.release, l.member.closed)
}

// Addr returns the address that l listens on. The caller must not modify it.
func (l *Listener) Addr() Addr { return l.local }

// SyscallConn is like [Conn.SyscallConn].
func (l *Listener) SyscallConn() (syscall.RawConn, error) {
	l.member.exposed.Store(true)
	return rawSocket{s: &l.socket}, nil
}

// Close stops listening on this core, and may be called from any goroutine. A
// pending Accept ends with [ErrClosed], and clients that were waiting to be
// accepted here are reset, unless a duplicate of the descriptor lives on: that
// goes on listening.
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
	l.accepting.Store(false)
	l.home.Timers.Stop(&l.retry)
	l.home.Timers.Stop(&l.reoffer)
	l.member.leave()
	l.passOn()
}
