package net_test

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
)

func threadCPU(t testing.TB) time.Duration {
	var usage unix.Rusage
	require.NoError(t, unix.Getrusage(unix.RUSAGE_THREAD, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkPacedEcho reports the share of a CPU that a core takes to serve one
// connection at a fixed rate, with spinning and without.
func BenchmarkPacedEcho(b *testing.B) {
	for _, rate := range []time.Duration{6000, 60_000} {
		for _, spin := range []time.Duration{0, -1} {
			b.Run(fmt.Sprintf("rate=%d/spin=%t", rate, spin == 0), func(b *testing.B) {
				require.NoError(b, core.Run(b.Context(), core.Config{Cores: 1, Spin: spin}, func(task *core.Task) error {
					conn, peer := withPeer(b, task)
					task.Go(echoStream(conn))
					start, before := time.Now(), threadCPU(b)
					_, err := core.SpawnBlocking(task, func(context.Context) (none struct{}, err error) {
						defer peer.Close()
						buf := make([]byte, 128)
						for i := time.Duration(0); i < time.Duration(b.N) && err == nil; i++ {
							for time.Since(start) < i*time.Second/rate { // a sleep is too coarse
							}
							_, _ = peer.Write(buf) // the read fails too
							_, err = io.ReadFull(peer, buf)
						}
						return none, err
					}).Join().Await(task)
					b.ReportMetric(100*float64(threadCPU(b)-before)/float64(time.Since(start)), "%CPU")
					return err
				}))
			})
		}
	}
}
