package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/testkit/testport"
)

// A moody server answers with its name, and a status that a test sets.
type moody struct {
	addr   string
	status atomic.Int64
}

func startMoody(t *testing.T, name string, status int64) *moody {
	m := new(moody)
	m.status.Store(status)
	m.addr = startWeb(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(int(m.status.Load()))
		_, _ = io.WriteString(w, name)
	})
	return m
}

// startWeb serves HTTP/1.1, and HTTP/2 in clear text.
func startWeb(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handle)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// census counts the bodies that n requests in a row get.
func (c httpPeer) census(n int) map[string]int {
	counts := map[string]int{}
	for range n {
		_, body := c.get("x", "/")
		counts[body]++
	}
	return counts
}

const eager = "interval: 10ms, timeout: 1m, fall: 1, rise: 1"

func TestProxyEjectsUpstreamsThatAnswer500ButNeverAll(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		a, b, c := startMoody(t, "a", 200), startMoody(t, "b", 500), startMoody(t, "c", 503)
		p.serve("http: true, health_check: {%s}, ejection: {ejection_time: 1h}, upstreams: [%q, %q, %q]", eager, a.addr, b.addr, c.addr)
		client := dialHTTP(t, p.addr)
		assert.Equal(t, map[string]int{"a": 20, "b": 5, "c": 5}, client.census(30))
		p.awaitLog("upstream is ejected.*status 500")
		p.reload("reloaded")
		time.Sleep(50 * time.Millisecond) // probes pass meanwhile
		assert.Equal(t, map[string]int{"a": 6}, client.census(6))
		assert.Equal(t, 1, p.metric("upstream_up", ""))

		a.status.Store(500)
		client.census(5)
		assert.Equal(t, map[string]int{"a": 10, "b": 10, "c": 10}, client.census(30))
		assert.Equal(t, 2, p.metric("upstream_ejections_total", ""))
	})
}

func TestProxyByDefaultEjectsAnUpstreamThatCutsItsAnswers(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		good := startMoody(t, "good", 200)
		mute := startUpstream(t, func(conn peerConn) { _, _ = http.ReadRequest(bufio.NewReader(conn)) })
		p.relayTo(good.addr, "--http", "--to", mute)
		assert.Equal(t, map[string]int{"good": 20}, dialHTTP(t, p.addr).census(20))
		p.awaitLog("upstream is ejected")
	})
}

func TestProxyTakesAnEjectedUpstreamBack(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		main, spare := startMoody(t, "main", 500), startMoody(t, "spare", 200)
		p.serve("http: true, outlier_detection: {consecutive_5xx: 1, base_ejection_time: 20ms}, upstreams: [%q, {address: %q, backup: yes}]", main.addr, spare.addr)
		client := dialHTTP(t, p.addr)
		p.until("a longer ejection", func() bool { return client.census(1) != nil && strings.Contains(p.stderr.String(), "for=40ms") })
		main.status.Store(200)
		p.until("its return", func() bool { return client.census(3)["main"] == 3 })
	})
}

func TestProxyEjectsATCPUpstreamThatResets(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		resetting := startUpstream(t, func(conn peerConn) {
			_, _ = conn.Read(make([]byte, 1))
			_ = conn.(*net.TCPConn).SetLinger(0)
		})
		p.serve("ejection: {ejection_time: 1h}, upstreams: [%q, %q]", resetting, startUpstream(t, answering("a")))
		p.until("an ejection", func() bool {
			_, _ = askAt(p.addr)
			return strings.Contains(p.stderr.String(), "upstream is ejected")
		})
		assert.Equal(t, map[string]int{"a": 6}, census(t, p.addr, 6))
	})
}

