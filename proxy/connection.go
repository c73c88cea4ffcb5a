package proxy

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// A closeReason says why a connection ended.
type closeReason uint8

const (
	finished closeReason = iota
	idle
	clientFailed
	upstreamFailed
	shutDown
	overLimit
	untrusted
	handshakeFailed
	handshakeTimedOut
	noRoute
	noUpstream
	noResources
)

var reasonNames = [...]string{
	finished:          "finished",
	idle:              "idle_timeout",
	clientFailed:      "client_error",
	upstreamFailed:    "upstream_error",
	shutDown:          "shutdown",
	overLimit:         "max_connections",
	untrusted:         "untrusted",
	handshakeFailed:   "handshake_error",
	handshakeTimedOut: "handshake_timeout",
	noRoute:           "no_route",
	noUpstream:        "no_upstream",
	noResources:       "no_resources",
}

// A connection is one client from accept to close, and belongs to its core. Once
// it is set up, it is the future that relays it. Every idle client costs one, so
// it is kept small.
type connection struct {
	Client
	listener *listener
	tally    *tally
	pool     *pool     // nil until it is routed
	upstream *upstream // the last one tried
	relay    *net.RelayFuture
	relayed  net.Relayed   // as far as tally knows
	began    time.Duration // by uptime
}

func (c *connection) startRelay(t *core.Task, server *net.Conn) {
	c.relay = net.Relay(c.Conn, server).WithIdleTimeout(c.listener.IdleTimeout)
	core.Spawn(t, c)
}

// Cancel implements [future.Future]. It resets both sides.
func (c *connection) Cancel() { c.relay.Cancel() }

// Poll implements [future.Future].
func (c *connection) Poll(cx *future.Context) future.Poll[struct{}] {
	p := c.relay.Poll(cx)
	now := c.relay.Relayed()
	c.tally.bytes.AToB += now.AToB - c.relayed.AToB
	c.tally.bytes.BToA += now.BToA - c.relayed.BToA
	if c.relayed = now; !p.Ready {
		return future.Pending[struct{}]()
	}
	c.upstream.open.Add(-1)
	c.end(c.blame(p.Err), p.Err)
	return future.Done(struct{}{}, nil)
}

// blame interprets the outcome of the relay.
func (c *connection) blame(err error) closeReason {
	switch {
	case err == nil:
		return finished
	case stopping(err):
		return shutDown
	case errors.Is(err, os.ErrDeadlineExceeded):
		return idle
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Addr == c.Conn.RemoteAddr() {
		return clientFailed
	}
	return upstreamFailed
}

func stopping(err error) bool { return errors.Is(err, context.Canceled) }

// refuse ends a connection that was never relayed. A client that deserved an
// upstream is reset, lest it take the end of the stream for an empty answer.
func (c *connection) refuse(reason closeReason, err error) {
	switch {
	case stopping(err):
		reason = shutDown
	case reason == handshakeFailed && errors.Is(err, os.ErrDeadlineExceeded):
		reason = handshakeTimedOut
	}
	c.end(reason, err)
	switch reason {
	case shutDown, overLimit, noUpstream, noResources:
		_ = c.Conn.Reset() // a failed TLS handshake has closed it
	default:
		c.Conn.Close()
	}
}

func (c *connection) end(reason closeReason, err error) {
	c.tally.closed[reason].Add(1)
	c.listener.proxy.open.Add(-1)
	c.listener.proxy.access.add(c, reason, err)
}
