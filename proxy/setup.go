package proxy

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
	"github.com/percore/percore/proxy/internal/proxyheader"
)

var errPanicked = errors.New("the router or balancer panicked")

// admit counts a new client, and either refuses it or starts setting it up.
func (l *listener) admit(t *core.Task, conn *net.Conn) {
	c := &connection{
		Client:   Client{Conn: conn, Source: addrPort(conn.RemoteAddr()), Destination: addrPort(conn.LocalAddr())},
		listener: l,
		tally:    &l.tallies[t.Core().Index()],
		began:    uptime(),
	}
	c.tally.accepted.Add(1)
	open, limit := l.proxy.open.Add(1), int64(l.proxy.plan.Load().config.MaxConnections)
	switch {
	case l.AcceptProxy && !l.trusts(c.Source.Addr()):
		c.refuse(untrusted, nil)
	case limit > 0 && open > limit:
		c.refuse(overLimit, nil)
	default:
		t.Go(c.setUp)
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
func (c *connection) setUp(t *core.Task) error {
	var server *net.Conn
	reason, err := noRoute, errPanicked
	defer func() {
		if server == nil {
			c.refuse(reason, err)
		}
	}()
	if server, reason, err = c.establish(t); server != nil {
		c.startRelay(t, server)
	}
	return nil
}

// establish returns a connection to an upstream, or else why there is none.
func (c *connection) establish(t *core.Task) (*net.Conn, closeReason, error) {
	l := c.listener
	if err := c.handshake(t); err != nil {
		return nil, handshakeFailed, err
	}
	pool, reason, err := l.route(t, &c.Client)
	if pool == nil {
		return nil, reason, err
	}
	c.pool = pool
	server, err := c.connect(t)
	if err == nil {
		return server, finished, nil
	}
	if reason = noUpstream; !upstreamsFault(err) {
		reason = noResources
	}
	if !stopping(err) && l.proxy.connectWarning.allow() {
		l.proxy.log.Warn("cannot connect a client to any upstream", "listener", l.Name, "route", pool.route, "error", err)
	}
	return nil, reason, err
}

// handshake reads the PROXY header and terminates TLS, as far as the listener
// wants either. Its deadline also covers routing, and the relay ignores it.
func (c *connection) handshake(t *core.Task) error {
	l := c.listener
	if !l.AcceptProxy && l.tls == nil && l.Router == nil && len(l.Routes) == 0 {
		return nil
	}
	if err := c.Conn.SetDeadline(t.Core().Now().Add(l.HandshakeTimeout)); err != nil {
		return err
	}
	if l.AcceptProxy {
		if err := c.readHeader(t); err != nil {
			return fmt.Errorf("PROXY header: %w", err)
		}
	}
	if l.tls != nil {
		state, err := tlsconn.Server(c.Conn, l.tls).Await(t)
		if err != nil {
			return err
		}
		c.serverName, c.helloSeen = canonicalName(state.ServerName), true
	}
	return nil
}

func (c *connection) readHeader(t *core.Task) error {
	for {
		header, need, err := proxyheader.Parse(c.Conn.Buffered())
		if err != nil {
			return err
		}
		if need == 0 {
			if c.Conn.Discard(header.Len); header.Source.IsValid() {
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

// connect tries each upstream of c's pool at most once.
func (c *connection) connect(t *core.Task) (server *net.Conn, err error) {
	pool, check := c.pool, c.pool.HealthCheck
	var tried []bool
	for {
		i := pool.choose(&c.Client, tried)
		if i < 0 {
			return nil, err
		}
		u := pool.members[i].upstream
		if u.down.Load() {
			u.rest() // one client at a time finds out
		}
		c.upstream = u
		u.open.Add(1)
		u.attempts.Add(1)
		if server, err = c.dial(t, u); err == nil {
			u.observe(check, nil)
			return server, nil
		}
		u.open.Add(-1)
		if !upstreamsFault(err) {
			return nil, err
		}
		u.failures.Add(1)
		u.observe(check, err)
		if tried == nil {
			tried = make([]bool, len(pool.members))
		}
		tried[i] = true
	}
}

func (c *connection) dial(t *core.Task, u *upstream) (server *net.Conn, err error) {
	dialer := net.Dialer{Resolver: c.listener.proxy.options.Resolver}
	err = u.reach(c.pool.ConnectTimeout, func(address string, timeout time.Duration) (err error) {
		server, err = core.Timeout(timeout, dialer.Dial(u.network, address)).Await(t)
		return err
	})
	if err != nil {
		return nil, err
	}
	// A new socket has room for a header, so this needs no time limit.
	if header := c.pool.SendProxy.header(c.Source, c.Destination); header != nil {
		if _, err := server.Write(header).Await(t); err != nil {
			_ = server.Reset()
			return nil, err
		}
	}
	return server, nil
}