func TestProxyProbesInEachProtocol(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		var well atomic.Bool
		web := startWeb(t, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			switch {
			case r.URL.Path == "/grpc.health.v1.Health/Check" && r.ProtoMajor == 2 && string(body) == "\x00\x00\x00\x00\x06\x0a\x04shop":
				_, _ = io.WriteString(w, "\x00\x00\x00\x00\x02\x08"+map[bool]string{true: "\x01", false: "\x02"}[well.Load()])
				w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
			case r.RequestURI == "/ready?deep" && r.Host == "app.test" && well.Load():
				w.WriteHeader(http.StatusTeapot)
			default:
				_, _ = fmt.Fprint(w, "well: ", well.Load())
			}
		})
		redis := startUpstream(t, func(conn peerConn) {
			if line, _ := bufio.NewReader(conn).ReadString('\n'); line == "PING\r\n" && well.Load() {
				_, _ = io.WriteString(conn, "+PO")
				_, _ = io.WriteString(conn, "NG\r\n")
			}
		})
		p.serve(`routes: [
      {server_names: http.test, upstreams: %[1]q, health_check: {%[3]s, path: "/ready?deep", host: app.test, expect_status: [204, 4xx]}},
      {server_names: body.test, upstreams: %[1]q, health_check: {%[3]s, type: HTTP, expect: "true"}},
      {server_names: grpc.test, upstreams: %[1]q, health_check: {%[3]s, service: shop}},
      {server_names: text.test, upstreams: %[2]q, health_check: {%[3]s, send: "PING\r\n", expect: +PONG}},
      {server_names: hex.test, upstreams: %[2]q, health_check: {%[3]s, send_hex: 50494e47 0d0a, expect_hex: 2b50}}]`, web, redis, eager)
		p.awaitMetric("upstream_up", "", 0)
		p.awaitLog("got status 200, not 204 4xx")
		p.awaitLog("status 2, not SERVING")
		well.Store(true)
		p.awaitMetric("upstream_up", "", 5)
	})
}

func TestClientsConnectsDoNotMakeUpForFailedProbes(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		probed, answer := make(chan struct{}), make(chan struct{})
		sick := startUpstream(t, func(conn peerConn) {
			if line, _ := bufio.NewReader(conn).ReadString('\n'); line != "PING\n" {
				_, _ = io.WriteString(conn, "sick"+line)
				return
			}
			select {
			case probed <- struct{}{}:
				<-answer
			case <-t.Context().Done():
			}
		})
		p.serve(`upstreams: %q, health_check: {interval: 10ms, timeout: 1m, send: "PING\n", expect: PONG}`, sick)
		for range 3 {
			<-probed
			census(t, p.addr, 1)
			answer <- struct{}{}
		}
		p.awaitLog("upstream is down")
	})
}

func TestProxysProbesSendTrueProxyHeaders(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		var probes [2]atomic.Int64
		witness := func(i int) string {
			return startUpstream(t, func(conn peerConn) {
				from, to := conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr)
				if line, _ := bufio.NewReader(conn).ReadString('\n'); line == fmt.Sprintf("PROXY TCP4 %s %s %d %d\r\n", from.IP, to.IP, from.Port, to.Port) {
					probes[i].Add(1)
				}
			})
		}
		p.serve("send_proxy: v1, health_check: {%s}, upstreams: %q, routes: {server_names: a.test, send_proxy: v1, health_check: {%[1]s, path: /}, upstreams: %[3]q}",
			eager, witness(0), witness(1))
		p.until("both probes", func() bool { return probes[0].Load() > 0 && probes[1].Load() > 0 })
	})
}

func TestProxyDrainsOneUpstreamAndFallsBackOnBackups(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		reserved, _ := testport.Reserve(t)
		a, b := startUpstream(t, answering("a")), upstreamAt(t, reserved, answering("b"))
		const keys = "upstreams: [{address: %q, drain: %t}, %q, {address: %q, backup: true}]"
		spare := startUpstream(t, answering("spare"))
		p.serve(keys, a, false, b.Addr(), spare)
		kept := dialPeer(t, p.addr)
		require.Equal(t, "a", mustAsk(t, kept))
		assert.Equal(t, map[string]int{"a": 3, "b": 3}, census(t, p.addr, 6))

		p.configureListener(keys, a, true, b.Addr(), spare)
		p.reload("reloaded")
		assert.Equal(t, map[string]int{"b": 6}, census(t, p.addr, 6))
		stopListening(t, b)
		assert.Equal(t, map[string]int{"spare": 6}, census(t, p.addr, 6))
		assert.Equal(t, "a", mustAsk(t, kept))
		assert.Equal(t, 1, p.metric("upstream_draining", ""))
	})
}

