package net

import (
	"errors"
	stdnet "net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/poll"
)

// Doing the call for the goroutine would be no remedy: as a rule the task is inside
// the library, blocking its core until that goroutine is done.
var errStdAway = errors.New("percore: a net.Conn from Std was used outside the function that made it: " +
	"a library that starts goroutines needs Conn.HandOff, and another task its own Std")

// Std returns c as a standard net.Conn whose calls await with a, so that bufio,
// encoding/json and the like run on the core unchanged. It also has the method
// CloseWrite() error. Once a is cancelled, reads and writes return
// [context.Canceled], with the effects that cancelling has on c's own.
//
// It reads and writes only in the function that a was given to; anywhere else
// those calls do nothing and return an error. Its other methods work from any
// goroutine. A second task makes its own. Code that reads or writes on goroutines,
// as net/http does, needs [Conn.HandOff] instead; for TLS, use tlsconn.
func (c *Conn) Std(a future.Awaiter) stdnet.Conn { return &stdConn{conn: c, awaiter: a} }

type stdConn struct {
	conn    *Conn
	awaiter future.Awaiter

	// Deadlines that were set off the core wait here, so that they keep their order
	// with the calls that are made on it.
	mu      sync.Mutex
	pending [2]*time.Time
	posted  atomic.Bool
}

func (c *stdConn) Close() error     { return c.conn.Close() }
func (c *stdConn) LocalAddr() Addr  { return c.conn.LocalAddr() }
func (c *stdConn) RemoteAddr() Addr { return c.conn.RemoteAddr() }

// enter returns nil if the caller may await the operation named what.
func (c *stdConn) enter(what string) error {
	if !c.conn.home.OnCore() || !coro.Valid(c.awaiter) {
		return c.conn.opError(what, errStdAway)
	}
	c.applyDeadlines()
	return nil
}

func (c *stdConn) Read(p []byte) (int, error) {
	if err := c.enter("read"); err != nil {
		return 0, err
	}
	return c.conn.Read(p).Await(c.awaiter)
}

func (c *stdConn) Write(p []byte) (int, error) {
	if err := c.enter("write"); err != nil {
		return 0, err
	}
	return c.conn.Write(p).Await(c.awaiter)
}

func (c *stdConn) CloseWrite() error {
	if err := c.enter("close"); err != nil {
		return err
	}
	_, err := c.conn.CloseWrite().Await(c.awaiter)
	return err
}

func (c *stdConn) SetDeadline(t time.Time) error      { return c.setDeadline(t, poll.In, poll.Out) }
func (c *stdConn) SetReadDeadline(t time.Time) error  { return c.setDeadline(t, poll.In) }
func (c *stdConn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, poll.Out) }

func (c *stdConn) setDeadline(t time.Time, dirs ...poll.Dir) error {
	if c.conn.home.OnCore() {
		c.applyDeadlines()
		return c.conn.setDeadline(t, dirs...)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, dir := range dirs {
		c.pending[dir] = new(t)
	}
	c.posted.Store(true)
	if c.conn.closing.Load() || !c.conn.home.Post(c.applyDeadlines) {
		return c.conn.opError("set", ErrClosed)
	}
	return nil
}

func (c *stdConn) applyDeadlines() {
	if !c.posted.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for dir, t := range c.pending {
		if t != nil {
			_ = c.conn.setDeadline(*t, poll.Dir(dir)) // the next operation reports a Close
		}
	}
	c.pending = [2]*time.Time{}
	c.posted.Store(false)
}
