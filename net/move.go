package net

import (
	"errors"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

var errMoveLayered = errors.New("a TLS connection cannot change cores: move it before the handshake")

// A Detached is a live connection that belongs to no core. Any goroutine may
// hold it, and must see to one call of Attach or Close. One that is dropped stays
// open until the garbage collector finds it.
type Detached struct {
	fd            poll.Loose
	unread        []byte
	local, remote Addr
	zeroCopy      bool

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
	var in, out op
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[*Detached] {
		in.cancelled = cancelled
		var d *Detached
		err := c.enter(cx, &in, poll.In)
		if err == nil {
			err = c.enter(cx, &out, poll.Out)
		}
		if err == nil {
			d, err = c.detach()
		}
		if out.claimed {
			c.settle(cx, &out, poll.Out, "detach", err)
		}
		return leave(&c.socket, cx, &in, poll.In, "detach", d, err)
	})
}

func (c *Conn) detach() (*Detached, error) {
	switch {
	case c.layer != nil:
		return nil, errMoveLayered
	case c.fd.BreakWaiter != nil:
		return nil, errWatched
	case !c.fd.Quiesce():
		return nil, poll.ErrWait
	case c.closing.Swap(true): // a Close is on its way from another goroutine
		return nil, ErrClosed
	}
	d := &Detached{local: c.local, remote: c.remote}
	d.fd, d.unread = c.fd.Remove(slices.Clone(c.ahead.bytes()))
	if c.out != nil {
		d.zeroCopy = c.out.zeroCopy
	}
	c.closeNow(true) // of which the FD, being closed already, takes no notice
	dropped := len(d.unread) > 0
	d.cleanup = runtime.AddCleanup(d, func(fd poll.Loose) { fd.Close(dropped) }, d.fd)
	return d, nil
}

// Attach makes d a connection of t's core, which may be in another runtime.
// After Attach or Close, it fails with [ErrClosed].
func (d *Detached) Attach(t *core.Task) (*Conn, error) {
	home := reactor.From(future.ContextOf(t))
	if err := d.take("attach"); err != nil {
		return nil, err
	}
	c := new(Conn)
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
	return nil
}

func (d *Detached) take(what string) error {
	if d.taken.Swap(true) {
		return &OpError{Op: what, Net: d.local.Network(), Source: d.local, Addr: d.remote, Err: ErrClosed}
	}
	d.cleanup.Stop()
	return nil
}
