package net_test

import (
	"context"
	"io"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
)

func TestBrokenSeesAResetBehindUnreadBytes(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for _, size := range []int{10, 50_000} {
			for _, read := range []int{0, 1} {
				client, server := streamPair(t, task, "tcp")
				defer server.Close()
				mustAwait(t, task, client.Write(pattern.At(0, size)))
				mustAwait(t, task, server.Read(make([]byte, read)))
				broken := core.Spawn(task, server.Broken())
				letCoreTurn(t, task)
				require.False(t, broken.Finished())
				require.NoError(t, client.Reset())
				assert.ErrorIs(t, failureOf(t, task, broken.Join()), syscall.ECONNRESET)
				assert.ErrorIs(t, failureOf(t, task, server.Broken()), syscall.ECONNRESET)
				assert.ErrorIs(t, failureOf(t, task, server.Write([]byte("x"))), syscall.ECONNRESET)
				received, err := receivePattern(server, read).Await(task)
				assert.ErrorIs(t, err, syscall.ECONNRESET)
				assert.Equal(t, size, received)
			}
		}
	})
}

func TestBrokenRestsThroughAHalfClose(t *testing.T) {
	contract.RunConfig(t, core.Config{Spin: -1}, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer server.Close()
		broken := core.Spawn(task, server.Broken())
		mustAwait(t, task, client.CloseWrite())
		awaitQuietCore(t, task)
		require.False(t, broken.Finished())
		require.NoError(t, client.Reset())
		assert.ErrorIs(t, failureOf(t, task, broken.Join()), syscall.EPIPE)
		assert.Equal(t, io.EOF, failureOf(t, task, server.Peek(1)), "the stream was whole")
	})
}

func TestBrokenEndsOnCancelAndClose(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer client.Close()
		cx := future.ContextOf(task)
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			broken := *server.Broken()
			early := broken.Poll(cx).Ready
			broken.Cancel()
			if early || broken.Poll(cx).Err != context.Canceled {
				t.Error("it did not wait until it was cancelled")
			}
		}))
		server, err := mustAwait(t, task, server.Detach()).Attach(task)
		require.NoError(t, err)

		broken := core.Spawn(task, server.Broken())
		letCoreTurn(t, task)
		assert.ErrorContains(t, failureOf(t, task, server.Broken()), "one at a time")
		assert.ErrorContains(t, failureOf(t, task, server.Detach()), "one at a time")
		require.NoError(t, server.Close())
		assert.ErrorIs(t, failureOf(t, task, broken.Join()), net.ErrClosed)
	})
}
