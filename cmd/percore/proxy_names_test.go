package main

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

const ownNameServer = "nameserver 127.0.0.1\n"

func TestProxyWaitsForTheSecondNameServer(t *testing.T) {
	if testing.Short() {
		t.Skip("the resolver waits 5 s for the first")
	}
	eachIsolatedProxy(t, func(t *testing.T, p *proxyProgram) {
		p.resolveWith("nameserver 127.0.0.9\n" + ownNameServer)
		silent, err := net.ListenPacket("udp", "127.0.0.9:53")
		require.NoError(t, err)
		defer silent.Close()
		serveZone(t, zone{names: map[string]string{"app.test.": "127.0.0.2"}})
		upstreamAt(t, "127.0.0.2:81", answering("a"))
		p.relayTo("app.test:81")
		assert.Equal(t, "a", mustAsk(t, dialPeer(t, p.addr)))
	})
}

func TestProxyStopsWhileItWaitsForANameServer(t *testing.T) {
	eachIsolatedProxy(t, func(t *testing.T, p *proxyProgram) {
		p.resolveWith(ownNameServer + "options timeout:30 attempts:5\n")
		silent, err := net.ListenPacket("udp", "127.0.0.1:53")
		require.NoError(t, err)
		defer silent.Close()
		stopAtQuery := func(p *proxyProgram, name string) {
			for query := make([]byte, 1500); !strings.Contains(string(query), name); {
				_, _, err := silent.ReadFrom(query)
				require.NoError(t, err)
			}
			p.signal(syscall.SIGTERM)
			assert.Zero(t, p.exitStatus())
		}
		p.serve("upstreams: [{address: '127.0.0.1:81'}]")
		p.configureListener("upstreams: [{address: 'reloading.test:81'}]")
		p.signal(syscall.SIGHUP)
		stopAtQuery(p, "reloading")

		starting := newProxyProgram(t, p.backend)
		starting.env = p.env
		starting.launch("--listen", "127.0.0.1:0", "--to", "starting.test:81")
		stopAtQuery(starting, "starting")
	})
}

func TestProxyKeepsEachFamilysLastAnswer(t *testing.T) {
	eachIsolatedProxy(t, func(t *testing.T, p *proxyProgram) {
		p.resolveWith(ownNameServer + "search corp.test\n")
		names := map[string]string{"app.corp.test.": "127.0.0.2 2001:db8::1"} // there is no route to the second
		served := serveZone(t, zone{names: names})
		upstreamAt(t, "127.0.0.2:81", answering("a"))
		p.serve("resolve_interval: 20ms, upstreams: [{address: 'app:81'}]")
		assert.Equal(t, map[string]int{"a": 8}, census(t, p.addr, 8))

		served.Store(&zone{names, dnsmessage.TypeA})
		p.awaitLog("cannot resolve")
		assert.Equal(t, map[string]int{"a": 8}, census(t, p.addr, 8))

		// An answer without addresses is no failure.
		served.Store(&zone{names: map[string]string{"app.corp.test.": "127.0.0.2"}})
		p.awaitMetric("upstream_addresses", "", 1)
	})
}

func TestProxyGivesEachAddressOfANameItsShareAndHealth(t *testing.T) {
	eachIsolatedProxy(t, func(t *testing.T, p *proxyProgram) {
		p.resolveWith(ownNameServer)
		served := serveZone(t, zone{names: map[string]string{"app.test.": "127.0.0.2 127.0.0.3 127.0.0.4"}})
		upstreamAt(t, "127.0.0.2:81", answering("a"))
		upstreamAt(t, "127.0.0.3:81", answering("b"))
		third := upstreamAt(t, "127.0.0.4:81", answering("c"))
		p.serve("resolve_interval: 20ms, health_check: {interval: 20ms, timeout: 1m}, upstreams: [{address: 'app.test:81'}]")
		assert.Equal(t, map[string]int{"a": 2, "b": 2, "c": 2}, census(t, p.addr, 6))
		assert.Equal(t, "app.test:81", p.awaitClosed("finished").Upstream)

		stopListening(t, third)
		p.awaitLog("upstream is down.*address=127.0.0.4:81")
		assert.Equal(t, map[string]int{"a": 3, "b": 3}, census(t, p.addr, 6))
		assert.Equal(t, 1, p.metric("upstream_addresses", `state="down"`))

		upstreamAt(t, "127.0.0.5:81", answering("d"))
		served.Store(&zone{names: map[string]string{"app.test.": "127.0.0.5 127.0.0.2"}})
		p.awaitLog("resolved.*127.0.0.5")
		assert.Equal(t, map[string]int{"a": 2, "d": 2}, census(t, p.addr, 4))
		assert.Equal(t, 1, p.metric("upstream_up", `upstream="app.test:81"`))
		assert.Equal(t, 16, p.metric("upstream_connects_total", ""))
	})
}

