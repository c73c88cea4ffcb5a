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
	if t.away != nil {
		return t.away.Read(p) //percore:ok it has been handed to goroutines
	}
	if !t.established {
		return t.readHandshake(p)
	}
	n, err := t.in.read(t.fd, &t.home.Buffers, p)
	if err == poll.ErrWait {
		err = errWait
	}
	return n, err
}

func (t *transport) Write(p []byte) (int, error) {
	if t.away != nil {
		return t.away.Write(p) //percore:ok it has been handed to goroutines
	}
	if !t.established {
		return t.writeHandshake(p)
	}
	if t.writeErr == nil && !t.ended {
		t.out.Write(&t.home.Buffers, p)
	}
	return len(p), nil
}

func (t *transport) readHandshake(p []byte) (int, error) {
	if t.remote != nil {
		return t.remote.Read(p)
	}
	n, err := t.conn.Read(p).Await(t.awaiter)
	if err != nil || !t.polite {
		return n, err
	}
	if err := (*session)(t).awaitTurn(); err != nil {
		return 0, err
	}
	return n, nil
}

func (t *transport) writeHandshake(p []byte) (int, error) {
	if t.remote != nil {
		return t.remote.Write(p)
	}
	return t.conn.Write(p).Await(t.awaiter)
}

func (t *transport) LocalAddr() stdnet.Addr {
	if t.remote != nil {
		return t.remote.local
	}
	return t.conn.LocalAddr()
}

func (t *transport) RemoteAddr() stdnet.Addr {
	if t.remote != nil {
		return t.remote.peer
	}
	return t.conn.RemoteAddr()
}

func (t *transport) Close() error {
	if t.away != nil {
		return t.away.Close()
	}
	return t.conn.Close()
}

func (t *transport) SetDeadline(when time.Time) error {
	return t.set(stdnet.Conn.SetDeadline, when)
}

func (t *transport) SetReadDeadline(when time.Time) error {
	return t.set(stdnet.Conn.SetReadDeadline, when)
}

func (t *transport) SetWriteDeadline(when time.Time) error {
	return t.set(stdnet.Conn.SetWriteDeadline, when)
}

// set does nothing on a core, where deadlines are the Conn's: crypto/tls must not
// move them around close_notify.
func (t *transport) set(deadline func(stdnet.Conn, time.Time) error, when time.Time) error {
	if t.away == nil {
		return nil
	}
	return deadline(t.away, when)
}
