package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// crowd connects n clients before any of them asks, and requires an answer for each.
func crowd(t *testing.T, address string, n int, meanwhile func()) {
	t.Helper()
	clients := make([]net.Conn, n)
	for i := range clients {
		clients[i] = dialPeer(t, address)
	}
	meanwhile()
	var served atomic.Int64
	var asking sync.WaitGroup
	for _, client := range clients {
		asking.Go(func() {
			defer client.Close()
			if _, err := ask(client); err == nil {
				served.Add(1)
			}
		})
	}
	asking.Wait()
	require.EqualValues(t, n, served.Load())
}

func TestProxyServesMoreClientsThanItHasDescriptors(t *testing.T) {
	for limit, clients := range map[int]int{300: 900, 100: 1000} {
		t.Run(fmt.Sprint(clients, " on ", limit), func(t *testing.T) {
			eachProxy(t, func(t *testing.T, p *proxyProgram) {
				p.env = []string{fmt.Sprint(descriptorsEnv, "=", limit)}
				p.configureListener("health_check: {interval: 20ms, timeout: 1m}, upstreams: [{address: '%s'}]", startUpstream(t, answering("a")))
				p.start("--config", p.path("percore.yaml"), "--access-log", p.path("log"))
				crowd(t, p.addr, sized(clients, limit), func() {
					p.awaitLog("clients are waiting.*too many open files")
					status, _ := p.get("/healthz", nil)
					assert.Equal(t, http.StatusOK, status)
					assert.Positive(t, p.metric("accept_errors_total", ""))
					p.reload("reloaded")
				})
				assert.NotRegexp(t, "is down|cannot reopen|cannot connect", p.stderr.String())
			})
		})
	}
}

func TestProxyKeepsRoomForAListenerBehindAnother(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.env = []string{descriptorsEnv + "=128"}
		p.configure(`listeners:
- {address: '127.0.0.1:0', upstreams: [{address: 'unix:%s'}]}
- {address: 'unix:%[1]s', upstreams: [{address: '%s'}]}`, p.path("inner"), startUpstream(t, answering("a")))
		p.start("--config", p.path("percore.yaml"))
		crowd(t, p.addr, 150, func() { p.awaitLog("clients are waiting") })
	})
}

func TestProxyDoesNotBlameAnUpstreamForItsOwnPorts(t *testing.T) {
	eachIsolatedProxy(t, func(t *testing.T, p *proxyProgram) {
		const ports, upstream = 4, "127.0.0.1:81"
		upstreamAt(t, upstream, answering("a"))
		p.configure("listeners: [{address: 'unix:%s', connect_timeout: 200ms, upstreams: [{address: '%s'}],"+
			"health_check: {interval: 10ms, timeout: 1m, down_after: 1}}]", p.path("front"), upstream)
		if err := os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", fmt.Appendf(nil, "40000 %d", 40000+ports-1), 0); err != nil {
			t.Skip("cannot narrow the range of ports:", err)
		}
		p.launch("--config", p.path("percore.yaml"), "--admin", "127.0.0.1:82")
		p.awaitLog("admin endpoint")
		p.admin = "127.0.0.1:82"
		for range ports + 2 {
			dialPeer(t, "unix:"+p.path("front"))
		}
		assert.Contains(t, p.awaitClosed("no_resources").Error, "cannot assign requested address")
		assert.Equal(t, 1, p.metric("upstream_up", ""))
		assert.Zero(t, p.metric("upstream_connect_failures_total", ""))
		assert.NotContains(t, p.stderr.String(), "is down")
	})
}

// freeze stops the program for d, and calls meanwhile once it stands still.
func (p *proxyProgram) freeze(d time.Duration, meanwhile func()) {
	p.signal(syscall.SIGSTOP)
	p.until("it to stop", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.cmd.Process.Pid))
		return strings.Contains(string(stat), ") T ")
	})
	meanwhile()
	time.Sleep(d)
	p.signal(syscall.SIGCONT)
}

func TestProxyDoesNotBlameAnUpstreamForItsOwnStall(t *testing.T) {
	eachProxyAtOnce(t, func(t *testing.T, p *proxyProgram) {
		var probes atomic.Int64
		upstream := startUpstream(t, func(peerConn) { probes.Add(1) })
		p.serve("health_check: {interval: 1ms, timeout: 50ms, down_after: 1}, upstreams: [{address: '%s'}]", upstream)
		for range 8 {
			p.freeze(60*time.Millisecond, func() {})
			before := probes.Load()
			p.until("more probes", func() bool { return probes.Load() > before+2 })
		}
		assert.NotContains(t, p.stderr.String(), "is down")
	})
}
