package web

import (
	"context"
	"errors"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/net"
)

// An acceptor is the future of Server.Serve on one core. It accepts until it is
// told to stop, and is ready when its last connection has ended.
type acceptor struct {
	server   *Server
	listener *net.Listener // nil once it is closed
	core     *core.Core
	draining future.Future[struct{}]    // nil once ready
	accept   *net.AcceptFuture          // nil unless pending
	closing  future.Future[[]*net.Conn] // nil unless the listener is giving up its last clients
	conns    list.Queue[*ConnFuture]
	waker    future.Waker
	err      error

	cancelled, aborted bool
}

func (a *acceptor) Cancel() { a.cancelled = true }

func (a *acceptor) Poll(cx *future.Context) future.Poll[struct{}] {
	a.waker = cx.WakerFor("HTTP connections")
	if a.listener != nil && a.closing == nil {
		a.acceptAll(cx)
	}
	if a.closing != nil {
		a.finishClosing(cx)
	}
	if a.cancelled && !a.aborted && a.listener == nil {
		a.aborted, a.err = true, context.Canceled
		for f := range a.conns.All() {
			f.Cancel()
			if f.waker != nil {
				f.waker.Wake()
			}
		}
	}
	if a.listener != nil || !a.conns.Empty() {
		return future.Pending[struct{}]()
	}
	return future.Done(struct{}{}, a.err)
}

func (a *acceptor) acceptAll(cx *future.Context) {
	if a.draining != nil && a.draining.Poll(cx).Ready {
		a.draining = nil
	}
	for a.closing == nil {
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
	a.closing = a.listener.Drain()
}

// finishClosing serves the clients that were in the backlog, and drains all.
func (a *acceptor) finishClosing(cx *future.Context) {
	p := a.closing.Poll(cx)
	if !p.Ready {
		return
	}
	for _, conn := range p.Value {
		a.add(a.server.ServeConn(conn, ConnInfo{}))
	}
	a.listener, a.closing = nil, nil
	for f := range a.conns.All() {
		f.Drain()
	}
}

func (a *acceptor) add(f *ConnFuture) {
	f.acceptor, f.accepted.Value = a, f
	a.conns.Push(&f.accepted)
	core.Spawn(a.core, f)
}

func (a *acceptor) remove(f *ConnFuture) {
	a.conns.Remove(&f.accepted)
	if a.conns.Empty() && a.listener == nil {
		a.waker.Wake()
	}
}
