package net

import (
	"sync/atomic"

	"github.com/percore/percore/internal/poll/bufpool"
	"github.com/percore/percore/net/internal/layer"
)

// A Conn is a stream connection, TCP or Unix. While it waits for data it holds
// no buffer.
//
// A Conn is its own buffered reader: what Peek, ReadFull and ReadUntil have read
// ahead stays in it, and comes first for any other read, for [Relay], or for a
// TLS handshake.
type Conn struct {
	socket
	layer layer.Layer // nil on a plain connection
	ahead lookahead
	load  *atomic.Int32 // of the listener that counts it, if any
	lease *lease        // nil unless it belongs to a Pool
	out   *output       // nil until it is needed

	onClose func()
}

// LocalAddr returns the address of this end. The caller must not modify it.
func (c *Conn) LocalAddr() Addr { return c.local }

// RemoteAddr returns the address of the peer. The caller must not modify it.
func (c *Conn) RemoteAddr() Addr { return c.remote }

// Close closes the connection, and may be called from any goroutine. Pending
// operations end with [ErrClosed]. What finished writes have sent is still
// delivered, unless received bytes are left unread: then, as always with TCP,
// the peer is reset.
func (c *Conn) Close() error { return c.close(true) }

// Reset is like Close, but drops what has not been delivered, and makes a TCP
// peer see "connection reset" rather than the end of the stream.
func (c *Conn) Reset() error { return c.close(false) }

// OnClose has f, which must not block, called when c is closed or handed off, in
// place of any earlier f. It stays with a connection that changes cores, and is how a
// program counts those that it has given to a [Pool]. It must be called on the core.
func (c *Conn) OnClose(f func()) {
	c.home.CheckCaller("a socket")
	c.onClose = f
}

func (c *Conn) close(clean bool) error {
	if err := c.beginClose(); err != nil {
		return err
	}
	if c.home.OnCore() {
		c.closeNow(clean)
	} else {
		c.home.Post(func() { c.closeNow(clean) }) // a core that has stopped has closed it
	}
	return nil
}

func (c *Conn) closeNow(clean bool) {
	if c.closed {
		return
	}
	if c.lease != nil {
		c.lease.end()
	}
	c.markClosed()
	clean = c.closeWriter() && clean && len(c.ahead.bytes()) == 0
	if !clean {
		c.fd.DropInput()
	}
	c.ahead.drop(&c.home.Buffers)
	if c.load != nil {
		c.load.Add(-1)
	}
	if c.onClose != nil {
		defer c.onClose()
	}
	if c.layer != nil {
		c.layer.Close(clean)
	} else {
		c.fd.Close()
	}
}

// bare reports whether the next bytes to be read are the descriptor's own.
func (c *Conn) bare() bool { return c.layer == nil && c.ahead.unused() }

// receiveFresh is receive for the bytes that follow those read ahead.
func (c *Conn) receiveFresh() (*bufpool.Buffer, error) {
	if c.layer == nil {
		return c.fd.Receive()
	}
	b := c.home.Buffers.Get()
	n, err := c.layer.Read(b.Mem[:])
	if err != nil {
		c.home.Buffers.Put(b)
		return nil, err
	}
	b.End = n
	return b, nil
}
