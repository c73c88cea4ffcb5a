package proxy_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/snapshot"
	"github.com/percore/percore/proxy"
)

// A bench is a proxy on two cores that a test configures as an operator would.
type bench struct {
	*testing.T
	*proxy.Proxy
	backend core.Backend
}

func eachBench(t *testing.T, test func(b *bench)) {
	t.Parallel()
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) { test(&bench{T: t, backend: backend}) })
}

func loadText(t *testing.T, text string) (proxy.Config, error) {
	file := filepath.Join(t.TempDir(), "p.yaml")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return proxy.LoadConfig(file)
}

// configure starts the proxy, or reloads it.
func (b *bench) configure(format string, args ...any) {
	config, err := loadText(b.T, "cores: 2\nno_spin: true\nadmin: 127.0.0.1:0\n"+fmt.Sprintf(format, args...))
	require.NoError(b, err)
	config.Backend = b.backend
	if b.Proxy == nil {
		b.Proxy = run(b.T, config, quiet)
		return
	}
	_, err = b.Reload(config)
	require.NoError(b, err)
}

func (b *bench) echo() net.Addr {
	ln := startEcho(b.T)
	b.Cleanup(func() { ln.Close() })
	return ln.Addr()
}

// served connects to a listener from a loopback address, and returns nil if it is refused.
func (b *bench) served(listener int, from, header string) net.Conn {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	conn, err := dialer.Dial("tcp", b.Addrs()[listener].String())
	if err != nil {
		return nil
	}
	b.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = io.WriteString(conn, header+"x") // the read tells
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		assert.NotErrorIs(b, err, os.ErrDeadlineExceeded)
		return nil
	}
	return conn
}

// rush makes n connections at once, and returns those that are served.
func (b *bench) rush(n, listener int, from string) (open []net.Conn) {
	var mu sync.Mutex
	var clients sync.WaitGroup
	for range n {
		clients.Go(func() {
			if conn := b.served(listener, from, ""); conn != nil {
				mu.Lock()
				defer mu.Unlock()
				open = append(open, conn)
			}
		})
	}
	clients.Wait()
	return open
}

