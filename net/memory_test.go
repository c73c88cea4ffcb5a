package net_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/pattern"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// heapOfAStalledReader returns the heap that each of n connections takes when it
// reads one byte and stops, while its peer sends on.
func heapOfAStalledReader(t testing.TB, task *core.Task, n int) int {
	ln := listenLoopback(t, task, "tcp")
	defer ln.Close()
	before := liveHeap()
	for range n {
		client, server := connectThrough(t, task, ln)
		defer closeStreams(client, server)
		require.NoError(t, server.SetReadBuffer(256<<10))
		reader := core.Spawn(task, server.Read(make([]byte, 1)))
		mustAwait(t, task, core.Sleep(time.Microsecond))
		_, _ = core.Timeout(time.Millisecond, client.Write(pattern.At(0, min(200_000, pattern.Longest)))).Await(task) // as much as fits
		mustAwait(t, task, reader.Join())
	}
	letCoreTurn(t, task)
	return (liveHeap() - before) / n
}

func TestStalledReaderLeavesTheBytesInTheKernel(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		assert.Less(t, heapOfAStalledReader(t, task, 100), 64<<10)
	})
}

func BenchmarkStalledReaders(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			require.NoError(b, core.Run(context.Background(), core.Config{Cores: 1, StallThreshold: -1}, func(task *core.Task) error {
				for b.Loop() {
					b.ReportMetric(float64(heapOfAStalledReader(b, task, n)), "heap-B/conn")
				}
				return nil
			}))
		})
	}
}

func TestLongReadFullAllocatesNothing(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes a sync.Pool forget")
	}
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer closeStreams(client, server)
		sendPattern(task, client, 1<<40)
		buf, offset := make([]byte, 100_000), 0
		var failure error
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			n, err := server.ReadFull(buf).Await(task)
			failure = errors.Join(failure, err, pattern.Check(offset, buf[:n]))
			offset += n
		}))
		require.NoError(t, failure)
	})
}
