package web

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	stdnet "net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
	"github.com/percore/percore/web/internal/field"
)

// maxVersionChanges bounds how often a request follows a server from one version
// of HTTP to the other, as it may have to when several share an address.
const maxVersionChanges = 16

// An Upstream is a server that a [Client] sends requests to, with the connections
// that are kept to it. Any number of cores may share one.
type Upstream struct {
	client           *Client
	name             string
	network, address string
	host             string      // for a request that has no Host
	tls              *tls.Config // nil in clear text
	pool             *net.Pool   // of HTTP/1.1 connections
	announces        atomic.Bool // it has sent a Keep-Alive timeout
	// These are nil unless it may speak HTTP/2.
	h2       *h2Upstream
	upgrades *net.Pool // of connections that offer only HTTP/1.1
}

// String returns the address that u was made from.
func (u *Upstream) String() string { return u.name }

func newUpstream(c *Client, name string) (*Upstream, error) {
	u := &Upstream{client: c, name: name, network: "tcp"}
	if err := u.parse(name); err != nil {
		return nil, fmt.Errorf("upstream %q: %w", name, err)
	}
	config := net.PoolConfig{Dial: u.dial, MaxOpen: c.MaxConns, MaxIdle: c.MaxIdleConns, IdleTimeout: c.IdleTimeout}
	u.pool = net.NewPool(config)
	if u.h2 != nil {
		config.Dial = u.dialForUpgrade
		u.upgrades = net.NewPool(config)
	}
	return u, nil
}

func (u *Upstream) parse(name string) error {
	if path, ok := strings.CutPrefix(name, "unix:"); ok {
		u.network, u.address, u.host = "unix", path, "localhost"
		return nil
	}
	if !strings.Contains(name, "://") {
		name = "http://" + name
	}
	parsed, err := url.Parse(name)
	if err != nil {
		return errors.Unwrap(err)
	}
	port := "80"
	switch parsed.Scheme {
	case "http":
	case "https":
		port, u.tls = "443", u.client.tlsConfig(parsed.Hostname())
		if slices.Contains(u.tls.NextProtos, h2Protocol) {
			u.h2 = new(h2Upstream)
		}
	case "h2c":
		u.h2 = new(h2Upstream)
	default:
		return fmt.Errorf("the scheme %q is not http, https or h2c", parsed.Scheme)
	}
	port = cmp.Or(parsed.Port(), port)
	u.address, u.host = stdnet.JoinHostPort(parsed.Hostname(), port), parsed.Host
	_, err = strconv.ParseUint(port, 10, 16)
	switch {
	case parsed.User != nil || parsed.RequestURI() != "/" || parsed.Fragment != "":
		return errors.New("it may have only a scheme, a host and a port")
	case parsed.Hostname() == "" || !field.IsHost(u.host):
		return errors.New("it names no host, or one that is not in ASCII")
	case err != nil:
		return fmt.Errorf("the port %s is out of range", port)
	}
	return nil
}

// A connectError is a failure to make a connection, on which nothing was sent.
type connectError struct{ error }

func (e connectError) Unwrap() []error { return []error{e.error, errUnprocessed, ErrNotConnected} }

// dialed is a new connection, with the result of its handshake if it had one.
type dialed struct {
	conn *net.Conn
	tls  *tls.ConnectionState
}

// dialing returns the future of a connection, which is in clear text if config is nil.
func (u *Upstream) dialing(config *tls.Config) future.Awaitable[dialed] {
	connecting := core.Async(func(t *core.Task) (dialed, error) { return u.connect(t, config) })
	if limit := u.client.connectTimeout(); limit > 0 {
		return core.Timeout(limit, connecting)
	}
	return connecting
}

func (u *Upstream) connect(t *core.Task, config *tls.Config) (d dialed, err error) {
	if dial := u.client.Dial; dial != nil {
		d.conn, err = dial(t, u.network, u.address)
	} else {
		d.conn, err = net.Dial(u.network, u.address).Await(t)
	}
	if err != nil || config == nil {
		return d, err
	}
	state, err := tlsconn.ClientOffCore(d.conn, config).Await(t)
	if err != nil {
		return dialed{}, fmt.Errorf("TLS handshake with %s: %w", u.address, err)
	}
	return dialed{d.conn, &state}, nil
}

// dial makes a connection for HTTP/1.1. It still offers HTTP/2, so that a server
// which has learnt that is noticed.
func (u *Upstream) dial(t *core.Task) (*net.Conn, error) {
	if spare := takeSpare(t.Core(), u); spare != nil {
		return spare, nil
	}
	d, err := u.dialing(u.tls).Await(t)
	if d.tls != nil && d.tls.NegotiatedProtocol == h2Protocol {
		_ = d.conn.Close() // nothing was sent on it
		u.h2.declined.Store(false)
		return nil, errOtherVersion
	}
	return d.conn, err
}

func (u *Upstream) dialForUpgrade(t *core.Task) (*net.Conn, error) {
	config := u.tls.Clone()
	if config != nil {
		config.NextProtos = []string{h1Protocol}
	}
	d, err := u.dialing(config).Await(t)
	return d.conn, err
}

// open gives c a stream that has the head of its request. If fresh, that is not
// on an HTTP/1.1 connection which has been idle.
func (u *Upstream) open(t *core.Task, c *call, fresh bool) (err error) {
	for range maxVersionChanges {
		switch {
		case u.h2 != nil && c.req.upgrade:
			err = u.openH1(t, c, u.upgrades, fresh)
		case u.h2 != nil && !u.h2.declined.Load():
			err = u.openH2(t, c)
		default:
			err = u.openH1(t, c, u.pool, fresh)
		}
		if !errors.Is(err, errOtherVersion) {
			break
		}
	}
	return err
}

func (u *Upstream) openH1(t *core.Task, c *call, pool *net.Pool, fresh bool) error {
	for {
		get := pool.Get()
		if fresh {
			get = pool.GetNew()
		}
		conn, err := get.Await(t)
		if err != nil {
			return connectError{err}
		}
		cx := future.ContextOf(t)
		if u.announces.Load() && !lapseTables.Get(t.Core()).claim(reactor.From(cx), conn) {
			continue
		}
		c.h1.open(cx, u, conn, c.req)
		c.h1.pool = pool
		c.stream, c.reused = &c.h1, get.Reused()
		return nil
	}
}

func (u *Upstream) openH2(t *core.Task, c *call) error {
	client, err := h2PoolOf(t.Core(), u).get(t)
	if err != nil {
		return connectError{err}
	}
	reused := client.used
	stream, err := client.call(c.req)
	if err != nil {
		return err
	}
	c.stream, c.h2, c.reused = stream, stream, reused
	return nil
}

func (u *Upstream) close() {
	u.pool.Close()
	if u.h2 != nil {
		u.upgrades.Close()
		u.h2.close()
	}
}