func (b *bench) admin(path string) string {
	response, err := http.Get("http://" + b.AdminAddr().String() + path)
	require.NoError(b, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(b, err)
	return string(body)
}

func (b *bench) awaitMetric(line string) {
	b.Helper()
	require.Eventually(b, func() bool { return strings.Contains(b.admin("/metrics"), "percore_proxy_"+line+"\n") }, patience, 5*time.Millisecond, line)
}

func claiming(ip string) string {
	if strings.Contains(ip, ":") {
		return "PROXY TCP6 " + ip + " ::1 1 2\r\n"
	}
	return "PROXY TCP4 " + ip + " 127.0.0.1 1 2\r\n"
}

func TestTheNarrowestRangeDecides(t *testing.T) {
	eachBench(t, func(b *bench) {
		b.configure(`listeners:
- {address: "127.0.0.1:0", upstreams: "%[1]s", allow: [127.0.0.0/24, 127.0.0.130], deny: 127.0.0.128/25}
- {address: "127.0.0.1:0", upstreams: "%[1]s", allow: "2001:db8::/32 10.0.0.1", deny: [all, 10.0.0.1], accept_proxy: on, trusted_sources: 127.0.0.1}
`, b.echo())
		for from, want := range map[string]bool{"127.0.0.2": true, "127.0.0.129": false, "127.0.0.130": true, "127.0.1.1": false} {
			assert.Equal(b, want, b.served(0, from, "") != nil, from)
		}
		for claim, want := range map[string]bool{"2001:db8::1": true, "2001:db9::1": false, "10.0.0.1": false, "10.0.0.2": false} {
			assert.Equal(b, want, b.served(1, "127.0.0.1", claiming(claim)) != nil, claim)
		}
		b.awaitMetric(`connections_closed_total{listener="127.0.0.1:0#2",reason="denied"} 3`)
	})
}

func TestConnectionLimitsAreExactAndOutliveReloads(t *testing.T) {
	eachBench(t, func(b *bench) {
		const config = `listeners: {a: {address: "127.0.0.1:0", upstreams: "%s", %s}}`
		upstream := b.echo()
		b.configure(config, upstream, "")
		first := b.rush(3, 0, "127.0.0.2")
		require.Len(b, first, 3)
		b.configure(config, upstream, "maxconn: 8, max_connections_per_ip: 5")
		assert.Len(b, b.rush(20, 0, "127.0.0.2"), 2, "those from before the limit count")
		b.configure(config, upstream, "max_connections: 8, max_connections_per_source: 5")
		assert.Empty(b, b.rush(5, 0, "127.0.0.2"))
		assert.Len(b, b.rush(20, 0, "127.0.0.3"), 3)
		first[0].Close()
		b.awaitMetric(`connections_open{listener="a"} 7`)
		assert.Len(b, b.rush(5, 0, "127.0.0.2"), 1)
	})
}

func TestAnIPv6NetworkIsOneSource(t *testing.T) {
	eachBench(t, func(b *bench) {
		b.configure(`listeners: {a: {address: "127.0.0.1:0", upstreams: "%s", max_connections_per_source: 1, accept_proxy: on, trusted_sources: 127.0.0.1}}`, b.echo())
		for _, step := range []struct {
			client string
			served bool
		}{{"2001:db8::1", true}, {"2001:db8::2", false}, {"2001:db8:0:1::1", true}, {"64:ff9b::1", true}, {"64:ff9b::2", true}} {
			assert.Equal(b, step.served, b.served(0, "127.0.0.1", claiming(step.client)) != nil, step.client)
		}
	})
}

func TestAFloodLeavesOtherListenersPartOfMaxConnections(t *testing.T) {
	eachBench(t, func(b *bench) {
		b.configure("max_connections: 16\n"+`listeners: {a: {address: "127.0.0.1:0", upstreams: "%[1]s"}, b: {address: "127.0.0.1:0", upstreams: "%[1]s"}}`, b.echo())
		assert.Len(b, b.rush(30, 0, "127.0.0.1"), 14)
		assert.Len(b, b.rush(5, 1, "127.0.0.1"), 2)
		assert.Contains(b, b.admin("/metrics"), `percore_queue_shares{core="1",queue="b"} 100`)
	})
}

func TestTheRateOfATCPListenerIsThatOfNewConnections(t *testing.T) {
	eachBench(t, func(b *bench) {
		b.configure(`listeners: {a: {address: "127.0.0.1:0", upstreams: "%s", rate_limit: 3/d}}`, b.echo())
		assert.Len(b, b.rush(10, 0, "127.0.0.2"), 3)
		assert.Len(b, b.rush(10, 0, "127.0.0.3"), 3)
	})
}

// ask makes one request on a new connection.
func (b *bench) ask(from, path string, fields ...string) *http.Response {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	conn, err := dialer.Dial("tcp", b.Addrs()[0].String())
	require.NoError(b, err)
	defer conn.Close()
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\n%s\r\n\r\n", path, strings.Join(append(fields, "Host: a"), "\r\n"))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(b, err)
	return response
}

func (b *bench) website(handler http.HandlerFunc) net.Addr {
	server := httptest.NewServer(handler)
	b.Cleanup(server.Close)
	return server.Listener.Addr()
}

func TestRequestsBeyondTheRateGet429AlsoAfterAReload(t *testing.T) {
	eachBench(t, func(b *bench) {
		const config = `listeners: {a: {address: "127.0.0.1:0", http: on, upstreams: "%s", rate_limit: {rate: %s, burst: 4}}}`
		var arrived atomic.Int64
		upstream := b.website(func(http.ResponseWriter, *http.Request) { arrived.Add(1) })
		b.configure(config, upstream, "1r/h")
		var clients sync.WaitGroup
		for range 12 {
			clients.Go(func() { b.ask("127.0.0.2", "/") })
		}
		clients.Wait()
		assert.EqualValues(b, 4, arrived.Load())
		b.configure(config, upstream, "24 per day")
		refused := b.ask("127.0.0.2", "/", "X-Forwarded-For: 10.0.0.1")
		assert.Equal(b, http.StatusTooManyRequests, refused.StatusCode)
		assert.Regexp(b, `^3[56]\d\d$`, refused.Header.Get("Retry-After"))
		assert.Equal(b, http.StatusOK, b.ask("127.0.0.3", "/").StatusCode)
		b.awaitMetric(`http_requests_refused_total{listener="a",reason="rate_limit"} 9`)
	})
}

func TestClientsBehindATrustedProxyAreJudgedByTheirOwnAddress(t *testing.T) {
	eachBench(t, func(b *bench) {
		entered, release := make(chan bool), make(chan bool)
		b.configure(`listeners:
- {address: "127.0.0.1:0", http: on, upstreams: "%[1]s", trusted_proxies: [127.0.0.1, 192.168.0.0/16], allow: 10.0.0.0/8,
   max_connections_per_source: 1, routes: [{path_prefix: /admin, allow: 10.9.0.0/16, upstreams: "%[1]s"}]}
`, b.website(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				entered <- true
				<-release
			}
		}))
		status := func(path string, lists ...string) int {
			for i := range lists {
				lists[i] = "X-Forwarded-For: " + lists[i]
			}
			return b.ask("127.0.0.1", path, lists...).StatusCode
		}
		assert.Equal(b, 200, status("/", "8.8.8.8, 10.0.0.1:77,, 192.168.0.1"))
		assert.Equal(b, 200, status("/", "8.8.8.8", "::ffff:10.0.0.2"))
		assert.Equal(b, 403, status("/", "10.0.0.1, 8.8.8.8"))
		assert.Equal(b, 403, status("/", "10.0.0.1", "unknown"))
		assert.Equal(b, 403, status("/"))
		assert.Equal(b, 403, status("/x/../admin", "10.0.0.3"))
		assert.Equal(b, 200, status("/admin", "10.9.0.1"))

		slow := make(chan int)
		go func() { slow <- status("/slow", "10.0.0.4") }()
		<-entered
		assert.Equal(b, 429, status("/", "10.0.0.4"))
		assert.Equal(b, 200, status("/", "10.0.0.5"))
		close(release)
		assert.Equal(b, 200, <-slow)
		assert.Eventually(b, func() bool { return status("/", "10.0.0.4") == 200 }, patience, time.Millisecond)
	})
}

