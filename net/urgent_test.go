package net_test

import (
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

func TestBytesBehindUrgentDataArriveAmidSignals(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		var done atomic.Bool
		defer done.Store(true)
		go func(thread int) {
			for !done.Load() {
				_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG) // which Go takes for a hint to preempt
			}
		}(unix.Gettid())
		// A connection's first read takes another path than its later ones.
		for range shortened(50) {
			client, server := streamPair(t, task, "tcp")
			for range 4 {
				withDescriptor(t, client, func(sys int) { require.NoError(t, unix.Send(sys, []byte("a!"), unix.MSG_OOB)) })
				sendAtOnce(t, client, []byte("b"))
				require.Equal(t, "ab", string(mustAwait(t, task, server.Peek(2))))
				server.Discard(2)
			}
			closeStreams(client, server)
		}
	})
}
