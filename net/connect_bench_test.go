package net_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
)

// BenchmarkDialAndAccept measures the making of a connection, both ends on one core.
func BenchmarkDialAndAccept(b *testing.B) {
	require.NoError(b, core.Run(context.Background(), core.Config{Cores: 1}, func(task *core.Task) error {
		ln := listenLoopback(b, task, "tcp")
		defer ln.Close()
		b.ReportAllocs()
		for b.Loop() {
			client, server := connectThrough(b, task, ln)
			_ = client.Reset() // which leaves no port in TIME_WAIT
			_ = server.Close()
		}
		return nil
	}))
}
