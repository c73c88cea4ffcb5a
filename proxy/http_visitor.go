package proxy

import (
	"crypto/tls"
	stdnet "net"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/web"
)

// A visitor is a client of an HTTP listener, and the future that serves it. Each
// of its requests is routed by the newest HTTP listener of its socket.
type visitor struct {
	*connection
	socket   *socket
	serving  *web.ConnFuture
	node     list.Node[*visitor]
	secure   bool
	balanced bool // a request of it has gone to a pool
}

// visit serves c, which l has admitted.
func (c *connection) visit(t *core.Task, l *listener) {
	if !l.AcceptProxy && l.tls == nil {
		core.Spawn(t, c.newVisitor(l, nil))
		return
	}
	t.Go(func(t *core.Task) error {
		state, err := c.handshake(t, l)
		if err == nil {
			err = c.Conn.SetDeadline(time.Time{})
		}
		if err != nil {
			c.refuse(handshakeFailed, err)
			return nil
		}
		core.Spawn(t, c.newVisitor(l, state))
		return nil
	})
}

// newVisitor returns the future that serves c, whose handshake is over.
func (c *connection) newVisitor(l *listener, state *tls.ConnectionState) *visitor {
	v := &visitor{connection: c, socket: l.socket, secure: state != nil}
	info := web.ConnInfo{TLS: state, Tag: v}
	if c.Source != addrPort(c.Conn.RemoteAddr()) {
		info.Remote, info.Local = stdnet.TCPAddrFromAddrPort(c.Source), stdnet.TCPAddrFromAddrPort(c.Destination)
	}
	v.serving, v.node.Value = l.site.server.ServeConn(c.Conn, info), v
	v.socket.visitors[v.core()].Push(&v.node)
	if !v.socket.speaksHTTP() || v.serving.HTTP2() && l != v.socket.lastHTTP.Load() { // a reload has passed it by
		v.serving.Drain()
	}
	return v
}

// Cancel implements [future.Future]. It resets the client.
func (v *visitor) Cancel() { v.serving.Cancel() }

// Poll implements [future.Future].
func (v *visitor) Poll(cx *future.Context) future.Poll[struct{}] {
	p := v.serving.Poll(cx)
	if !p.Ready {
		if e := v.front.proxy.lineage.exodus.Load(); e != nil && e.boardsVisitor(cx, v) {
			return future.Done(struct{}{}, nil)
		}
		return p
	}
	v.socket.visitors[v.core()].Remove(&v.node)
	switch {
	case p.Err == nil:
		v.leave(finished)
	case stopping(p.Err):
		v.leave(shutDown)
	default:
		v.leave(clientFailed)
	}
	return future.Done(struct{}{}, nil)
}

// A visitorList holds the HTTP clients that a socket has on one core.
type visitorList struct {
	list.Queue[*visitor]
	_ cacheLine
}

func (s *socket) speaksHTTP() bool { return !s.closed.Load() && s.listener.Load().HTTP }

// retireHTTP lets go of what served old. An HTTP/1.1 client stays while its
// socket speaks HTTP. An HTTP/2 client is told to go, which loses no request and
// gives it the new certificates and limits.
func (p *Proxy) retireHTTP(old *plan) {
	p.origins.closeAll()
	for _, l := range old.listeners {
		if !l.HTTP {
			continue
		}
		s := l.socket
		gone := !s.speaksHTTP()
		_ = p.onEachCore(p.alive, func(t *core.Task) error { // a core that stops drains them itself
			for v := range s.visitors[t.Core().Index()].All() {
				if gone || v.serving.HTTP2() {
					v.serving.Drain()
				}
			}
			return nil
		})
	}
}
