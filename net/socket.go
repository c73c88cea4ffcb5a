package net

import (
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

// A socket is what connections, listeners and datagram sockets have in common:
// a descriptor on a core, and the rules by which operations take turns on it.
type socket struct {
	// These are the core's. A driver's prefetch of fd covers what follows it.
	fd        poll.FD
	waiters   *[2]future.Waker // the FD's, or those of a layer above it
	deadlines *deadlines       // nil until one is set
	busy      [2]bool          // an operation has claimed the direction
	closed    bool

	// closing is set by the first Close, which may be on its way to the core.
	closing atomic.Bool

	// These never change.
	home          *reactor.Reactor
	local, remote Addr // remote may be nil
}

func (s *socket) open(home *reactor.Reactor, sys int, kind poll.Kind) {
	s.home, s.waiters = home, &s.fd.Waiter
	home.Add(&s.fd, sys, kind)
}

// An op is the state that every operation's future has. Its Poll calls enter,
// makes its attempt if enter allows, and gives the outcome to leave.
type op struct {
	claimed, cancelled, finished bool
	inTime                       bool // no deadline had passed at its last attempt
}

var errBusy = [...]error{
	poll.In:  errors.New("another read or accept is pending: a socket allows one at a time"),
	poll.Out: errors.New("another write is pending: a socket allows one at a time, and a Writer lets tasks share it"),
}

const polledAfterReady = "percore: a finished future was polled again"

// enter returns nil if o may make an attempt, ErrWait if its task must first
// yield, and otherwise the reason for which o has to end.
func (s *socket) enter(cx *future.Context, o *op, dir poll.Dir) error {
	if o.finished {
		panic(polledAfterReady)
	}
	s.home.Check(cx, "a socket")
	if !o.claimed {
		switch {
		case o.cancelled:
			return context.Canceled
		case s.closed:
			return ErrClosed
		case s.busy[dir]:
			return errBusy[dir]
		}
		o.claimed, s.busy[dir] = true, true
	}
	switch {
	case s.closed:
		return ErrClosed
	case o.cancelled:
		return context.Canceled
	case s.deadlines == nil:
		o.inTime = true
	case s.deadlineEnds(cx, o, dir):
		return os.ErrDeadlineExceeded
	}
	if !cx.Spend() {
		return poll.ErrWait
	}
	return nil
}

// leave makes the Poll of the operation named what, whose attempt gave value and err.
func leave[T any](s *socket, cx *future.Context, o *op, dir poll.Dir, what string, value T, err error) future.Poll[T] {
	return pollOf(value, s.conclude(cx, o, dir, what, err))
}

// conclude settles o, and returns err as o's owner is to see it.
func (s *socket) conclude(cx *future.Context, o *op, dir poll.Dir, what string, err error) error {
	s.settle(cx, o, dir, what, err)
	if err == nil || isWait(err) {
		return err
	}
	return s.opError(what, err)
}

// pollOf makes a Poll of an outcome, which is pending if err is ErrWait.
func pollOf[T any](value T, err error) future.Poll[T] {
	if isWait(err) {
		return future.Pending[T]()
	}
	return future.Done(value, err)
}

// settle registers the waker if err is ErrWait, and otherwise ends o.
func (s *socket) settle(cx *future.Context, o *op, dir poll.Dir, what string, err error) {
	if isWait(err) {
		s.waiters[dir] = cx.WakerFor(what)
		return
	}
	o.finished = true
	if o.claimed {
		s.waiters[dir], s.busy[dir] = nil, false
	}
}

func isWait(err error) bool { return poll.IsWait(err) }

// opError dresses err as the standard library would.
func (s *socket) opError(what string, err error) error {
	switch err {
	case nil, io.EOF, io.ErrUnexpectedEOF, context.Canceled:
		return err
	}
	if errno, ok := err.(unix.Errno); ok { //nolint:errorlint // only a bare errno lacks the name of its call
		err = os.NewSyscallError(what, errno)
	}
	if s.remote == nil {
		return &OpError{Op: what, Net: s.local.Network(), Addr: s.local, Err: err}
	}
	return &OpError{Op: what, Net: s.local.Network(), Source: s.local, Addr: s.remote, Err: err}
}

func (s *socket) wake(dir poll.Dir) {
	if w := s.waiters[dir]; w != nil {
		w.Wake()
	}
}

// beginClose returns nil to the one caller, on any goroutine, who is to close s.
func (s *socket) beginClose() error {
	if s.closing.Swap(true) {
		return s.opError("close", ErrClosed)
	}
	return nil
}

// markClosed ends the pending operations. Closing the FD is left to the caller.
func (s *socket) markClosed() {
	s.closed = true
	s.closing.Store(true)
	s.clearDeadlines()
	s.wake(poll.In)
	s.wake(poll.Out)
	if w := s.fd.BreakWaiter; w != nil {
		w.Wake()
	}
}

// control calls f with the descriptor, for the operation named what.
func (s *socket) control(what string, f func(sys int) error) error {
	s.home.CheckCaller("a socket")
	if s.closed {
		return s.opError(what, ErrClosed)
	}
	return s.opError(what, f(s.fd.Sys()))
}
