package proxy

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	stdnet "net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

// countingEcho returns the address of an echo server, and its count of connections.
func countingEcho(t testing.TB) (string, *atomic.Int64) {
	ln, err := stdnet.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { ln.Close() })
	accepted := new(atomic.Int64)
	go func() {
		for {
			conn, err := ln.Accept()
			if err != nil {
				return
			}
			accepted.Add(1)
			go func() {
				defer conn.Close()
				_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 16))
			}()
		}
	}()
	return ln.Addr().String(), accepted
}

// manyRoutes returns a listener with a default pool and n routes, all to upstream.
func manyRoutes(backend core.Backend, n int, upstream string, check HealthCheck) Config {
	pool := Pool{Upstreams: []Upstream{{Address: upstream}}, HealthCheck: check}
	l := Listener{Address: "127.0.0.1:0", Pool: pool}
	for i := range n {
		l.Routes = append(l.Routes, Route{ServerNames: []string{fmt.Sprintf("host%d.test", i)}, Pool: pool})
	}
	return Config{Backend: backend, Cores: 1, Listeners: []Listener{l}}
}

func serve(t testing.TB, config Config) *Proxy {
	p, err := New(config, Options{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	require.NoError(t, p.begin())
	return p
}

// probesPerInterval watches an upstream that so many routes share.
func probesPerInterval(t testing.TB, routes, intervals int) float64 {
	const interval = 20 * time.Millisecond
	upstream, probes := countingEcho(t)
	serve(t, manyRoutes(core.Auto, routes, upstream, HealthCheck{Interval: interval}))
	start, before := time.Now(), probes.Load()
	time.Sleep(time.Duration(intervals) * interval)
	for probes.Load() == before {
		time.Sleep(interval)
	}
	return float64(probes.Load()-before) / (float64(time.Since(start)) / float64(interval))
}

func TestRoutesShareAProbe(t *testing.T) {
	assert.Less(t, probesPerInterval(t, 200, 10), 10.0)
}

func BenchmarkSharedProbe(b *testing.B) {
	for _, routes := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(routes), func(b *testing.B) {
			b.ReportMetric(probesPerInterval(b, routes, 50), "probes/interval")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// keptPerConnection returns the heap that stays for each connection that
// outlives a reload of so many routes.
func keptPerConnection(t testing.TB, backend core.Backend, routes int) float64 {
	const reloads = 8
	upstream, _ := countingEcho(t)
	config := manyRoutes(backend, routes, upstream, HealthCheck{Interval: time.Hour})
	p := serve(t, config)
	connectAndReload := func() {
		conn, err := stdnet.Dial("tcp", p.Addrs()[0].String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		message := []byte("not TLS")
		_, err = conn.Write(message)
		require.NoError(t, err)
		_, err = io.ReadFull(conn, message)
		require.NoError(t, err)
		_, err = p.Reload(config)
		require.NoError(t, err)
	}
	heap := func() float64 {
		runtime.GC()
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	connectAndReload()
	before := heap()
	for range reloads {
		connectAndReload()
	}
	after := heap()
	runtime.KeepAlive(config)
	return (after - before) / reloads
}

func TestConnectionKeepsOnlyItsOwnRoute(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		const routes = 500 // each takes several hundred bytes
		assert.Less(t, keptPerConnection(t, backend, routes), routes*150.0)
	})
}

func BenchmarkConnectionOutlivesReload(b *testing.B) {
	for _, routes := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(routes), func(b *testing.B) {
			b.ReportMetric(keptPerConnection(b, core.Auto, routes), "kept-B/conn")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkEveryUpstreamRefuses times one client's way through a pool that has failed.
func BenchmarkEveryUpstreamRefuses(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			pool := Pool{HealthCheck: HealthCheck{Mode: HealthPassive}}
			dir := b.TempDir()
			for i := range n {
				pool.Upstreams = append(pool.Upstreams, Upstream{Address: fmt.Sprintf("unix:%s/%d", dir, i), Weight: 1000 - i%2})
			}
			p := serve(b, Config{Cores: 1, Listeners: []Listener{{Address: "127.0.0.1:0", Pool: pool}}})
			for b.Loop() {
				conn, err := stdnet.Dial("tcp", p.Addrs()[0].String())
				if err == nil {
					_, err = io.ReadAll(conn)
					conn.Close()
				}
				require.ErrorContains(b, err, "reset")
			}
		})
	}
}

func weightedPool(balance Balance, weights ...int) *pool {
	config := Pool{Balance: balance}
	for i, weight := range weights {
		config.Upstreams = append(config.Upstreams, Upstream{Address: fmt.Sprint("unix:/", i), Weight: weight})
	}
	p := newPool("", "", config.withDefaults(), func(key upstreamKey) *upstream { return newUpstream(key, 2, nil, realClock) })
	p.muster()
	return p
}

func TestSearchYieldsEachServerOnceAndHealthyOnesFirst(t *testing.T) {
	for _, balance := range []Balance{RoundRobin, LeastConnections} {
		for downEvery := 1; downEvery < 14; downEvery++ {
			p := weightedPool(balance, 1000, 1, 7, 999, 3, 3, 50, 1, 1, 2, 600, 4)
			for i := 0; i < len(p.upstreams); i += downEvery {
				p.upstreams[i].servers[0].down.Store(true)
			}
			for range 50 {
				seen, sawDown := map[*server]bool{}, false
				search := p.search(0)
				for s := search.next(nil); s != nil; s = search.next(nil) {
					require.False(t, seen[s])
					require.False(t, sawDown && !s.down.Load())
					seen[s], sawDown = true, s.down.Load()
				}
				require.Len(t, seen, len(p.upstreams))
			}
		}
	}
}

func TestFirstChoicesFollowWeightsAndAllocateNothing(t *testing.T) {
	p := weightedPool(RoundRobin, 1000, 30, 10)
	first := func() *server {
		search := p.search(0)
		return search.next(nil)
	}
	shares := func(n int) map[string]int {
		counts := map[string]int{}
		for range n {
			counts[first().address]++
		}
		return counts
	}
	assert.Equal(t, map[string]int{"/0": 100, "/1": 3, "/2": 1}, shares(104))
	p.upstreams[0].servers[0].down.Store(true)
	assert.InDeltaMapValues(t, map[string]int{"/1": 3000, "/2": 1000}, shares(4000), 40)
	assert.Zero(t, testing.AllocsPerRun(100, func() { first() }))
}

type stuckHandler struct {
	slog.Handler
	until <-chan struct{}
}

func (h stuckHandler) Enabled(context.Context, slog.Level) bool {
	<-h.until
	return false
}

func TestAccessLogCountsWhatItsQueueCannotHold(t *testing.T) {
	released := make(chan struct{})
	log := newAccessLog(stuckHandler{until: released}, slog.New(slog.DiscardHandler), realClock)
	defer log.close()
	defer close(released)
	for range accessQueueLen + 10 {
		log.add(new(connection), finished, nil)
	}
	assert.InDelta(t, 10, log.dropped.Load(), 1) // the writer may hold one
}
