package web

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/field"
)

const (
	defaultConnectTimeout  = 30 * time.Second
	defaultResponseTimeout = time.Minute
	// maxUpstreams bounds the servers that a Client remembers.
	maxUpstreams = 4096
)

// A Client sends requests over connections that it keeps for each core. Any
// number of cores may share one. The zero Client is ready for use, and its fields
// must not change after that. For each limit, zero is the default, and a negative
// timeout means none.
//
// A request is sent again, once, if a connection that had been idle fails before
// any answer, the method is idempotent, and the body is in memory or at most
// 64 KiB long: by its stated length, or else so far. Redirects, cookies and
// compression are the caller's.
type Client struct {
	// TLS is the basis of the configuration for https. Certificates are verified
	// for the server's name, and HTTP/2 and HTTP/1.1 are offered, unless it says otherwise.
	TLS *tls.Config
	// Dial, if set, makes connections in place of [net.Dial].
	Dial func(t *core.Task, network, address string) (*net.Conn, error)

	// ConnectTimeout limits a look-up, connect and handshake. The default is 30 s.
	ConnectTimeout time.Duration
	// ResponseTimeout limits the wait for a response's head, from the end of the
	// request. The default is a minute, and none for gRPC, whose calls bring their
	// own deadlines.
	ResponseTimeout time.Duration
	// BodyTimeout is how long a server may take none of a request, or send none of
	// a body that is awaited. The default is a minute. A gRPC call is exempt.
	BodyTimeout time.Duration
	// IdleTimeout, MaxConns and MaxIdleConns apply to each server on each core, as
	// IdleTimeout, MaxOpen and MaxIdle of a [net.PoolConfig] do. A connection whose
	// server sends "Keep-Alive: timeout=N" is given up a second before that ends.
	IdleTimeout            time.Duration
	MaxConns, MaxIdleConns int
	// MaxHeadBytes limits a response's head. The default is 64 KiB.
	MaxHeadBytes int

	upstreams sync.Map // of *Upstream, by name
	known     atomic.Int32
}

func (c *Client) bodyTimeout() time.Duration { return cmp.Or(c.BodyTimeout, defaultBodyTimeout) }
func (c *Client) maxHeadBytes() int          { return cmp.Or(max(c.MaxHeadBytes, 0), defaultMaxHeadBytes) }

func (c *Client) connectTimeout() time.Duration {
	return cmp.Or(c.ConnectTimeout, defaultConnectTimeout)
}

func (c *Client) responseTimeout(grpc bool) time.Duration {
	if grpc && c.ResponseTimeout == 0 {
		return -1 // a stream's head may wait for its first message
	}
	return cmp.Or(c.ResponseTimeout, defaultResponseTimeout)
}

func (c *Client) tlsConfig(serverName string) *tls.Config {
	config := cmp.Or(c.TLS.Clone(), new(tls.Config))
	config.ServerName = cmp.Or(config.ServerName, serverName)
	if config.ClientSessionCache == nil {
		config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	}
	if len(config.NextProtos) == 0 {
		config.NextProtos = []string{h2Protocol, h1Protocol}
	}
	return config
}

// Upstream returns the server at address, which is "host:port", "unix:/path", or
// a URL without a path: "http://host:port", "https://host:port", which negotiates
// the version, or "h2c://host:port" for HTTP/2 in clear text. It makes no
// connection, and may be called from any goroutine.
func (c *Client) Upstream(address string) (*Upstream, error) {
	if u, ok := c.upstreams.Load(address); ok {
		return u.(*Upstream), nil
	}
	u, err := newUpstream(c, address)
	if err != nil {
		return nil, err
	}
	if c.known.Add(1)%maxUpstreams == 0 {
		c.upstreams.Clear() // their connections expire by themselves
	}
	first, _ := c.upstreams.LoadOrStore(address, u)
	return first.(*Upstream), nil
}

