// Package tlsconn upgrades a [net.Conn] to TLS in place, using crypto/tls.
//
// After the handshake the same Conn carries plaintext, and its methods, its
// deadlines and [net.Relay] work as before. One task may read while another
// writes. A few things are particular to TLS:
//
//   - A write succeeds when its ciphertext has reached the kernel. One that is
//     cancelled or times out counts the bytes that it had encrypted, possibly
//     all. They are sent in the background, and the stream stays usable.
//   - Close sends those bytes and then close_notify, in a task of its own. If the
//     peer takes nothing for 30 seconds, or the runtime aborts its tasks first,
//     the peer is reset. Reset never sends close_notify.
//   - As in crypto/tls, a stream that ends without close_notify gives io.EOF
//     between two records, and io.ErrUnexpectedEOF within one.
//
// The handshake's arithmetic and the callbacks of the tls.Config run on the core,
// unless [ServerOffCore] or [ClientOffCore] moves them, and the callbacks must not
// block. Renegotiation is not supported.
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
	"github.com/percore/percore/net/internal/layer"
)

var (
	errNoConfig      = errors.New("tlsconn: the tls.Config is nil")
	errRenegotiation = errors.New("tlsconn: renegotiation is not supported: leave tls.Config.Renegotiation unset")
	errHandshaking   = errors.New("the TLS handshake has not finished")
)

// Server returns a future that performs the server's side of a handshake on conn
// and yields what was agreed. Bytes that were peeked at count as its beginning.
// It obeys conn's deadlines, and other reads and writes fail while it lasts.
//
// If it fails or is cancelled, even before its first poll, it closes conn.
func Server(conn *net.Conn, config *tls.Config) future.Awaitable[tls.ConnectionState] {
	return upgrade(&session{conn: conn}, config, tls.Server)
}

// Client is like [Server], for the client's side. The config must have a
// ServerName, or else InsecureSkipVerify.
func Client(conn *net.Conn, config *tls.Config) future.Awaitable[tls.ConnectionState] {
	return upgrade(&session{conn: conn}, config, tls.Client)
}

// A role is tls.Server or tls.Client.
type role func(stdnet.Conn, *tls.Config) *tls.Conn

func upgrade(s *session, config *tls.Config, as role) future.Awaitable[tls.ConnectionState] {
	handshake := future.Async(func(a future.Awaiter) (tls.ConnectionState, error) { return s.handshake(a, config, as) })
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[tls.ConnectionState] {
		if cancelled {
			handshake.Cancel()
		}
		s.inHandshake = true
		p := handshake.Poll(cx)
		s.inHandshake = false
		if p.Err != nil {
			_ = s.conn.Close() // it may be closed already
		}
		return p
	})
}

// handshake runs on a coroutine, because crypto/tls cannot resume a handshake
// that has met an error. Suspending inside crypto/tls's locks is safe here alone,
// where nobody else can enter it.
func (s *session) handshake(a future.Awaiter, config *tls.Config, as role) (tls.ConnectionState, error) {
	switch {
	case config == nil:
		return tls.ConnectionState{}, errNoConfig
	case config.Renegotiation != tls.RenegotiateNever:
		return tls.ConnectionState{}, errRenegotiation
	}
	raw, err := s.conn.SyscallConn()
	if err == nil {
		err = raw.(layer.Socket).Push(func(fd *poll.FD, home *reactor.Reactor, unread []byte) layer.Layer {
			s.attach(core.Of(future.ContextOf(a)), home, fd, unread)
			return s
		})
	}
	if err != nil {
		return tls.ConnectionState{}, err
	}
	s.tls, s.awaiter = as((*transport)(s), config), a
	if s.polite && !s.home.ArithmeticIsBehind() {
		err = s.handshakeOnWorkers()
	} else {
		err = s.tls.Handshake()
	}
	s.awaiter = nil
	if err != nil {
		return tls.ConnectionState{}, err
	}
	s.established = true
	return s.tls.ConnectionState(), nil
}
