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
		client, server := streamPair(t, task, "tcp")
		defer closeStreams(client, server)
		var done atomic.Bool
		defer done.Store(true)
		go func(thread int) {
			for !done.Load() {
				_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG) // which Go takes for a hint to preempt
			}
		}(unix.Gettid())
		for range shortened(1000) {
			withDescriptor(t, client, func(sys int) { require.NoError(t, unix.Send(sys, []byte("a!"), unix.MSG_OOB)) })
			sendAtOnce(t, client, []byte("b"))
			require.Equal(t, "ab", string(mustAwait(t, task, server.Peek(2))))
			server.Discard(2)
		}
	})
}
