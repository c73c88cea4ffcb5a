package main

import (
	"io"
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

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/confine"
	"github.com/percore/percore/internal/testkit/testport"
)

func TestProxySaysInOneLineHowToGetIOUring(t *testing.T) {
	if !confine.Rerun(t, "docker") {
		return
	}
	p := newProxyProgram(t, core.Auto)
	p.relayTo(startUpstream(t, answering("a")))
	first, _, _ := strings.Cut(p.stderr.String(), "\n")
	assert.Regexp(t, `msg=starting backend=epoll cores=2 reason=".*io_uring.*" remedy=".+"$`, first)
	assert.Equal(t, "a", mustAsk(t, dialPeer(t, p.addr)))
}

func TestProxyFinishesTransfersAfterSIGTERM(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		const size = 4 << 20
		upstream := newRendezvous(t)
		address, _ := testport.Reserve(t)
		p.start("--listen", address, "--to", upstream.addr, "--drain-timeout", "1h")
		client, server := upstream.join(address)
		sent := make(chan error, 1)
		go func() { sent <- sendPattern(server, size, new(atomic.Int64)) }()

		p.signal(syscall.SIGTERM)
		p.awaitLog("draining connections=1 ")
		_, err := tryDial(address)
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		p.awaitReadiness(http.StatusServiceUnavailable)

		requirePattern(t, client, size)
		require.NoError(t, <-sent)
		client.Close()
		assert.Zero(t, p.exitStatus())
		assert.Equal(t, size, p.awaitClosed("finished").Out)
	})
}

func TestProxyResetsWhatIsLeftWhenItStops(t *testing.T) {
	for name, c := range map[string]struct {
		flags  string
		second bool
	}{
		"at the deadline":            {"--drain-timeout 100ms", false},
		"second signal in the drain": {"--drain-timeout 1h", true},
		"second signal in the delay": {"--drain-timeout 1h --shutdown-delay 1h", true},
	} {
		t.Run(name, func(t *testing.T) {
			eachProxy(t, func(t *testing.T, p *proxyProgram) {
				upstream := newRendezvous(t)
				p.relayTo(upstream.addr, strings.Fields(c.flags)...)
				client, server := upstream.join(p.addr)
				start := time.Now()
				p.signal(syscall.SIGINT)
				if c.second {
					p.awaitReadiness(http.StatusServiceUnavailable)
					p.signal(syscall.SIGTERM)
				}
				for _, conn := range []peerConn{client, server} {
					_, err := io.ReadAll(conn)
					assert.ErrorIs(t, err, syscall.ECONNRESET)
				}
				assert.True(t, c.second || time.Since(start) >= 100*time.Millisecond, "it did not wait for the deadline")
				assert.Zero(t, p.exitStatus())
				p.awaitClosed("shutdown")
			})
		})
	}
}

func TestProxyAcceptsUnreadyForTheShutdownDelay(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		upstream := startUpstream(t, answering("a"))
		p.relayTo(upstream, "--shutdown-delay", "1h")
		p.signal(syscall.SIGTERM)
		p.awaitReadiness(http.StatusServiceUnavailable)
		assert.Equal(t, map[string]int{"a": 4}, census(t, p.addr, 4))
		status, _ := p.get("/healthz", nil)
		assert.Equal(t, http.StatusOK, status)

		// With no connection, only the delay stands between the signal and the exit.
		idle := newProxyProgram(t, p.backend)
		idle.relayTo(upstream, "--shutdown-delay", "100ms", "--drain-timeout", "1h")
		start := time.Now()
		idle.signal(syscall.SIGTERM)
		assert.Zero(t, idle.exitStatus())
		assert.GreaterOrEqual(t, time.Since(start), 100*time.Millisecond)
	})
}

func TestProxyKeepsItsConfigWhenAReloadFails(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		a, b := startUpstream(t, answering("a")), startUpstream(t, answering("b"))
		p.serve("upstreams: [{address: '%s'}]", a)

		p.configureListener("idle_timout: 1s, upstreams: [{address: '%s'}]", b)
		p.reload("the old configuration stays")
		assert.Regexp(t, `percore.yaml:1: .*did you mean \\"idle_timeout`, p.stderr.String())

		// The last address is taken, which shows only after the one before it is bound.
		extra, _ := testport.Reserve(t)
		p.configure(`listeners:
- {name: main, address: '127.0.0.1:0', upstreams: [{address: '%s'}]}
- {address: '%s', upstreams: [{address: '%[1]s'}]}
- {address: '%[3]s', upstreams: [{address: '%[1]s'}]}`, b, extra, a)
		p.reload("address already in use")
		assert.False(t, accepts(extra))
		assert.Equal(t, map[string]int{"a": 4}, census(t, p.addr, 4))
	})
}