func TestProxyCutsALoop(t *testing.T) {
	eachIsolatedProxy(t, func(t *testing.T, p *proxyProgram) {
		p.resolveWith(ownNameServer)
		served := serveZone(t, zone{names: map[string]string{"self.test.": "127.0.0.1", "moves.test.": "127.0.0.2"}})
		upstreamAt(t, "127.0.0.2:82", answering("a"))
		upstreamAt(t, "127.0.0.2:86", answering("b"))
		listener := func(address string, upstreams ...string) string {
			return fmt.Sprintf("- {address: '%s', resolve_interval: 20ms, health_check: {mode: 'off'}, upstreams: [{address: '%s'}]}\n",
				address, strings.Join(upstreams, "'}, {address: '"))
		}
		p.configure("listeners:\n%s", listener("127.0.0.1:81", "self.test:81")+
			listener("127.0.0.1:82", "moves.test:82")+
			listener(":83", "self.test:84")+listener(":84", "self.test:83")+
			listener("127.0.0.1:85", "unix:"+p.path("loop"))+listener("unix:"+p.path("loop"), "self.test:85")+
			listener("127.0.0.1:86", "self.test:86", "127.0.0.2:86"))
		p.start("--config", p.path("percore.yaml"))
		assert.Equal(t, map[string]int{"a": 1}, census(t, "127.0.0.1:82", 1))
		served.Store(&zone{names: map[string]string{"self.test.": "127.0.0.1", "moves.test.": "127.0.0.1"}})
		p.awaitLog(`resolved name=moves.test addresses=\[127.0.0.1\]`)

		for _, address := range []string{"127.0.0.1:81", "127.0.0.1:82", "127.0.0.1:83", "127.0.0.1:85"} {
			before := p.metric("connections_total", "")
			_, err := askAt(address)
			assert.Error(t, err, address)
			p.awaitMetric("connections_open", "", 0)
			assert.LessOrEqual(t, p.metric("connections_total", "")-before, 4, address)
		}
		p.awaitLog("cutting a loop")
		assert.Equal(t, map[string]int{"b": 4}, census(t, "127.0.0.1:86", 4))
	})
}

func TestProxyServesADualStackNameThatListensOnOneFamily(t *testing.T) {
	eachIsolatedProxy(t, func(t *testing.T, p *proxyProgram) {
		p.resolveWith(ownNameServer)
		serveZone(t, zone{names: map[string]string{"app.test.": "127.0.0.2 ::1"}})
		upstreamAt(t, "127.0.0.2:81", answering("a"))
		for _, ipv6Off := range []string{"0", "1"} {
			if err := os.WriteFile("/proc/sys/net/ipv6/conf/lo/disable_ipv6", []byte(ipv6Off), 0); err != nil {
				t.Skip("cannot switch IPv6:", err)
			}
			for _, check := range []string{"mode: passive, interval: 1h", "mode: active, interval: 10ms, timeout: 1m"} {
				fresh := newProxyProgram(t, p.backend)
				fresh.env = p.env
				fresh.serve("health_check: {%s}, upstreams: [{address: 'app.test:81'}]", check)
				assert.Equal(t, map[string]int{"a": 8}, census(t, fresh.addr, 8))
				fresh.awaitMetric("upstream_addresses", `state="down"`, 1)
				assert.Equal(t, 1, fresh.metric("upstream_up", ""))
			}
		}
	})
}

func TestProxyTellsTheWildcardAddressesApart(t *testing.T) {
	eachIsolatedProxy(t, func(t *testing.T, p *proxyProgram) {
		requireIPv6(t)
		p.configure(`listeners:
- {address: '0.0.0.0:81', upstreams: [{address: '%s'}]}
- {address: '[::]:81', upstreams: [{address: '%s'}]}
- {address: '0.0.0.0:82', upstreams: [{address: '%[1]s'}]}
- {address: ':83', upstreams: [{address: '%[1]s'}]}`, startUpstream(t, answering("a")), startUpstream(t, answering("b")))
		p.start("--config", p.path("percore.yaml"), "--admin", "0.0.0.0:84")
		for address, name := range map[string]string{"127.0.0.1:81": "a", "[::1]:81": "b", "127.0.0.1:82": "a", "127.0.0.1:83": "a", "[::1]:83": "a"} {
			assert.Equal(t, map[string]int{name: 4}, census(t, address, 4), address)
		}
		assert.False(t, accepts("[::1]:82"))
		assert.False(t, accepts("[::1]:84"))
	})
}

func TestProxyTakesANameWithAFinalDotAsAbsolute(t *testing.T) {
	eachIsolatedProxy(t, func(t *testing.T, p *proxyProgram) {
		p.resolveWith(ownNameServer + "search corp.test\n")
		serveZone(t, zone{names: map[string]string{"db.": "127.0.0.2", "db.corp.test.": "127.0.0.3"}})
		upstreamAt(t, "127.0.0.2:81", answering("absolute"))
		upstreamAt(t, "127.0.0.3:81", answering("searched"))
		p.serve("upstreams: [{address: 'db.:81', weight: 2}, {address: 'db:81'}]")
		assert.Equal(t, map[string]int{"absolute": 2, "searched": 1}, census(t, p.addr, 3))
	})
}

func requireIPv6(t *testing.T) {
	ln, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("no IPv6:", err)
	}
	ln.Close()
}
