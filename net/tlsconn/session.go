package tlsconn

import (
	"crypto/tls"
	"errors"
	stdnet "net"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/net"
)

// maxQueued bounds the unsent ciphertext. A write leaves little more than
// maxChunk, so only the answers to a peer's key updates can reach it.
const maxQueued = 2 * maxChunk

var errFlood = errors.New("tls: the peer keeps asking for key updates and does not read the answers")

// A session is the layer.Layer of a TLS connection. Until it is established it
// passes ciphertext through, for the handshake and nobody else.
type session struct {
	conn *net.Conn
	core *core.Core
	home *reactor.Reactor
	fd   *poll.FD
	tls  *tls.Conn
	away stdnet.Conn // the socket, once it has been handed off to goroutines

	waiters [2]future.Waker // the Conn's
	awaiter future.Awaiter  // of the handshake, while it lasts
	remote  *remote         // the handshake, while workers run it

	in                input
	out               output
	readErr, writeErr error // permanent
	// sealed counts the bytes of the pending write that have been encrypted.
	sealed int

	polite      bool // the handshake is not to hold the core up
	inHandshake bool // the handshake is being polled
	established bool
	morePlain   bool // crypto/tls may hold plaintext
	writerWaits bool // a Write or CloseWrite has returned ErrWait and will be repeated
	ended       bool // close_notify has been queued, and nothing may follow it
	closed      bool
}

func (s *session) attach(c *core.Core, home *reactor.Reactor, fd *poll.FD, unread []byte) {
	s.core, s.home, s.fd, s.in.held = c, home, fd, unread
	fd.Waiter = [2]future.Waker{poll.In: (*readable)(s), poll.Out: (*writable)(s)}
}

func (s *session) Waiters() *[2]future.Waker { return &s.waiters }

func (s *session) MidRecord() bool { return s.in.seen > 0 }

func (s *session) wake(dir poll.Dir) {
	if w := s.waiters[dir]; w != nil {
		w.Wake()
	}
}

// readable is the FD's waker for input.
type readable session

func (r *readable) Wake() { (*session)(r).wake(poll.In) }

func (s *session) Read(p []byte) (int, error) {
	switch {
	case s.established:
	case s.inHandshake:
		return s.in.read(s.fd, &s.home.Buffers, p)
	default:
		return 0, errHandshaking
	}
	queued := s.out.Len()
	n := s.decrypt(p)
	if s.out.Len() > queued { // an alert, or the answer to a key update
		_ = s.flush() // a writer is told of a failure
	}
	switch {
	case n > 0:
		return n, nil
	case s.readErr != nil:
		return 0, s.readErr
	}
	return 0, poll.ErrWait
}

// decrypt fills p as far as it can without waiting.
func (s *session) decrypt(p []byte) (n int) {
	for n < len(p) && s.readErr == nil {
		// Asking crypto/tls in vain would cost an allocation.
		if !s.morePlain && s.in.fill(s.fd) == poll.ErrWait {
			break
		}
		m, err := s.tls.Read(p[n:])
		n += m
		s.morePlain = n == len(p)
		switch {
		case s.out.Len() > maxQueued:
			s.readErr = errFlood
		case err == error(errWait):
			return n
		default:
			s.readErr = err
		}
	}
	return n
}