func TestTheInspectorListsListenersUpstreamsAndTheHeaviestConnections(t *testing.T) {
	eachBench(t, func(b *bench) {
		upstream := b.echo()
		b.configure(`listeners: {a: {address: "127.0.0.1:0", max_connections: 9, upstreams: ["%s", {address: "127.0.0.1:1", drain: on}]}}`, upstream)
		heavy := b.rush(10, 0, "127.0.0.1")[4]
		_, _ = io.WriteString(heavy, "more")
		_, err := io.ReadFull(heavy, make([]byte, 4))
		require.NoError(b, err)
		require.EventuallyWithT(b, func(c *assert.CollectT) {
			var s snapshot.Snapshot
			require.NoError(c, json.Unmarshal([]byte(b.admin("/debug/percore?limit=2")), &s))
			p := s.Proxy
			assert.Equal(c, []snapshot.Listener{{
				Name: "a", Address: b.Addrs()[0].String(), Protocol: "tcp", Open: 9, Limit: 9, Accepted: 10, Refused: 1, BytesIn: 13, BytesOut: 13,
			}}, p.Listeners)
			assert.Equal(c, []snapshot.Upstream{
				{Listener: "a", Name: "127.0.0.1:1", Health: snapshot.Draining, Weight: 1},
				{Listener: "a", Name: upstream.String(), Health: snapshot.Up, Weight: 1, Open: 9, Connects: 9},
			}, p.Upstreams)
			assert.Equal(c, 9, p.ConnectionCount)
			require.Len(c, p.Connections, 2)
			assert.Equal(c, heavy.LocalAddr().String(), p.Connections[0].Client)
			assert.Equal(c, upstream.String(), p.Connections[0].Upstream)
		}, patience, 10*time.Millisecond)
	})
}

func TestAWrongLimitGetsItsLineAndCause(t *testing.T) {
	for setting, cause := range map[string]string{
		"allow: 10.0.0.1/8":                      "allow[0]: 10.0.0.1/8 is ambiguous",
		"deny: example.com":                      "deny[0]: want an IP address",
		"rate_limit: fast":                       "want a number and a time",
		"rate_limit: 0/s":                        "must be between",
		"rate_limit: 1/fortnight":                "want a number and a time",
		"rate_limit: {burst: 3}":                 "rate_limit.burst: has no effect without a rate",
		"rate_limit: {rate: 1/y, burst: 99}":     "more than 50 years",
		"ipv6_prefix: 129":                       "from 1 to 128",
		"max_connections_per_source: xx":         "max_connections_per_source: ",
		"responses: 1":                           "unless the listener has udp: true",
		"send_proxy: v2\n  udp: true":            "cannot be used on a UDP listener",
		"health_check: active\n  udp: true":      "needs send or send_hex",
		"health_check: {path: /ok}\n  udp: true": "probed with send and expect",
		"protocol: udp":                          `"udp: true" for UDP`,
	} {
		_, err := loadText(t, "listeners:\n- address: :80\n  upstreams: 127.0.0.1:81\n  "+setting+"\n")
		assert.ErrorContains(t, err, "p.yaml:4: ", setting)
		assert.ErrorContains(t, err, cause, setting)
	}
	_, err := loadText(t, "listeners: {a: {address: /tmp/s, upstreams: 127.0.0.1:81, deny: all}}")
	assert.ErrorContains(t, err, "needs the client's IP address")
}
