package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/proxy"
)

const patience = time.Minute

// A recorder is a log whose records a test takes one by one. Until it does, the log blocks.
type recorder struct {
	slog.Handler
	records chan map[string]string
	over    <-chan struct{}
}

func newRecorder(t *testing.T) recorder {
	return recorder{slog.NewTextHandler(io.Discard, nil), make(chan map[string]string), t.Context().Done()}
}

func (r recorder) Handle(_ context.Context, record slog.Record) error {
	fields := map[string]string{"msg": record.Message}
	for attr := range record.Attrs {
		fields[attr.Key] = attr.Value.String()
	}
	select {
	case r.records <- fields:
	case <-r.over:
	}
	return nil
}

func (r recorder) next(t *testing.T) map[string]string {
	t.Helper()
	select {
	case fields := <-r.records:
		return fields
	case <-time.After(patience):
		require.FailNow(t, "nothing was logged")
		return nil
	}
}

var quiet = proxy.Options{Logger: slog.New(slog.DiscardHandler)}

func configFor(backend core.Backend, l proxy.Listener) proxy.Config {
	l.Address = "127.0.0.1:0"
	return proxy.Config{Backend: backend, Cores: 2, Listeners: []proxy.Listener{l}}
}

func poolOf(t *testing.T, servers ...net.Listener) (pool proxy.Pool) {
	for _, ln := range servers {
		t.Cleanup(func() { ln.Close() })
		pool.Upstreams = append(pool.Upstreams, proxy.Upstream{Address: ln.Addr().String()})
	}
	pool.HealthCheck.Mode = proxy.HealthOff
	return pool
}

func run(t *testing.T, config proxy.Config, options proxy.Options) *proxy.Proxy {
	p, err := proxy.New(config, options)
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { _ = p.Run(context.Background()) }) // Close gives the same error
	t.Cleanup(func() {
		assert.NoError(t, p.Close())
		running.Wait()
	})
	return p
}

// socketIn returns the address of a Unix socket in an empty directory.
func socketIn(t *testing.T) string {
	dir, err := os.MkdirTemp("", "proxy") // t.TempDir is too long for a socket's path
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return "unix:" + dir + "/s"
}

func startEcho(t *testing.T) net.Listener {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() {
		for {
			conn, err := ln.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 128))
			}()
		}
	}()
	return ln
}

func TestEstablishedRelayNeedsNoCoroutineAndAllocatesNothing(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		p := run(t, configFor(backend, proxy.Listener{Pool: poolOf(t, startEcho(t))}), quiet)
		var conn net.Conn
		message := make([]byte, 128)
		roundTrip := func() {
			_, err := conn.Write(message)
			if err == nil {
				_, err = io.ReadFull(conn, message)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		const clients = 50
		before := runtime.NumGoroutine()
		for range clients {
			var err error
			conn, err = net.Dial("tcp", p.Addrs()[0].String())
			require.NoError(t, err)
			defer conn.Close()
			roundTrip()
		}
		// The echo server has one for each client.
		assert.Less(t, runtime.NumGoroutine()-before, clients+clients/2)
		// A probe allocates, and on a slow machine one may fall into a run.
		assert.Zero(t, min(testing.AllocsPerRun(200, roundTrip), testing.AllocsPerRun(200, roundTrip), testing.AllocsPerRun(200, roundTrip)))
	})
}

func TestRouterChoosesAnAddressOrItsMistakeEndsOneClient(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		server := poolOf(t, startServer("server")).Upstreams[0].Address
		router := func(t *core.Task, client *proxy.Client) (proxy.Target, error) {
			line, err := client.Conn.ReadUntil('\n', 100).Await(t)
			route, address, _ := strings.Cut(strings.TrimSpace(string(line)), ",")
			switch route {
			case "panic":
				panic("oops")
			case "fail":
				err = errors.New("not welcome")
			}
			return proxy.Target{Route: route, Address: address}, err
		}
		access := newRecorder(t)
		p := run(t, configFor(backend, proxy.Listener{Router: router}), proxy.Options{Logger: quiet.Logger, AccessLog: access})
		for line, cause := range map[string]string{
			"":            "",
			"panic":       "panicked",
			"fail":        "not welcome",
			"other":       `"other", which is not the name of a route`,
			"x," + server: "both a route and an address",
			",nonsense":   "want host:port",
		} {
			assert.Empty(t, request(p.Addrs()[0], line+"\n"))
			record := access.next(t)
			assert.Equal(t, "no_route", record["reason"], line)
			assert.Contains(t, record["error"], cause)
		}
		assert.Equal(t, "server got the rest", request(p.Addrs()[0], ","+server+"\nthe rest"))
		assert.Equal(t, server, access.next(t)["upstream"])
	})
}