func TestProxyQueuesClientsInOrderAtAnUpstreamsLimit(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		const keys = "max_queue: 2, queue_timeout: %s, upstreams: [{address: %q, maxconn: %d}]"
		a := startUpstream(t, answering("a"))
		p.serve(keys, "1m", a, 1)
		holder := dialPeer(t, p.addr)
		mustAsk(t, holder)
		first := dialPeer(t, p.addr)
		p.awaitMetric("queue_length", "", 1)
		second := dialPeer(t, p.addr)
		p.awaitMetric("queue_length", "", 2)
		_, err := askAt(p.addr)
		require.Error(t, err)
		assert.Contains(t, p.awaitClosed("no_upstream").Error, "max_queue")

		holder.Close()
		assert.Equal(t, "a", mustAsk(t, first))
		assert.Equal(t, 1, p.metric("upstream_connections_open", ""))
		p.configureListener(keys, "20ms", a, 2)
		p.reload("reloaded")
		assert.Equal(t, "a", mustAsk(t, second))
		_, err = askAt(p.addr)
		require.Error(t, err)
		assert.Equal(t, 1, p.metric("queue_refused_total", "timeout"))
	})
}

func TestHTTPProxyKeepsToAnUpstreamsLimit(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		var active atomic.Int64
		origin := startWeb(t, func(http.ResponseWriter, *http.Request) {
			assert.LessOrEqual(t, active.Add(1), int64(3))
			time.Sleep(time.Millisecond)
			active.Add(-1)
		})
		p.serve("http: true, queue_timeout: 1m, upstreams: {address: %q, max_connections: 3}", origin)
		var load sync.WaitGroup
		for range 20 {
			client := dialHTTP(t, p.addr)
			load.Go(func() {
				for range 5 {
					if resp, _, err := client.try("x", "/"); assert.NoError(t, err) {
						assert.Equal(t, 200, resp.StatusCode)
					}
				}
			})
		}
		load.Wait()
		p.awaitMetric("upstream_connections_open", "", 0)
	})
}

func TestProxyHashesAlikeOnEveryCoreAndInEveryOrder(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		a, b := startMoody(t, "a", 200), startMoody(t, "b", 200)
		homes := func() (names string) {
			for user := range 30 {
				_, name := dialHTTP(t, p.addr).get("x", "/", fmt.Sprint("x-user: ", user))
				names += name
			}
			return names
		}
		p.serve("http: true, hash_header: X-User, upstreams: [%q, %q]", a.addr, b.addr)
		before := homes()
		assert.True(t, strings.Contains(before, "a") && strings.Contains(before, "b"), before)
		assert.Equal(t, map[string]int{"a": 2, "b": 2}, dialHTTP(t, p.addr).census(4))
		p.configureListener("http: true, hash_header: X-User, upstreams: [%q, %q]", b.addr, a.addr)
		p.reload("reloaded")
		assert.Equal(t, before, homes())

		p.configureListener("http: true, balance: source, upstreams: [%q, %q]", b.addr, a.addr)
		p.reload("reloaded")
		assert.Len(t, dialHTTP(t, p.addr).census(10), 1)
	})
}

func TestProxyRacesASilentAddressOfAName(t *testing.T) {
	eachIsolatedProxy(t, func(t *testing.T, p *proxyProgram) {
		p.resolveWith(ownNameServer)
		serveZone(t, zone{names: map[string]string{"app.test.": "127.0.0.1 127.0.0.2"}})
		_, port, _ := net.SplitHostPort(silentPort(t))
		upstreamAt(t, "127.0.0.2:"+port, func(conn peerConn) {
			if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1\r\n\r\na")
			}
		})
		const pool = "address: '127.0.0.1:0', health_check: off, connect_timeout: 1h, upstreams: 'app.test:%[1]s'"
		p.configure("listeners: [{name: tcp, "+pool+"}, {name: http, http: true, "+pool+"}]", port)
		p.start("--config", p.path("percore.yaml"))
		for _, address := range p.addrs {
			for range 4 {
				client := dialHTTP(t, address)
				assert.Equal(t, map[string]int{"a": 1}, client.census(1))
				client.Close()
			}
		}
		p.awaitMetric("upstream_connections_open", "", 0)
		p.signal(syscall.SIGTERM)
		assert.Zero(t, p.exitStatus())
	})
}
