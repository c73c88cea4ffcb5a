package proxy

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"syscall"
	"time"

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
	handedOver
	denied
	overSourceLimit
	overRate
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
	handedOver:        "handed_over",
	denied:            "denied",
	overSourceLimit:   "max_connections_per_source",
	overRate:          "rate_limit",
}

// A connection is one client from accept to close, and belongs to its core. Once
// it is set up, it is the future that relays it. Every idle client costs one, so
// it is kept small, and it holds nothing that leads to the rest of its plan.
type connection struct {
	Client
	front   *front
	tally   *tally
	server  *server // the last one tried
	hop     *hop    // nil unless the upstream may be this proxy
	relay   *net.RelayFuture
	relayed net.Relayed   // as far as tally knows
	began   time.Duration // by uptime
}

func (c *connection) core() int { return int(c.home) }

// Cancel implements [future.Future]. It resets both sides.
func (c *connection) Cancel() { c.relay.Cancel() }

// Poll implements [future.Future].
func (c *connection) Poll(cx *future.Context) future.Poll[struct{}] {
	p := c.relay.Poll(cx)
	now := c.relay.Relayed()
	c.tally.bytes.AToB += now.AToB - c.relayed.AToB
	c.tally.bytes.BToA += now.BToA - c.relayed.BToA
	c.relayed = now
	if !p.Ready {
		if e := c.front.proxy.lineage.exodus.Load(); e != nil && e.boardsRelay(cx, c) {
			return future.Done(struct{}{}, nil)
		}
		return future.Pending[struct{}]()
	}
	c.server.release(c.core())
	reason := c.blame(p.Err)
	switch {
	case now.BToA > 0:
		c.server.served()
	case reason == upstreamFailed:
		c.server.failed(p.Err)
	}
	c.end(reason, p.Err)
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
	reason = reasonFor(err, reason)
	switch {
	case stopping(err):
		reason = shutDown
	case reason == handshakeFailed && errors.Is(err, os.ErrDeadlineExceeded):
		reason = handshakeTimedOut
	}
	c.warn(reason, err)
	switch reason {
	case shutDown, overLimit, noUpstream, noResources, denied, overSourceLimit, overRate:
		_ = c.Conn.Reset() // a failed TLS handshake has closed it
	default:
		c.Conn.Close()
	}
	c.end(reason, err)
}

// refusalWarnings are for the operator who keeps no access log.
var refusalWarnings = [len(reasonNames)]string{
	overLimit:         "refusing clients beyond max_connections",
	untrusted:         "refusing a peer that is not in trusted_sources",
	handshakeFailed:   "a client's handshake failed",
	handshakeTimedOut: "a client's handshake timed out",
	noRoute:           "no route for a client",
	noUpstream:        "cannot connect a client to any upstream",
	noResources:       "cannot connect a client for lack of resources",
	denied:            "refusing a client that allow or deny keeps out",
	overSourceLimit:   "refusing a client beyond max_connections_per_source",
	overRate:          "refusing a client beyond rate_limit",
}

func (c *connection) warn(reason closeReason, err error) {
	p := c.front.proxy
	// A balancer in front checks the port by connecting and leaving.
	left := reason == handshakeFailed && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET))
	if refusalWarnings[reason] == "" || left || !p.refusalWarning[reason].allow(p.clock) {
		return
	}
	facts := []any{"listener", c.front.name, "client", c.clientName()}
	if c.serverName != "" {
		facts = append(facts, "server_name", c.serverName)
	}
	if c.server != nil {
		facts = append(facts, "route", c.server.upstream.route)
	}
	if err != nil {
		facts = append(facts, "error", err)
	}
	p.log.Warn(refusalWarnings[reason], facts...)
}

// peer returns the address of the socket's other end, whatever a PROXY header has said.
func (c *connection) peer() netip.AddrPort {
	if c.Conn == nil {
		return c.Source
	}
	return addrPort(c.Conn.RemoteAddr())
}

func (c *connection) clientName() string {
	if c.Source.IsValid() {
		return c.Source.String()
	}
	return describe(c.Source, c.Conn.RemoteAddr())
}

// end accounts for c, whose sockets are closed.
func (c *connection) end(reason closeReason, err error) {
	c.leave(reason)
	c.front.proxy.access.add(c, reason, err)
}

// leave is end without a record.
func (c *connection) leave(reason closeReason) {
	c.forgetHop()
	c.tally.closed[reason].Add(1)
	c.exit()
	c.front.giveRoom()
}
