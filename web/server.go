package web

import (
	"cmp"
	"crypto/tls"
	"errors"
	"log/slog"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// A Handler answers requests on a core. Like all code there, it must not block.
//
// If Serve returns an error or panics before any of the response has been sent,
// the client gets the status of an [*Error], and otherwise 500. Later, the
// response is cut in a way that the client notices. If the client leaves, the
// handler is cancelled as an aborted task is.
type Handler interface {
	Serve(t *core.Task, w ResponseWriter, r Request) error
}

// A HandlerFunc is a function that serves as a [Handler].
type HandlerFunc func(t *core.Task, w ResponseWriter, r Request) error

// Serve calls f.
func (f HandlerFunc) Serve(t *core.Task, w ResponseWriter, r Request) error { return f(t, w, r) }

const (
	defaultHeadTimeout  = 10 * time.Second
	defaultBodyTimeout  = time.Minute
	defaultIdleTimeout  = 75 * time.Second
	defaultMaxHeadBytes = 64 << 10
	defaultMaxBodyBytes = 4 << 30
)

// A Server serves HTTP on any number of cores. Its fields must not change once
// it is in use. For each limit, zero is the default, and a negative timeout or
// MaxBodyBytes means none.
type Server struct {
	// Handler answers every request.
	Handler Handler
	// TLS, if set, makes every connection begin with a handshake. It offers
	// HTTP/2 and HTTP/1.1, unless it has NextProtos of its own.
	TLS *tls.Config

	// HeadTimeout limits a TLS handshake, the wait for a connection's first
	// request, and a head from its first byte to its last. The default is 10 s.
	HeadTimeout time.Duration
	// BodyTimeout is how long a client may send none of a body that is awaited,
	// or take none of a response. The default is a minute. A gRPC call is exempt.
	BodyTimeout time.Duration
	// IdleTimeout limits the wait for a further request. The default is 75 s.
	IdleTimeout time.Duration
	// MaxHeadBytes limits a request's head. The default is 64 KiB.
	MaxHeadBytes int
	// MaxBodyBytes limits a request's body. The default is 4 GiB, and none for gRPC.
	MaxBodyBytes int64
	// MaxStreams limits the requests in progress on one HTTP/2 connection. The
	// default is 250.
	MaxStreams int

	// Done, if set, is called on the core for each request that is over, even one
	// too malformed to reach the Handler. It must not block.
	Done func(Record)
	// Logger is told, at a bounded rate, of handlers that panic or that fail with
	// anything but an [*Error]. The default is [slog.Default].
	Logger *slog.Logger

	setup    serverSetup
	failures failureLog
}

func (s *Server) headTimeout() time.Duration { return cmp.Or(s.HeadTimeout, defaultHeadTimeout) }
func (s *Server) bodyTimeout() time.Duration { return cmp.Or(s.BodyTimeout, defaultBodyTimeout) }
func (s *Server) idleTimeout() time.Duration { return cmp.Or(s.IdleTimeout, defaultIdleTimeout) }
func (s *Server) maxHeadBytes() int          { return cmp.Or(max(s.MaxHeadBytes, 0), defaultMaxHeadBytes) }
func (s *Server) maxBodyBytes() int64        { return cmp.Or(s.MaxBodyBytes, defaultMaxBodyBytes) }

// Serve is [Server.ListenAndServe] with the default settings.
func Serve(t *core.Task, address string, handler Handler) error {
	return (&Server{Handler: handler}).ListenAndServe(t, address)
}

// ListenAndServe listens on a TCP address, on t's core, and calls Serve.
func (s *Server) ListenAndServe(t *core.Task, address string) error {
	ln, err := net.Listen(t, "tcp", address)
	if err != nil {
		return err
	}
	return s.Serve(t, ln)
}

// Serve serves the clients of ln, which it closes, until the runtime drains or
// ln is closed. It then lets the requests in progress finish, and returns nil
// when the last connection has ended. Aborting t cuts them off.
func (s *Server) Serve(t *core.Task, ln *net.Listener) error {
	if s.Handler == nil {
		_ = ln.Close()
		return errors.New("percore: the web.Server has no Handler")
	}
	a := &acceptor{server: s, listener: ln, core: t.Core(), draining: core.Draining()}
	_, err := future.Await(t, a)
	return err
}

// ConnInfo describes a client's connection to its requests.
type ConnInfo struct {
	// Remote and Local replace the socket's addresses, if they are set.
	Remote, Local net.Addr
	// TLS is the result of a handshake that the caller has made.
	TLS *tls.ConnectionState
	// Tag is what [Request.Tag] returns until it is set.
	Tag any
}

// A Record describes a request that is over.
type Record struct {
	// Request is valid during the call. What could not be parsed of it is empty.
	Request Request
	// Status is that of the response, or zero if none was sent.
	Status int
	// BytesIn and BytesOut count what was read of the request's body and written
	// of the response's. They include what a ReverseProxy relays after an upgrade.
	BytesIn, BytesOut int64
	// Upstream is the last one that a ReverseProxy tried, or nil.
	Upstream *Upstream
	// Duration is the time from the end of the request's head until the last of
	// the response was ready to send.
	Duration time.Duration
	// Err is why the request failed. It may match [ErrClientGone].
	Err error
}

func (x *exchange) record() Record {
	record := Record{
		Request: requestOf(&x.req), BytesIn: x.req.taken, BytesOut: x.written, Upstream: x.upstream,
		Duration: time.Duration(x.peer.clock.home.Now() - x.began), Err: cmp.Or(x.sendErr, x.err),
	}
	if x.stage >= sending {
		record.Status = x.resp.status
	}
	if x.resp.bodiless {
		record.BytesOut = 0
	}
	return record
}
