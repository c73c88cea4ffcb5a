package tlsconn

import (
	"context"
	"crypto/tls"
	"iter"
	stdnet "net"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

// ServerOffCore is like [Server], but keeps a burst of handshakes from holding up
// the core's other tasks. The arithmetic runs on the CPUs that the cores leave
// free. While those are far behind, new handshakes run on the core instead, where
// they take turns, and every other task goes between two of them.
//
// The config's callbacks may so run on other goroutines, several at once. They
// still must not block.
func ServerOffCore(conn *net.Conn, config *tls.Config) future.Awaitable[tls.ConnectionState] {
	return upgrade(&session{conn: conn, polite: true}, config, tls.Server)
}

// ClientOffCore is like [ServerOffCore], for the client's side.
func ClientOffCore(conn *net.Conn, config *tls.Config) future.Awaitable[tls.ConnectionState] {
	return upgrade(&session{conn: conn, polite: true}, config, tls.Client)
}

// turnstiles hold the handshakes that have arithmetic to do on a core.
var turnstiles core.Local[coop.Mutex]

// awaitTurn lets one handshake through for each round of the core's other tasks.
func (s *session) awaitTurn() error {
	turnstile := turnstiles.Get(s.core)
	if _, err := turnstile.Lock().Await(s.awaiter); err != nil {
		return err
	}
	defer turnstile.Unlock()
	_, err := future.Yield().Await(s.awaiter)
	return err
}

// A remote is a handshake that workers run, from one read to the next. The core
// does its I/O in between, so only one side touches it at a time.
//
// Its coroutine is made, resumed and stopped only by workers: one that belongs to
// an ordinary goroutine cannot be entered from a core's locked thread.
type remote struct {
	tls         *tls.Conn
	local, peer stdnet.Addr

	resume func() ([]byte, bool) // yields where a read is to put its bytes
	stop   func()
	yield  func([]byte) bool

	written []byte // and not yet sent
	read    int    // by the last read
	ioErr   error
	err     error // of the handshake
}

func (s *session) handshakeOnWorkers() error {
	r := &remote{tls: s.tls, local: s.conn.LocalAddr(), peer: s.conn.RemoteAddr()}
	s.remote = r
	defer func() {
		r.abandon(s.awaiter)
		s.remote = nil
	}()
	for {
		room, err := reactor.Offload(reactor.Arithmetic, "a TLS handshake's arithmetic", r.step).Await(s.awaiter)
		if err != nil {
			return err
		}
		if len(r.written) > 0 {
			_, err = s.conn.Write(r.written).Await(s.awaiter)
			r.written = r.written[:0]
		}
		switch {
		case r.err != nil: // what was written is its alert
			return r.err
		case err != nil || room == nil:
			return err
		}
		r.read, r.ioErr = s.conn.Read(room).Await(s.awaiter)
	}
}

// step runs the handshake until it must read, or returns nil at its end.
func (r *remote) step(context.Context, world.World) ([]byte, error) {
	if r.resume == nil {
		r.resume, r.stop = iter.Pull(func(yield func([]byte) bool) {
			r.yield = yield
			r.err = r.tls.Handshake()
		})
	}
	room, more := r.resume()
	if !more {
		r.stop = nil
	}
	return room, nil
}

// abandon unwinds a handshake that has not ended, even if a has been cancelled.
func (r *remote) abandon(a future.Awaiter) {
	if r.stop == nil {
		return
	}
	job := reactor.Offload(reactor.Waits, "the end of a TLS handshake", func(context.Context, world.World) (struct{}, error) {
		r.stop()
		return struct{}{}, nil
	})
	_, _ = future.AwaitFunc(a, job.Poll, func() {})
}

func (r *remote) Read(p []byte) (int, error) {
	if !r.yield(p) {
		return 0, context.Canceled
	}
	return r.read, r.ioErr
}

func (r *remote) Write(p []byte) (int, error) {
	r.written = append(r.written, p...)
	return len(p), nil
}
