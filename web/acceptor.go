package web

import (
	"context"
	"errors"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// An acceptor is the future of Server.Serve on one core. It accepts until it is
// told to stop, and is ready when its last connection has ended.
type acceptor struct {
	server   *Server
	listener *net.Listener // nil once it is closed
	core     *core.Core
	draining future.Future[struct{}] // nil once ready
	accept   *net.AcceptFuture       // nil unless pending
	conns    *ConnFuture             // linked by next
	waker    future.Waker
	err      error

	cancelled, aborted bool
}

func (a *acceptor) Cancel() { a.cancelled = true }

func (a *acceptor) Poll(cx *future.Context) future.Poll[struct{}] {
	a.waker = cx.WakerFor("HTTP connections")
	if a.listener != nil {
		a.acceptAll(cx)
	}
	if a.cancelled && !a.aborted {
		a.aborted, a.err = true, context.Canceled
		for f := a.conns; f != nil; f = f.next {
			f.Cancel()
			if f.waker != nil {
				f.waker.Wake()
			}
		}
	}
	if a.listener != nil || a.conns != nil {
		return future.Pending[struct{}]()
	}
	return future.Done(struct{}{}, a.err)
}

func (a *acceptor) acceptAll(cx *future.Context) {
	if a.draining != nil && a.draining.Poll(cx).Ready {
		a.draining = nil
	}
	for a.listener != nil {
		if a.accept == nil {
			a.accept = a.listener.Accept()
		}
		if a.cancelled || a.draining == nil {
			a.accept.Cancel()
		}
		p := a.accept.Poll(cx)
		if !p.Ready {
			return
		}
		a.accept = nil
		if p.Err == nil {
			a.add(a.server.ServeConn(p.Value, ConnInfo{}))
		} else {
			a.stop(cx, p.Err)
		}
	}
}

func (a *acceptor) stop(cx *future.Context, why error) {
	if !isCancellation(why) && !errors.Is(why, net.ErrClosed) {
		a.err = why
	}
	if a.draining != nil {
		a.draining.Cancel()
		a.draining.Poll(cx) // which is ready at once
	}
	_ = a.listener.Close() // it may be closed already
	a.listener = nil
	for f := a.conns; f != nil; f = f.next {
		f.Drain()
	}
}

func (a *acceptor) add(f *ConnFuture) {
	f.acceptor, f.next = a, a.conns
	if f.next != nil {
		f.next.prev = f
	}
	a.conns = f
	core.Spawn(a.core, f)
}

func (a *acceptor) remove(f *ConnFuture) {
	if f.next != nil {
		f.next.prev = f.prev
	}
	if f.prev != nil {
		f.prev.next = f.next
	} else {
		a.conns = f.next
	}
	f.prev, f.next = nil, nil
	if a.conns == nil && a.listener == nil {
		a.waker.Wake()
	}
}