// Close closes the idle connections, and the others as their requests end. The
// Upstreams that c has returned then take no more requests. It may be called
// from any goroutine.
func (c *Client) Close() {
	for name, u := range c.upstreams.Range {
		c.upstreams.Delete(name)
		u.(*Upstream).close()
	}
}

// NewRequest returns a request without a body, for [Client.Do]. A user and
// password in the URL become an Authorization field.
func (c *Client) NewRequest(method, rawURL string) (Request, error) {
	parsed, err := url.Parse(rawURL)
	if err != nil {
		return Request{}, err
	}
	if parsed.Scheme == "" || parsed.Host == "" {
		return Request{}, fmt.Errorf("the URL %q does not begin with a scheme and a host", parsed.Redacted())
	}
	up, err := c.Upstream(parsed.Scheme + "://" + (&url.URL{Host: parsed.Host}).String()[len("//"):])
	if err != nil {
		return Request{}, err
	}
	r, err := up.NewRequest(method, parsed.RequestURI())
	if err == nil && parsed.User != nil {
		password, _ := parsed.User.Password()
		basic := http.Request{Header: http.Header{}}
		basic.SetBasicAuth(parsed.User.Username(), password)
		r.Header().Add("Authorization", basic.Header.Get("Authorization"))
	}
	return r, err
}

// NewRequest is like [Client.NewRequest], for a target on u such as "/a?b=c".
func (u *Upstream) NewRequest(method, target string) (Request, error) {
	if !field.IsToken(method) || method == http.MethodConnect {
		return Request{}, fmt.Errorf("%q is not a method that a Client sends", method)
	}
	m := new(message)
	m.reset()
	m.method, m.upstream, m.bodiless = method, u, true
	if method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch {
		m.length = 0
	}
	field.Add(&m.header, "Host", u.host)
	r := requestOf(m)
	return r, r.SetTarget(target)
}

// Get is NewRequest and Do, for a GET.
func (c *Client) Get(url string) future.Awaitable[Response] {
	r, err := c.NewRequest(http.MethodGet, url)
	if err != nil {
		return future.Ready(Response{}, err)
	}
	return c.Do(r)
}

var errForeignRequest = errors.New("percore: Do takes a request that this Client made: a ReverseProxy forwards those of a Server")

// Do returns a future that sends r and yields the response when its head has
// come, whatever its status. The caller must close it. What is left of r's body
// is sent while the response is being read. Cancelling Do closes the connection,
// and the server may have seen the request.
func (c *Client) Do(r Request) future.Awaitable[Response] {
	return core.Async(func(t *core.Task) (resp Response, err error) {
		m := r.message()
		if m.upstream == nil || m.upstream.client != c {
			return Response{}, errForeignRequest
		}
		call := new(call)
		defer func() {
			if resp.m == nil {
				call.closeStream()
				call.end()
			}
		}()
		if err := call.do(t, m); err != nil {
			return Response{}, fmt.Errorf("%s %s: %w", m.method, m.upstream, err)
		}
		call.resp.body = (*duplexBody)(call)
		return Response{&call.resp, call.resp.header.Epoch, call}, nil
	})
}

func (c *call) do(t *core.Task, req *message) error {
	err := c.begin(req, false)
	if err == nil {
		err = c.attempt(t, req.upstream)
	}
	for err == nil && c.resp.status < 200 {
		err = c.nextHead(t)
	}
	return err
}

// A duplexBody is the source of a response whose request may still be on its way.
type duplexBody call

func (b *duplexBody) peek(cx *future.Context) ([]byte, error) {
	if err := (*call)(b).sendMore(cx); err != nil {
		return nil, err
	}
	data, err := b.stream.peek(cx)
	if err != nil && err != errWait && err != io.EOF {
		err = fmt.Errorf("reading the response of %s: %w", b.upstream, err)
	}
	return data, err
}

func (b *duplexBody) consume(n int) { b.stream.consume(n) }
