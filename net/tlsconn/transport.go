package tlsconn

import (
	stdnet "net"
	"time"

	"github.com/percore/percore/internal/poll"
)

// A transport is a session as crypto/tls sees it: the connection underneath.
//
// During the handshake it awaits the Conn, and so obeys deadlines and Close.
// Afterwards it never suspends, for crypto/tls holds mutexes across its calls,
// and its reader takes the writer's to answer a key update.
type transport session

// waitError is the one kind of read error that crypto/tls recovers from.
type waitError struct{}

func (waitError) Error() string   { return poll.ErrWait.Error() }
func (waitError) Timeout() bool   { return false }
func (waitError) Temporary() bool { return true }

var errWait stdnet.Error = waitError{}

func (t *transport) Read(p []byte) (int, error) {
	if !t.established {
		return t.conn.Read(p).Await(t.awaiter)
	}
	n, err := t.in.read(t.fd, &t.home.Pool, p)
	if err == poll.ErrWait {
		err = errWait
	}
	return n, err
}

func (t *transport) Write(p []byte) (int, error) {
	if !t.established {
		return t.conn.Write(p).Await(t.awaiter)
	}
	if t.writeErr == nil && !t.ended {
		t.out.Write(&t.home.Pool, p)
	}
	return len(p), nil
}

func (t *transport) LocalAddr() stdnet.Addr  { return t.conn.LocalAddr() }
func (t *transport) RemoteAddr() stdnet.Addr { return t.conn.RemoteAddr() }
func (t *transport) Close() error            { return t.conn.Close() }

// Deadlines are the Conn's: crypto/tls must not move them around close_notify.

func (*transport) SetDeadline(time.Time) error      { return nil }
func (*transport) SetReadDeadline(time.Time) error  { return nil }
func (*transport) SetWriteDeadline(time.Time) error { return nil }
