package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/testkit/testport"
)

func TestProxySharesClientsByWeight(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.serve("upstreams: [{address: '%s', weight: 3}, {address: '%s'}]",
			startUpstream(t, answering("a")), startUpstream(t, answering("b")))
		for range 3 {
			assert.Equal(t, map[string]int{"a": 3, "b": 1}, census(t, p.addr, 4))
		}
	})
}

func TestProxyChoosesTheUpstreamWithLeastConnections(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.serve("balance: least_connections, upstreams: [{address: '%s', weight: 2}, {address: '%s'}]",
			startUpstream(t, answering("a")), startUpstream(t, answering("b")))
		open := map[string][]net.Conn{}
		for range 9 {
			conn := dialPeer(t, p.addr)
			name := mustAsk(t, conn)
			open[name] = append(open[name], conn)
		}
		require.Len(t, open["b"], 3)
		for _, conn := range open["b"] {
			conn.Close()
		}
		p.awaitMetric("upstream_connections_open", "", 6)
		for range 3 {
			assert.Equal(t, "b", mustAsk(t, dialPeer(t, p.addr)))
		}
	})
}

func TestProxyPassesOverUpstreamsThatRefuseOrKeepSilent(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		refusing, _ := testport.Reserve(t)
		silent, good := silentPort(t), startUpstream(t, answering("good"))
		p.serve("connect_timeout: 150ms, health_check: {mode: 'off'}, upstreams: [{address: '%s'}, {address: '%s'}, {address: '%s'}]",
			refusing, silent, good)
		before := p.sockets()
		assert.Equal(t, map[string]int{"good": 2}, census(t, p.addr, 2))
		assert.Equal(t, 2, p.metric("upstream_connect_failures_total", refusing))
		assert.Equal(t, 2, p.metric("upstream_connect_failures_total", silent))
		p.awaitMetric("upstream_connections_open", "", 0)
		p.until("every socket to be closed", func() bool { return p.sockets() <= before })
	})
}

func TestProxyResetsAClientThatNoUpstreamTakes(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		refusing, _ := testport.Reserve(t)
		p.relayTo(refusing)
		conn, err := tryDial(p.addr)
		if err == nil {
			defer conn.Close()
			_, err = io.ReadAll(conn)
		}
		assert.ErrorIs(t, err, syscall.ECONNRESET)
		assert.Contains(t, p.awaitClosed("no_upstream").Error, "connection refused")
		p.awaitLog("cannot connect a client to any upstream.*connection refused")
	})
}

func TestProxyProbesTakeAnUpstreamOutAndBringItBack(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		flaky, _ := testport.Reserve(t)
		p.serve("health_check: {mode: active, interval: 20ms, timeout: 1m}, upstreams: [{address: '%s'}, {address: '%s'}]",
			flaky, startUpstream(t, answering("steady")))
		p.awaitLog("upstream is down.*" + flaky)
		assert.Zero(t, p.metric("upstream_up", flaky))
		assert.Equal(t, map[string]int{"steady": 4}, census(t, p.addr, 4))
		assert.Zero(t, p.metric("upstream_connects_total", flaky))

		upstreamAt(t, flaky, answering("flaky"))
		p.awaitLog("upstream is up.*" + flaky)
		assert.Equal(t, map[string]int{"flaky": 2, "steady": 2}, census(t, p.addr, 4))
	})
}

func TestProxyJudgesAnUpstreamByItsClients(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		const keys = "health_check: {mode: passive, interval: %s, down_after: 2}, upstreams: [{address: '%s'}, {address: '%s'}]"
		flaky, _ := testport.Reserve(t)
		steady := startUpstream(t, answering("steady"))
		p.serve(keys, "1h", flaky, steady)
		assert.Equal(t, map[string]int{"steady": 10}, census(t, p.addr, 10))
		assert.Equal(t, 2, p.metric("upstream_connects_total", flaky))

		// A reload keeps the verdict, but a shorter rest counts at once.
		upstreamAt(t, flaky, answering("flaky"))
		p.configureListener(keys, "20ms", flaky, steady)
		p.reload("reloaded")
		assert.Zero(t, p.metric("upstream_up", flaky))
		p.until("a client to try the upstream again", func() bool { return census(t, p.addr, 1)["flaky"] == 1 })
		assert.Equal(t, 1, p.metric("upstream_up", flaky))
	})
}

func TestProxyFollowsANameAndKeepsItsLastAnswer(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		first := netip.MustParseAddrPort(startUpstream(t, answering("first")))
		second := netip.AddrPortFrom(netip.MustParseAddr("127.0.8.2"), first.Port()) // where no other test has sockets
		upstreamAt(t, second.String(), answering("second"))
		var answer atomic.Pointer[netip.Addr]
		answer.Store(new(first.Addr()))
		p.env = []string{nameServerEnv + "=" + startNameServer(t, &answer)}
		p.serve("resolve_interval: 20ms, upstreams: [{address: 'app.test:%d'}]", first.Port())
		old := dialPeer(t, p.addr)
		assert.Equal(t, "first", mustAsk(t, old))

		answer.Store(new(second.Addr()))
		p.awaitLog("resolved.*" + second.Addr().String())
		assert.Equal(t, map[string]int{"second": 2}, census(t, p.addr, 2))

		answer.Store(nil)
		p.awaitLog("cannot resolve")
		assert.Equal(t, map[string]int{"second": 2}, census(t, p.addr, 2))
		assert.Equal(t, "first", mustAsk(t, old))
		assert.Equal(t, 1, strings.Count(p.stderr.String(), "cannot resolve"))
	})
}

func TestProxyServesUnixSocketsAndReplacesOnlyAStaleOne(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		front, back := "unix:"+p.path("front"), "unix:"+p.path("back")
		upstreamAt(t, back, answering("a"))
		requireRefusal := func() {
			if testing.Short() {
				return // it takes the proxy half a second to give up
			}
			rival := newProxyProgram(t, p.backend)
			rival.launch("--listen", front, "--to", back)
			require.Equal(t, 1, rival.exitStatus())
			require.Contains(t, rival.stderr.String(), "address already in use")
		}
		p.write("front", []byte("precious"))
		requireRefusal()
		require.NoError(t, os.Remove(p.path("front")))

		crashed := newProxyProgram(t, p.backend)
		crashed.start("--listen", front, "--to", back)
		crashed.signal(syscall.SIGKILL)
		crashed.exitStatus()
		require.FileExists(t, p.path("front"))
		p.until("the kernel to release the socket", func() bool { return !accepts(front) })

		p.start("--listen", front, "--to", back)
		assert.Equal(t, map[string]int{"a": 4}, census(t, front, 4))
		record := p.awaitClosed("finished")
		assert.Equal(t, fmt.Sprint(front, back), fmt.Sprint(record.Local, record.Upstream))
		requireRefusal()
		assert.Equal(t, map[string]int{"a": 1}, census(t, front, 1))

		p.signal(syscall.SIGTERM)
		assert.Zero(t, p.exitStatus())
		assert.NoFileExists(t, p.path("front"))
	})
}

func accepts(address string) bool {
	conn, err := tryDial(address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}
