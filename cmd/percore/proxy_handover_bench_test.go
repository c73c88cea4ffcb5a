package main

import (
	"io"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
)

// BenchmarkHandover replaces a proxy that has 5,000 connections, once an iteration.
//
// It reports the longest time from starting the successor until the predecessor has
// exited, and from the predecessor's last accept to its last batch. For the pause,
// one connection in 100 asks for an echo every 5 ms; the slowest answer is reported
// beside that of an equally long time without a hand-over. PERCORE_BACKEND applies.
func BenchmarkHandover(b *testing.B) {
	const connections, oneIn, askEvery = 5000, 100, 5 * time.Millisecond
	p := newProxyProgram(b, chosenBackend(b))
	p.configureListener("upstreams: [%s]", startUpstream(b, answering("a")))
	p.start(p.configured()...)

	var slowest atomic.Int64
	var stopped atomic.Bool
	var askers sync.WaitGroup
	clients := make([]peerConn, connections)
	for i := range clients {
		clients[i] = dialPeer(b, p.addr)
		mustAsk(b, clients[i])
		require.NoError(b, clients[i].SetDeadline(time.Time{}))
	}
	for some := range slices.Chunk(clients, oneIn) {
		askers.Go(func() {
			for answer := make([]byte, 2); !stopped.Load(); time.Sleep(askEvery) {
				began := time.Now()
				_, err := some[0].Write([]byte("\n"))
				if err == nil {
					_, err = io.ReadFull(some[0], answer)
				}
				if !assert.NoError(b, err) {
					return
				}
				for took, was := int64(time.Since(began)), slowest.Load(); took > was && !slowest.CompareAndSwap(was, took); {
					was = slowest.Load()
				}
			}
		})
	}

	var whole, moving, pause, usual time.Duration
	for b.Loop() {
		old := p
		p = old.sibling()
		slowest.Store(0)
		began := time.Now()
		p.launch(p.configured()...)
		require.Zero(b, old.exitStatus())
		took := time.Since(began)
		whole, pause = max(whole, took), max(pause, time.Duration(slowest.Swap(0)))
		said := old.awaitLog(`"handed over" .*connections=(\d+) took=(\S+)`)
		require.Equal(b, strconv.Itoa(connections), said[1])
		d, err := time.ParseDuration(said[2])
		require.NoError(b, err)
		time.Sleep(took)
		moving, usual = max(moving, d), max(usual, time.Duration(slowest.Load()))
	}
	stopped.Store(true)
	askers.Wait()
	for _, client := range clients {
		require.NoError(b, client.SetDeadline(time.Now().Add(patience)))
		require.Equal(b, "a", mustAsk(b, client))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(whole.Seconds()*1000, "ms-start-to-exit")
	b.ReportMetric(moving.Seconds()*1000, "ms-moving")
	b.ReportMetric(pause.Seconds()*1000, "ms-longest-pause")
	b.ReportMetric(usual.Seconds()*1000, "ms-slowest-otherwise")
}

func chosenBackend(b *testing.B) core.Backend {
	rt, err := core.Start(core.Config{Cores: 1})
	require.NoError(b, err)
	require.NoError(b, rt.Shutdown(b.Context()))
	return rt.Backend().Name
}
