package web

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	stdnet "net"
	"net/url"
	"strconv"
	"strings"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
	"github.com/percore/percore/web/internal/field"
)

// An Upstream is a server that a [Client] sends requests to, with the connections
// that are kept to it. Any number of cores may share one.
type Upstream struct {
	client           *Client
	name             string
	network, address string
	host             string      // for a request that has no Host
	tls              *tls.Config // nil in clear text
	pool             *net.Pool
}

// String returns the address that u was made from.
func (u *Upstream) String() string { return u.name }

func newUpstream(c *Client, name string) (*Upstream, error) {
	u := &Upstream{client: c, name: name, network: "tcp"}
	if err := u.parse(name); err != nil {
		return nil, fmt.Errorf("upstream %q: %w", name, err)
	}
	u.pool = net.NewPool(net.PoolConfig{Dial: u.dial, MaxOpen: c.MaxConns, MaxIdle: c.MaxIdleConns, IdleTimeout: c.IdleTimeout})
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
	default:
		return fmt.Errorf("the scheme %q is not http or https", parsed.Scheme)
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

func (e connectError) Unwrap() []error { return []error{e.error, errUnprocessed} }

func (u *Upstream) dial(t *core.Task) (*net.Conn, error) {
	var connecting future.Awaitable[*net.Conn] = core.Async(u.connect)
	if limit := cmp.Or(u.client.ConnectTimeout, defaultConnectTimeout); limit > 0 {
		connecting = core.Timeout(limit, connecting)
	}
	return connecting.Await(t)
}

func (u *Upstream) connect(t *core.Task) (conn *net.Conn, err error) {
	if dial := u.client.Dial; dial != nil {
		conn, err = dial(t, u.network, u.address)
	} else {
		conn, err = net.Dial(u.network, u.address).Await(t)
	}
	if err != nil || u.tls == nil {
		return conn, err
	}
	if _, err := tlsconn.Client(conn, u.tls).Await(t); err != nil {
		return nil, fmt.Errorf("TLS handshake with %s: %w", u.address, err)
	}
	return conn, nil
}

// open gives c a stream that has the head of its request. If fresh, that is on
// a connection which has not been idle.
func (u *Upstream) open(t *core.Task, c *call, fresh bool) error {
	get := u.pool.Get()
	if fresh {
		get = u.pool.GetNew()
	}
	conn, err := get.Await(t)
	if err != nil {
		return connectError{err}
	}
	c.h1.open(future.ContextOf(t), u, conn, c.req)
	c.stream, c.reused = &c.h1, get.Reused()
	return nil
}

func (u *Upstream) close() { u.pool.Close() }
