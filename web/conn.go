package web

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

// A session serves one connection in one version of HTTP.
type session interface {
	// poll advances the session. Once it returns anything but errWait, the
	// connection is closed or hijacked, and every handler has returned.
	poll(cx *future.Context) error
	// drain has the session finish its requests and take no more. A poll follows.
	drain()
	// abort has it reset the connection and cancel its handlers. A poll follows.
	abort()
}

// A ConnFuture is the future of [Server.ServeConn].
type ConnFuture struct {
	peer      peer
	conn      *net.Conn
	handshake future.Future[tls.ConnectionState] // nil unless one is in progress
	session   session                            // nil before that has ended
	first     h1Server                           // the session with which every connection begins
	waker     future.Waker

	// shutdown is polled only when it has woken its own waker.
	shutdown       future.Future[struct{}]
	shutdownSignal bool

	acceptor *acceptor // nil unless Serve started it
	accepted list.Node[*ConnFuture]

	draining, cancelled, finished bool
}

// ServeConn returns a future that serves conn, and closes it, for a caller who
// accepts connections itself. Bytes that were peeked at count as its beginning.
// An idle connection needs no stack and no buffer, so the cheapest way to run the
// future is as a task of its own, with core.Spawn.
//
// It drains when the runtime does. Cancelling it resets conn and cancels the
// handlers. Its error tells why the connection broke, and is nil if it did not.
func (s *Server) ServeConn(conn *net.Conn, info ConnInfo) *ConnFuture {
	info.Remote, info.Local = cmp.Or(info.Remote, conn.RemoteAddr()), cmp.Or(info.Local, conn.LocalAddr())
	return &ConnFuture{peer: peer{ConnInfo: info, server: s}, conn: conn}
}

// Drain has the connection finish its requests and end, without losing one that
// is on its way. It must be called on the connection's core.
func (f *ConnFuture) Drain() {
	if f.draining || f.finished {
		return
	}
	f.draining = true
	if f.session != nil {
		f.session.drain()
		f.waker.Wake()
	}
}

// HTTP2 reports whether the client has chosen HTTP/2, by its handshake or its first
// bytes. It must be called on the connection's core.
func (f *ConnFuture) HTTP2() bool {
	_, speaks := f.session.(*h2Server)
	return speaks || f.peer.TLS != nil && f.peer.TLS.NegotiatedProtocol == h2Protocol
}

// Cancel implements [future.Future].
func (f *ConnFuture) Cancel() { f.cancelled = true }

// Await implements [future.Awaitable].
func (f *ConnFuture) Await(a future.Awaiter) (struct{}, error) { return future.Await(a, f) }

// Poll implements [future.Future].
func (f *ConnFuture) Poll(cx *future.Context) future.Poll[struct{}] {
	if f.finished {
		panic(polledAfterReady)
	}
	if f.waker == nil {
		f.open(cx)
	}
	f.waker = cx.Waker()
	if f.shutdownSignal {
		f.watchShutdown(cx)
	}
	err := f.advance(cx)
	if err == errWait {
		return future.Pending[struct{}]()
	}
	f.finish(cx)
	if f.acceptor != nil {
		err = nil // a client's failure is not the server's
	}
	return future.Done(struct{}{}, err)
}

func (f *ConnFuture) finish(cx *future.Context) {
	f.finished = true
	if f.shutdown != nil {
		f.shutdown.Cancel()
		f.shutdown.Poll(cx) // which is ready at once
	}
	if f.acceptor != nil {
		f.acceptor.remove(f)
	}
}

func (f *ConnFuture) open(cx *future.Context) {
	s := f.peer.server
	f.peer.clock = dateClocks.Get(core.Of(cx))
	f.peer.clock.home = reactor.From(cx)
	if f.acceptor == nil {
		f.shutdown, f.shutdownSignal = core.Draining(), true
	}
	if s.TLS == nil || f.peer.TLS != nil {
		return
	}
	f.handshake = tlsconn.ServerOffCore(f.conn, s.setup.tlsConfig(s.TLS))
	if limit := s.headTimeout(); limit > 0 {
		f.handshake = core.Timeout(limit, f.handshake)
	}
}

type shutdownWaker ConnFuture

func (w *shutdownWaker) Wake() {
	w.shutdownSignal = true
	w.waker.Wake()
}

func (f *ConnFuture) watchShutdown(cx *future.Context) {
	f.shutdownSignal = false
	own := cx.WithWaker((*shutdownWaker)(f))
	if f.shutdown.Poll(&own).Ready {
		f.shutdown = nil
		f.Drain()
	}
}

func (f *ConnFuture) advance(cx *future.Context) error {
	if f.handshake != nil {
		if err := f.shakeHands(cx); err != nil {
			return err
		}
	}
	switch {
	case f.session != nil:
	case f.HTTP2():
		f.use(newH2Server(cx, f.conn, &f.peer))
	default:
		f.first.open(cx, f.conn, &f.peer)
		f.use(&f.first)
	}
	if f.cancelled {
		f.session.abort()
	}
	err := f.session.poll(cx)
	if err == errPriorKnowledge {
		f.use(newH2Server(cx, f.conn, &f.peer))
		err = f.session.poll(cx)
	}
	if err != errWait && f.cancelled {
		return context.Canceled
	}
	return err
}

// use makes s the session.
func (f *ConnFuture) use(s session) {
	f.session = s
	if f.draining {
		s.drain()
	}
}

func (f *ConnFuture) shakeHands(cx *future.Context) error {
	if f.cancelled {
		f.handshake.Cancel()
	}
	p := f.handshake.Poll(cx)
	switch {
	case !p.Ready:
		return errWait
	case errors.Is(p.Err, context.Canceled):
		return p.Err
	case p.Err != nil:
		return fmt.Errorf("TLS handshake: %w", p.Err)
	}
	f.handshake, f.peer.TLS = nil, new(p.Value)
	return nil
}

// serverSetup holds what a Server derives from its fields.
type serverSetup struct {
	once sync.Once
	tls  *tls.Config
}

// tlsConfig returns config with the protocols that are spoken here, unless it
// names its own.
func (s *serverSetup) tlsConfig(config *tls.Config) *tls.Config {
	s.once.Do(func() {
		s.tls = config
		if len(config.NextProtos) == 0 {
			s.tls = config.Clone()
			s.tls.NextProtos = []string{h2Protocol, h1Protocol}
		}
	})
	return s.tls
}
