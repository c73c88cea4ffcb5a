package tlsconn

import (
	"crypto/tls"
	stdnet "net"
	"slices"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/net/internal/layer"
)

func (s *session) Quiesce(stop bool) error {
	if !s.established {
		return errHandshaking
	}
	if s.readErr == errFlood { // which crypto/tls does not know of
		return errFlood
	}
	err := s.flush()
	if err == nil && (stop || !s.fd.Quiesce()) {
		err = poll.ErrWait
	}
	return s.settle(err, stop)
}

func (s *session) Leave(socket stdnet.Conn, unread []byte) (stream stdnet.Conn, taken []byte) {
	taken = slices.Clone(s.in.held)
	s.in.release(&s.home.Buffers)
	s.away, s.closed, s.fd.Waiter = socket, true, [2]future.Waker{}
	if len(unread) == 0 {
		return s.tls, taken
	}
	conn := &readAhead{Conn: s.tls}
	conn.unread.Set(unread)
	return conn, taken
}

// A readAhead is a tls.Conn of which some plaintext had been read ahead.
type readAhead struct {
	*tls.Conn
	unread layer.Unread
}

func (c *readAhead) Read(p []byte) (int, error) {
	if n := c.unread.Take(p); n > 0 {
		return n, nil
	}
	return c.Conn.Read(p)
}

func (c *readAhead) Close() error {
	c.unread.Set(nil)
	return c.Conn.Close()
}