func TestRouterThatWaitsForAClientTimesOut(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		router := func(t *core.Task, client *proxy.Client) (proxy.Target, error) {
			_, err := client.ServerName(t)
			return proxy.Target{}, err
		}
		access := newRecorder(t)
		config := configFor(backend, proxy.Listener{Router: router, HandshakeTimeout: 10 * time.Millisecond})
		p := run(t, config, proxy.Options{Logger: quiet.Logger, AccessLog: access})
		conn, err := net.Dial("tcp", p.Addrs()[0].String())
		require.NoError(t, err)
		defer conn.Close()
		assert.Equal(t, "handshake_timeout", access.next(t)["reason"])
	})
}

func TestBalancerIsAskedAgainWithoutTheUpstreamThatFailed(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		pool := poolOf(t, startServer("good"))
		good, absent := pool.Upstreams[0].Address, socketIn(t)
		pool.Upstreams = append(pool.Upstreams, proxy.Upstream{Address: absent})
		asked := make(chan []proxy.Candidate, 2)
		pool.Balancer = func(_ *proxy.Client, candidates []proxy.Candidate) int {
			asked <- candidates
			return len(candidates) - 1
		}
		p := run(t, configFor(backend, proxy.Listener{Pool: pool}), quiet)
		require.Equal(t, "good got hello", request(p.Addrs()[0], "hello"))
		assert.Len(t, <-asked, 2)
		assert.Equal(t, []proxy.Candidate{{Upstream: proxy.Upstream{Address: good, Weight: 1}}}, <-asked)
	})
}

func TestBlockedLogsHoldNoClientUp(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		access, events := newRecorder(t), newRecorder(t)
		config := configFor(backend, proxy.Listener{Pool: poolOf(t, startServer("server"))})
		p := run(t, config, proxy.Options{Logger: slog.New(events), AccessLog: access})
		for range 20 {
			require.Equal(t, "server got hello", request(p.Addrs()[0], "hello"))
		}
		assert.Equal(t, "finished", access.next(t)["reason"])
	})
}

func TestNewWaitsForAPredecessorToReleaseTheAddress(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		predecessor := startServer("predecessor")
		config := configFor(backend, proxy.Listener{Pool: poolOf(t, startServer("successor"))})
		config.Listeners[0].Address = predecessor.Addr().String()
		events := newRecorder(t)
		go func() {
			<-events.records // the start-up line, which comes just before the first attempt
			time.Sleep(20 * time.Millisecond)
			predecessor.Close()
		}()
		p := run(t, config, proxy.Options{Logger: slog.New(events)})
		assert.Equal(t, "successor got hello", request(p.Addrs()[0], "hello"))
	})
}

func TestClosedProxyRefusesUse(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		config := configFor(backend, proxy.Listener{Pool: poolOf(t, startServer("server"))})
		config.Listeners[0].Address = socketIn(t)
		p, err := proxy.New(config, quiet)
		require.NoError(t, err)
		require.NoError(t, p.Close())
		assert.NoFileExists(t, p.Addrs()[0].String())
		assert.NoError(t, p.Close())
		assert.ErrorIs(t, p.Run(t.Context()), proxy.ErrStopped)
		assert.ErrorIs(t, p.ReopenLog(), proxy.ErrStopped)
		_, err = p.Reload(config)
		assert.ErrorIs(t, err, proxy.ErrStopped)
	})
}

func TestRoutersTargetCannotLoop(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		var asked atomic.Int64
		router := func(_ *core.Task, client *proxy.Client) (proxy.Target, error) {
			asked.Add(1)
			return proxy.Target{Address: fmt.Sprint("localhost:", client.Destination.Port())}, nil
		}
		access := newRecorder(t)
		p := run(t, configFor(backend, proxy.Listener{Router: router}), proxy.Options{Logger: quiet.Logger, AccessLog: access})
		assert.Empty(t, request(p.Addrs()[0], "hello"))
		assert.Equal(t, "no_upstream", access.next(t)["reason"])
		assert.EqualValues(t, 1, asked.Load())
	})
}

func TestLookUpOfARoutersTargetMayOutlastTheConnectTimeout(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		const timeout = 100 * time.Millisecond
		options := proxy.Options{Logger: quiet.Logger, AccessLog: newRecorder(t)}
		slow := sync.OnceFunc(func() { time.Sleep(3 * timeout) })
		options.Resolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
			slow()
			return nil, errors.New("the resolver's own verdict")
		}}
		router := func(*core.Task, *proxy.Client) (proxy.Target, error) {
			return proxy.Target{Address: "app.test:80"}, nil
		}
		p := run(t, configFor(backend, proxy.Listener{Router: router, Pool: proxy.Pool{ConnectTimeout: timeout}}), options)
		assert.Empty(t, request(p.Addrs()[0], "hello"))
		assert.Contains(t, options.AccessLog.(recorder).next(t)["error"], "the resolver's own verdict")
	})
}
