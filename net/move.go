package net

import (
	"errors"
	stdnet "net"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

var errMoveLayered = errors.New("a TLS connection cannot change cores: move it before the handshake")

var errHandOffSimulated = errors.New("a simulated connection cannot be given to goroutines")

// A Detached is a live connection that belongs to no core. Any goroutine may
// hold it, and must see to one call of Attach or Close. One that is dropped stays
// open until the garbage collector finds it.
type Detached struct {
	fd            poll.Loose
	unread        []byte
	local, remote Addr
	zeroCopy      bool
	onClose       func()

	taken   atomic.Bool
	cleanup runtime.Cleanup
}

// Detach returns a future that takes c off its core, so that a task on another
// can attach it. Unread bytes go with it, and so does an end of stream or error
// that follows them. Its deadlines, its Writer and its place in a listener's
// load do not. Afterwards c behaves as if closed.
//
// Detach counts as both a read and a write, and fails on a TLS connection. If it
// fails or is cancelled, c is as it was.
func (c *Conn) Detach() future.Awaitable[*Detached] {
	return depart(c, "detach", func(stop error) (*Detached, error) {
		switch {
		case stop != nil:
			return nil, stop
		case c.layer != nil:
			return nil, errMoveLayered
		case !c.fd.Quiesce():
			return nil, poll.ErrWait
		case c.closing.Swap(true): // a Close is on its way from another goroutine
			return nil, ErrClosed
		}
		d := &Detached{local: c.local, remote: c.remote, zeroCopy: c.out != nil && c.out.zeroCopy}
		d.onClose, c.onClose = c.onClose, nil
		d.fd, d.unread = c.remove(slices.Clone(c.ahead.bytes()))
		dropped := len(d.unread) > 0
		if _, simulated := c.home.World.(world.Stepper); !simulated { // which reports the leak instead
			d.cleanup = runtime.AddCleanup(d, func(fd poll.Loose) { fd.Close(dropped) }, d.fd)
		}
		return d, nil
	})
}

// depart returns the future of an operation that takes c off its core, and so
// needs both directions. Stop, if not nil, is the reason for which it has to end.
func depart[T any](c *Conn, what string, attempt func(stop error) (T, error)) future.Awaitable[T] {
	var in, out op
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[T] {
		in.cancelled = cancelled
		var value T
		err := c.enter(cx, &in, poll.In)
		if err == nil {
			err = c.enter(cx, &out, poll.Out)
		}
		if out.claimed {
			if err == nil && c.fd.BreakWaiter != nil {
				err = errWatched
			}
			if !isWait(err) {
				value, err = attempt(err)
			}
			c.settle(cx, &out, poll.Out, what, err)
		}
		return leave(&c.socket, cx, &in, poll.In, what, value, err)
	})
}

// remove gives up c's descriptor, which is quiescent, and appends its input to unread.
func (c *Conn) remove(unread []byte) (poll.Loose, []byte) {
	fd, unread := c.fd.Remove(unread)
	c.closeNow(true) // of which the FD, being closed already, takes no notice
	return fd, unread
}

// HandOff returns a future that takes c off its core for good, and yields it as a
// standard net.Conn for any number of goroutines, with the method CloseWrite() error.
// That one waits in Go's own poller, outlives the runtime, and is the caller's to
// close. Its calls block, so a task must not make them.
//
// HandOff first sends what c's Writer holds. Unread bytes go with the connection,
// and deadlines do not. A TLS connection keeps its session: it becomes a *tls.Conn
// or, if plaintext was read ahead, a wrapper that has the same methods. Afterwards c
// behaves as if closed.
//
// It counts as both a read and a write. If it fails or is cancelled, c stays.
func (c *Conn) HandOff() future.Awaitable[stdnet.Conn] {
	return future.Async(func(a future.Awaiter) (stdnet.Conn, error) {
		c.home.CheckCaller("a socket")
		if _, simulated := c.home.World.(world.Stepper); simulated {
			return nil, c.opError("handoff", errHandOffSimulated)
		}
		if c.out != nil && c.out.writer != nil {
			if _, err := c.out.writer.Flush().Await(a); err != nil {
				return nil, err
			}
		}
		return depart(c, "handoff", c.handOff).Await(a)
	})
}

func (c *Conn) handOff(stop error) (stdnet.Conn, error) {
	var err error
	if c.layer != nil && !c.closed {
		err = c.layer.Quiesce(stop != nil)
	} else if stop == nil && !c.fd.Quiesce() {
		err = poll.ErrWait
	}
	switch {
	case stop != nil:
		return nil, stop
	case err != nil:
		return nil, err
	case c.closing.Swap(true): // a Close is on its way from another goroutine
		return nil, ErrClosed
	}
	socket := &goConn{local: c.local, remote: c.remote}
	var conn stdnet.Conn = socket
	unread := slices.Clone(c.ahead.bytes())
	if c.layer != nil {
		conn, unread = c.layer.Leave(socket, unread)
		c.layer = nil
	}
	fd, unread := c.remove(unread)
	sys, broken := fd.Release()
	socket.open(sys, broken)
	socket.unread.Set(unread)
	return conn, nil
}

// Attach makes d a connection of t's core, which may be in another runtime.
// After Attach or Close, it fails with [ErrClosed].
func (d *Detached) Attach(t *core.Task) (*Conn, error) {
	home := reactor.From(future.ContextOf(t))
	if err := d.take("attach"); err != nil {
		return nil, err
	}
	c := &Conn{onClose: d.onClose}
	home.Restore(&c.fd, d.fd)
	c.home, c.waiters, c.local, c.remote = home, &c.fd.Waiter, d.local, d.remote
	if len(d.unread) > 0 {
		c.ahead.spill, d.unread = d.unread, nil
	}
	if d.zeroCopy {
		c.output().zeroCopy = true
	}
	return c, nil
}

// Close is like [Conn.Close]. After Attach it fails, and leaves the Conn alone.
func (d *Detached) Close() error {
	if err := d.take("close"); err != nil {
		return err
	}
	d.fd.Close(len(d.unread) > 0)
	if d.onClose != nil {
		d.onClose()
	}
	return nil
}

func (d *Detached) take(what string) error {
	if d.taken.Swap(true) {
		return &OpError{Op: what, Net: d.local.Network(), Source: d.local, Addr: d.remote, Err: ErrClosed}
	}
	d.cleanup.Stop()
	return nil
}
