package proxy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
	"github.com/percore/percore/proxy/internal/proxyheader"
)

var errPanicked = errors.New("the router or balancer panicked")

// admit counts a new client, for which room has been taken, and either refuses
// it or starts setting it up.
func (l *listener) admit(t *core.Task, conn *net.Conn) {
	c := &connection{
		Client: Client{Conn: conn, Source: addrPort(conn.RemoteAddr()), Destination: addrPort(conn.LocalAddr())},
		front:  l.front,
		tally:  &l.tallies[t.Core().Index()],
		began:  l.proxy.uptime(),
	}
	c.tally.accepted.Add(1)
	if l.AcceptProxy && !l.trusts(c.Source.Addr()) {
		c.refuse(untrusted, nil)
		return
	}
	switch refused := c.enter(t, l); {
	case refused != nil:
		c.refuse(refused.reason, refused)
	case l.HTTP:
		c.visit(t, l)
	default:
		t.Go(func(t *core.Task) error {
			c.setUp(t, l)
			return nil
		})
	}
}

func addrPort(addr net.Addr) netip.AddrPort {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), uint16(tcp.Port))
	}
	return netip.AddrPort{}
}

// setUp finds c an upstream and leaves the rest to another task, so that an
// established connection has no coroutine.
func (c *connection) setUp(t *core.Task, l *listener) {
	var upstream *net.Conn
	reason, err := noRoute, errPanicked
	defer func() {
		if upstream == nil {
			c.refuse(reason, err)
		}
	}()
	upstream, reason, err = c.establish(t, l)
	if upstream != nil {
		c.relay = net.Relay(c.Conn, upstream).WithIdleTimeout(l.IdleTimeout)
		core.Spawn(t, c)
	}
}

// establish returns a connection to an upstream, or else why there is none.
func (c *connection) establish(t *core.Task, l *listener) (*net.Conn, closeReason, error) {
	if _, err := c.handshake(t, l); err != nil {
		return nil, handshakeFailed, err
	}
	pool, reason, err := l.route(t, &c.Client)
	if pool == nil {
		return nil, reason, err
	}
	if _, refused := l.routeGuards[pool.route].check(t, l.proxy, c.Source.Addr()); refused != nil {
		return nil, refused.reason, refused
	}
	upstream, err := c.connect(t, l, pool)
	if shortage(err) {
		return nil, noResources, err
	}
	return upstream, noUpstream, err
}

// hasSpoken reports whether the relay will have something to send at once.
func (c *connection) hasSpoken(l *listener) bool {
	// What waits in the socket of a TLS client may be half a record.
	return len(c.Conn.Buffered()) > 0 || l.tls == nil && c.readable()
}

// readable reports whether bytes of the client, or their end, wait in its socket. It
// leaves them there, so that a slow dial holds no buffer.
func (c *connection) readable() (is bool) {
	raw, _ := c.Conn.SyscallConn() // which cannot fail
	_ = raw.Control(func(sys uintptr) {
		is = c.front.proxy.world.Events(int(sys), unix.POLLIN)&unix.POLLIN != 0
	})
	return is
}

// handshake reads the PROXY header and terminates TLS, as far as the listener
// wants either. Its deadline also covers routing, and the relay ignores it.
func (c *connection) handshake(t *core.Task, l *listener) (*tls.ConnectionState, error) {
	if !l.AcceptProxy && l.tls == nil && l.Router == nil && len(l.Routes) == 0 {
		return nil, nil
	}
	if err := c.Conn.SetDeadline(t.Core().Now().Add(l.HandshakeTimeout)); err != nil {
		return nil, err
	}
	if l.AcceptProxy {
		if err := c.readHeader(t); err != nil {
			return nil, fmt.Errorf("PROXY header: %w", err)
		}
		if refused := c.identified(t, l); refused != nil {
			return nil, refused
		}
	}
	if l.tls == nil {
		return nil, nil
	}
	state, err := tlsconn.ServerOffCore(c.Conn, l.tls).Await(t)
	if err != nil {
		return nil, err
	}
	c.serverName, c.helloSeen = canonicalName(state.ServerName), true
	return &state, nil
}

func (c *connection) readHeader(t *core.Task) error {
	for {
		header, need, err := proxyheader.Parse(c.Conn.Buffered())
		if err != nil {
			return err
		}
		if need == 0 {
			c.Conn.Discard(header.Len)
			if header.Source.IsValid() {
				c.Source, c.Destination = header.Source, header.Destination
			}
			return nil
		}
		if _, err := c.Conn.Peek(need).Await(t); err != nil {
			return err
		}
	}
}

// header returns the header of version v, or nil for none.
func (v HeaderVersion) header(source, destination netip.AddrPort) []byte {
	switch v {
	case HeaderV1:
		return proxyheader.AppendV1(nil, source, destination)
	case HeaderV2:
		return proxyheader.AppendV2(nil, source, destination)
	}
	return nil
}
