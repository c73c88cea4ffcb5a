package bridge

import (
	"io"
	stdnet "net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

// A Conn is a standard net.Conn that is closed when its runtime stops. Any number
// of goroutines may use it at once, and the bytes of one Write stay together.
type Conn struct {
	socket  socket
	keeper  *keeper
	writing sync.Mutex // keeps CloseWrite behind a Write
	state   atomic.Uint32
}

// The states of a Conn.
const (
	open    = iota
	stopped // closed by its runtime, and not yet by its user
	closed
)

// A socket is a stream in Go's poller.
type socket interface {
	stdnet.Conn
	CloseWrite() error
}

func newConn(rt *core.Runtime, s stdnet.Conn) *Conn {
	c := &Conn{socket: s.(socket)}
	c.keeper = join(rt, c)
	return c
}

func (c *Conn) drain() {}

func (c *Conn) stop() {
	if c.state.CompareAndSwap(open, stopped) {
		_ = c.socket.Close() // nobody is left to tell
	}
}

// explain returns err, or the runtime's stop if that is its cause.
func (c *Conn) explain(what string, err error) error {
	if err == nil || !c.keeper.stopped.Load() || c.state.Load() == closed {
		return err
	}
	return &net.OpError{Op: what, Net: c.LocalAddr().Network(), Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: stoppedError{}}
}

// Read implements the standard net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	c.keeper.beginCall()
	defer c.keeper.endCall()
	n, err := c.socket.Read(p)
	return n, c.explain("read", err)
}

// Write implements the standard net.Conn.
func (c *Conn) Write(p []byte) (int, error) {
	c.keeper.beginCall()
	defer c.keeper.endCall()
	c.writing.Lock()
	defer c.writing.Unlock()
	n, err := c.socket.Write(p)
	return n, c.explain("write", err)
}

// ReadFrom implements [io.ReaderFrom], with which net/http sends a file without copying it.
func (c *Conn) ReadFrom(r io.Reader) (int64, error) {
	c.keeper.beginCall()
	defer c.keeper.endCall()
	n, err := io.Copy(c.socket, r)
	return n, c.explain("readfrom", err)
}

// CloseWrite ends the stream to the peer, once a Write in progress has returned.
func (c *Conn) CloseWrite() error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.explain("close", c.socket.CloseWrite())
}

// Close implements the standard net.Conn.
func (c *Conn) Close() error {
	if c.state.Swap(closed) == stopped {
		return nil
	}
	c.keeper.leave(c)
	return c.socket.Close()
}

// LocalAddr implements the standard net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.socket.LocalAddr() }

// RemoteAddr implements the standard net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// SetDeadline implements the standard net.Conn.
func (c *Conn) SetDeadline(t time.Time) error { return c.explain("set", c.socket.SetDeadline(t)) }

// SetReadDeadline implements the standard net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	return c.explain("set", c.socket.SetReadDeadline(t))
}

// SetWriteDeadline implements the standard net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.explain("set", c.socket.SetWriteDeadline(t))
}