func TestProxyDropsNoClientWhileItReloads(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		upstreams := map[string]string{"a": startUpstream(t, answering("a")), "b": startUpstream(t, answering("b"))}
		p.serve("upstreams: [{address: '%s'}]", upstreams["a"])
		old := dialPeer(t, p.addr)
		mustAsk(t, old)

		var load sync.WaitGroup
		var stop atomic.Bool
		defer load.Wait()
		defer stop.Store(true)
		for range 4 {
			load.Go(func() {
				for range 2000 {
					if _, err := askAt(p.addr); !assert.NoError(t, err) || stop.Load() {
						return
					}
				}
			})
		}
		for i := range sized(10, 2) {
			name := []string{"b", "a"}[i%2]
			p.configureListener("upstreams: [{address: '%s'}]", upstreams[name])
			p.reload("reloaded")
			assert.Equal(t, map[string]int{name: 2}, census(t, p.addr, 2))
			assert.Equal(t, "a", mustAsk(t, old))
		}
	})
}

func TestProxyReloadAddsAndRemovesListeners(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		const config = "%slisteners: [{address: '%s', upstreams: [{address: '%s'}]}]"
		first, _ := testport.Reserve(t)
		second, _ := testport.Reserve(t)
		upstream := startUpstream(t, answering("a"))
		p.configure(config, "", first, upstream)
		p.start("--config", p.path("percore.yaml"))
		old := dialPeer(t, first)
		mustAsk(t, old)

		p.configure(config, "admin: {address: '127.0.0.1:0', remote_debug: true}\n", second, upstream)
		p.reload(`need a restart" settings=admin.remote_debug`)
		assert.False(t, accepts(first))
		assert.Equal(t, map[string]int{"a": 4}, census(t, second, 4))
		assert.Equal(t, "a", mustAsk(t, old))
	})
}

func TestProxyReopensARotatedAccessLog(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		awaitLines := func(name string, want int) {
			p.until("lines in "+name, func() bool {
				data, _ := os.ReadFile(p.path(name))
				return strings.Count(string(data), `"reason":"finished"}`+"\n") == want
			})
		}
		p.relayTo(startUpstream(t, answering("a")), "--access-log", p.path("log"))
		census(t, p.addr, 2)
		awaitLines("log", 2)
		require.NoError(t, os.Rename(p.path("log"), p.path("log.1")))
		p.reload("reloaded")
		census(t, p.addr, 3)
		awaitLines("log", 3)
		awaitLines("log.1", 2)
	})
}

func TestProxyAdminRoutes(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.relayTo(startUpstream(t, answering("abc")))
		p.awaitLog(`msg=starting backend=` + string(p.backend) + ` cores=2 reason=\S`)
		mustAsk(t, dialPeer(t, p.addr))
		p.awaitMetric("bytes_total", `direction="in"`, 2)
		p.awaitMetric("bytes_total", `direction="out"`, 5)
		assert.Equal(t, 1, p.metric("connections_open", ""))

		for path, want := range map[string]string{
			"/healthz":       "ok\n",
			"/readyz":        "ok\n",
			"/metrics":       `percore_backend_info{backend="` + string(p.backend) + `"} 1`,
			"/debug/percore": `"relay"`,
			"/debug/pprof/":  "goroutine",
		} {
			status, body := p.get(path, nil)
			assert.Equal(t, http.StatusOK, status, path)
			assert.Contains(t, body, want, path)

			status, _ = p.get(path, http.Header{"X-Forwarded-For": {"192.0.2.1"}})
			assert.Equal(t, strings.HasPrefix(path, "/debug"), status == http.StatusForbidden, path)
		}
		status, _ := p.get("/", nil)
		assert.Equal(t, http.StatusNotFound, status)
	})
}

func TestProxyFlagMistakesNameTheFlag(t *testing.T) {
	const valid = "--listen :8080 --to 127.0.0.1:8081 "
	for args, cause := range map[string]string{
		"":                                  "needs --listen ADDR and --to ADDR",
		"--listen 80:80 --to 10.0.0.1:8081": `--listen: "80:80": want host:port`,
		valid + "--to 127.0.0.1":            `--to: "127.0.0.1": want host:port`,
		valid + "--to localhost:8080":       "would loop",
		valid + "--listen :8082":            "for several listeners use --config",
		valid + "--idle-timeout 5":          "want a duration with a unit",
		valid + "--drain-timeout 0s":        "at once or never",
		valid + "--max-connections 1.5":     "want a whole number",
		valid + "--admin :8080":             `--admin: ":8080" is already taken by --listen`,
		valid + "--config percore.yaml":     "--listen cannot be used with --config",
		"--config absent.yaml":              "absent.yaml: no such file",
	} {
		status, stdout, stderr := invoke(t, strings.Fields("proxy --check "+args)...)
		assert.Equal(t, 1, status, args)
		assert.Empty(t, stdout, args)
		assert.Contains(t, stderr, cause, args)
	}
	status, stdout, _ := invoke(t, strings.Fields("proxy --check "+valid)...)
	assert.Zero(t, status)
	assert.Equal(t, "the configuration is valid\n", stdout)
}
