package net

import (
	stdnet "net"

	"github.com/percore/percore/future"
)

// Std returns c as a standard net.Conn whose calls await with a, so that bufio,
// encoding/json and the like run on the core unchanged. It also has the method
// CloseWrite() error. Once a is cancelled, reads and writes return
// [context.Canceled], with the effects that cancelling has on c's own.
//
// Like a, it is valid only in the function that a was given to. A second task
// makes its own. Code that reads or writes on goroutines of its own, as the server
// and client of net/http do, needs package bridge instead; for TLS, use tlsconn.
func (c *Conn) Std(a future.Awaiter) stdnet.Conn { return &stdConn{c, a} }

type stdConn struct {
	*Conn
	awaiter future.Awaiter
}

func (c *stdConn) Read(p []byte) (int, error)  { return c.Conn.Read(p).Await(c.awaiter) }
func (c *stdConn) Write(p []byte) (int, error) { return c.Conn.Write(p).Await(c.awaiter) }

func (c *stdConn) CloseWrite() error {
	_, err := c.Conn.CloseWrite().Await(c.awaiter)
	return err
}
