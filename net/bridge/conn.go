package bridge

import (
	"context"
	"sync"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// A Conn is a standard net.Conn that lives on a core. Any number of goroutines
// may use it at once, and the bytes of one Write stay together.
type Conn struct {
	conn *net.Conn
	core *core.Core
	// Callers queue here, since conn allows one read and one write at a time. The
	// deadline or Close that would end their wait ends the holder's too.
	reading, writing sync.Mutex
}

func do[T any](c *Conn, what string, f future.Future[T]) (T, error) {
	op := net.OpError{Op: what, Net: c.LocalAddr().Network(), Source: c.LocalAddr(), Addr: c.RemoteAddr()}
	return run(context.Background(), c.core, op, f)
}

// Read implements the standard net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	return do(c, "read", c.conn.Read(p))
}

// Write implements the standard net.Conn.
func (c *Conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return do(c, "write", c.conn.Write(p))
}

// CloseWrite ends the stream to the peer, once a Write in progress has returned.
func (c *Conn) CloseWrite() error {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := do(c, "close", c.conn.CloseWrite())
	return err
}

// Close implements the standard net.Conn, as [net.Conn.Close] does.
func (c *Conn) Close() error { return c.conn.Close() }

// LocalAddr implements the standard net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.conn.LocalAddr() }

// RemoteAddr implements the standard net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.conn.RemoteAddr() }

// SetDeadline implements the standard net.Conn.
func (c *Conn) SetDeadline(t time.Time) error { return c.set(c.conn.SetDeadline, t) }

// SetReadDeadline implements the standard net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.set(c.conn.SetReadDeadline, t) }

// SetWriteDeadline implements the standard net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.set(c.conn.SetWriteDeadline, t) }

func (c *Conn) set(deadline func(time.Time) error, t time.Time) error {
	_, err := do(c, "set", call(func() error { return deadline(t) }))
	return err
}
