package net_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
)

func TestWriteFromTakesExactlyItsCount(t *testing.T) {
	const size = 2 << 20
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for _, network := range []string{"tcp", "unix"} {
			r := newRelayRig(t, task, network)
			defer closeStreams(r.client, r.a, r.b, r.upstream)
			sendPattern(task, r.client, size)
			reader := core.Spawn(task, receivePattern(r.upstream, 0))
			mustAwait(t, task, r.a.Peek(20_000))
			total := int64(0)
			for _, n := range []int64{0, 1, 30_000, 1<<20 + 3, 16 << 10, 5} {
				require.Equal(t, n, mustAwait(t, task, r.b.WriteFrom(r.a, n)))
				total += n
			}
			require.NoError(t, pattern.Check(int(total), mustAwait(t, task, r.a.Peek(100))))
			n, err := r.b.WriteFrom(r.a, size).Await(task)
			assert.Equal(t, io.ErrUnexpectedEOF, err)
			assert.Equal(t, size-total, n)
			mustAwait(t, task, r.b.CloseWrite())
			assert.Equal(t, size, mustAwait(t, task, reader.Join()))
		}
	})
}

func TestStoppedWriteFromLeavesTheRestInItsSource(t *testing.T) {
	const size = 4 << 20
	contract.RunConfig(t, core.Config{Spin: -1}, func(t *testing.T, task *core.Task) {
		for _, network := range []string{"tcp", "unix"} {
			for _, reset := range []bool{false, true} {
				client, src := streamPair(t, task, network)
				dst, sink := narrowPair(t, task)
				defer closeStreams(client, src, dst, sink)
				sendPattern(task, client, size)
				copying := dst.WriteFrom(src, size)
				handle := core.Spawn(task, copying)
				awaitQuietCore(t, task)
				require.False(t, handle.Finished())
				if reset {
					require.NoError(t, sink.Reset())
					failure, ok := errors.AsType[*net.OpError](failureOf(t, task, handle.Join()))
					require.True(t, ok)
					assert.Equal(t, "write", failure.Op)
				} else {
					handle.Abort()
					assert.Equal(t, context.Canceled, failureOf(t, task, handle.Join()))
				}
				assert.Equal(t, size, mustAwait(t, task, receivePattern(src, int(copying.Sent()))))
			}
		}
	})
}
