package proxy

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/proxy/internal/sni"
)

// A Router says where a client goes, after its PROXY header has been read and
// TLS has been terminated. An error closes the client and goes to the access log.
//
// It runs on the client's core, so on several at once. It may await with t, but
// must not block. Reads from the client end at the listener's HandshakeTimeout.
// A panic is logged, and closes only that client.
type Router func(t *core.Task, client *Client) (Target, error)

// A Target is a [Router]'s answer, with at most one field set. The zero Target
// leaves the choice to the listener's Routes and Upstreams.
type Target struct {
	// Route is the Name of one of the listener's Routes.
	Route string

	// Address is a "host:port" or "unix:/path" to connect to, with the listener's
	// ConnectTimeout, SendProxy and UpstreamTLS. It gets one attempt and no health
	// checks. The time for looking up a name does not count against the timeout.
	Address string
}

// A Client is a connection that is being set up. It is valid only during the
// call that it is given to.
type Client struct {
	// Conn is for a [Router] to peek at. What is left unread goes to the upstream.
	// It is nil for a UDP session.
	Conn *net.Conn

	// Source is the client's address and Destination the one it connected to, as
	// a PROXY header gave them if there was one. On a Unix socket they are zero.
	Source, Destination netip.AddrPort

	serverName string
	helloSeen  bool

	// These are its connection's. Here they take room that would be padding.
	countedBy uint8  // the IPv6 prefix under which its source counts it; zero if none does
	home      uint16 // its core
	place     int32  // in that core's roll, from 1; zero unless it has been let in
}

// ServerName returns the name in the client's TLS hello, in lower case. It is
// empty if the client sent none or does not speak TLS. Unless the listener
// terminates TLS, the first call waits for the hello, and leaves it unread also
// when t is aborted.
func (c *Client) ServerName(t *core.Task) (string, error) {
	for !c.helloSeen && c.Conn != nil {
		name, need, err := sni.Parse(c.Conn.Buffered())
		switch {
		case err != nil && !errors.Is(err, sni.ErrNotTLS):
			return "", err
		case err == nil && need > 0:
			if _, err := c.Conn.Peek(need).Await(t); err != nil {
				return "", err
			}
		default:
			c.serverName, c.helloSeen = name, true
		}
	}
	return c.serverName, nil
}

// A front is the part of a listener that its connections keep.
type front struct {
	proxy *Proxy
	name  string
	usage *usage
	// share limits a listener that passes clients on to another of this proxy,
	// so that the other has room to take them. It is nil for the rest.
	share *budget
	// cost is the descriptors that a client is admitted with.
	cost int64
}

// A listener is a Listener made ready to serve. Cores only read it.
type listener struct {
	Listener
	*front
	socket    *socket
	tallies   []tally     // by core
	tls       *tls.Config // nil unless it terminates TLS
	routerTLS *tls.Config // for the addresses that a Router chooses

	expiries []expiry // of the certificates that it uses
	site     *site    // nil unless it speaks HTTP

	guard       *guard
	routeGuards map[string]*guard // by route name
	guarded     bool              // it has a guard, or a limit for each source

	pools        map[string]*pool // by route name; its own, if any, is under ""
	byServerName map[string]*pool // a wildcard is under ".example.com"
}

func newListener(p *Proxy, config Listener, tallies []tally, keys *keyring, upstreamFor func(upstreamKey) *upstream) (*listener, error) {
	l := &listener{Listener: config, tallies: tallies, pools: map[string]*pool{}, byServerName: map[string]*pool{}}
	l.front = &front{proxy: p, name: l.Name, cost: relayCost}
	l.TrustedSources = slices.Clone(l.TrustedSources)
	l.IPv6Prefix = cmp.Or(l.IPv6Prefix, defaultIPv6Prefix)
	if len(l.Upstreams) > 0 {
		l.pools[""] = newPool(l.Name, "", l.Pool, upstreamFor)
	}
	if l.UDP {
		l.cost, l.pools[""].udp = 1, true
	}
	for _, r := range l.Routes {
		if len(r.Upstreams) == 0 {
			continue // it redirects
		}
		l.pools[r.Name] = newPool(l.Name, r.Name, r.Pool, upstreamFor)
		for _, name := range r.ServerNames {
			l.byServerName[strings.TrimPrefix(name, "*")] = l.pools[r.Name]
		}
	}
	return l, l.loadTLS(keys)
}

// trusts reports whether peer may send a PROXY header.
func (l *listener) trusts(peer netip.Addr) bool {
	if !peer.IsValid() {
		return true // a Unix socket's permissions have decided
	}
	peer = peer.WithZone("")
	return slices.ContainsFunc(l.TrustedSources, func(p netip.Prefix) bool { return p.Contains(peer) })
}

// match returns the pool for a server name, or nil.
func (l *listener) match(name string) *pool {
	if pool := l.byServerName[name]; pool != nil && name[0] != '.' {
		return pool
	}
	for i := 1; i < len(name); i++ {
		if name[i] != '.' {
			continue
		}
		if pool := l.byServerName[name[i:]]; pool != nil {
			return pool
		}
	}
	return l.pools[""]
}

// route chooses the pool for a client, or says why there is none.
func (l *listener) route(t *core.Task, client *Client) (*pool, closeReason, error) {
	if l.Router != nil {
		target, err := l.Router(t, client)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, handshakeTimedOut, err
		case err != nil:
			return nil, noRoute, err
		case target != Target{}:
			pool, err := l.poolFor(target)
			return pool, noRoute, err
		}
	}
	if len(l.byServerName) > 0 {
		_, err := client.ServerName(t)
		// A client that sends no hello may be waiting for the server to greet it.
		silent := errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, io.EOF) && len(client.Conn.Buffered()) == 0
		if err != nil && (!silent || l.pools[""] == nil) {
			return nil, handshakeFailed, err
		}
	}
	return l.match(client.serverName), noRoute, nil
}

func (l *listener) poolFor(target Target) (*pool, error) {
	if target.Address == "" {
		if pool := l.pools[target.Route]; pool != nil {
			return pool, nil
		}
		return nil, fmt.Errorf("the router chose %q, which is not the name of a route", target.Route)
	}
	if target.Route != "" {
		return nil, errors.New("the router chose both a route and an address")
	}
	e, err := parseEndpoint(target.Address)
	if err == nil && e.wildcard() {
		err = errors.New("the host is missing")
	}
	if err != nil {
		return nil, fmt.Errorf("the router chose %q: %w", target.Address, err)
	}
	config := Pool{
		Upstreams:      []Upstream{{Address: target.Address, Weight: 1}},
		ConnectTimeout: l.ConnectTimeout,
		SendProxy:      l.SendProxy,
		UpstreamTLS:    l.UpstreamTLS,
	}
	config.HealthCheck.Mode, config.OutlierDetection.Enabled = HealthOff, Off
	pool := newPool(l.Name, "", config, func(key upstreamKey) *upstream {
		u := newUpstream(key, 1, l.proxy.log, l.proxy.clock) // it is this client's alone
		u.servers = []*server{u.newServer(e.dialArgs())}     // a name is left for Dial to look up
		return u
	})
	pool.tls = l.routerTLS
	pool.muster()
	return pool, nil
}
