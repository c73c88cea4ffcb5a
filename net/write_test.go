package net_test

import (
	"bytes"
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
)

// narrowPair returns a connection that cannot take pattern.Longest bytes unread.
func narrowPair(t *testing.T, task *core.Task) (client, server *net.Conn) {
	t.Helper()
	client, server = streamPair(t, task, "tcp")
	require.NoError(t, client.SetWriteBuffer(64<<10))
	require.NoError(t, server.SetReadBuffer(128<<10))
	return client, server
}

func TestInterruptedWriteCountsExactlyWhatItSent(t *testing.T) {
	for name, test := range map[string]struct {
		interrupt func(*net.Conn, *core.JoinHandle[int])
		want      error
	}{
		"abort":    {func(_ *net.Conn, h *core.JoinHandle[int]) { h.Abort() }, context.Canceled},
		"deadline": {func(c *net.Conn, _ *core.JoinHandle[int]) { _ = c.SetWriteDeadline(time.Now()) }, os.ErrDeadlineExceeded},
		"close":    {func(c *net.Conn, _ *core.JoinHandle[int]) { _ = c.Close() }, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				client, server := narrowPair(t, task)
				defer server.Close()
				p := bytes.Clone(pattern.At(0, pattern.Longest))
				writer := core.Spawn(task, client.Write(p))
				letCoreTurn(t, task)
				test.interrupt(client, writer)
				sent, err := writer.Join().Await(task)
				clear(p) // the kernel must have let go of it
				require.ErrorIs(t, err, test.want)
				assert.Positive(t, sent)
				_ = client.Close()
				assert.Equal(t, sent, mustAwait(t, task, receivePattern(server, 0)))
			})
		})
	}
}

func TestWriteCancelledBeforeItsFirstPollSendsNothing(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer server.Close()
		write := client.Write([]byte("never"))
		write.Cancel()
		assert.Equal(t, context.Canceled, failureOf(t, task, write))
		require.NoError(t, client.Close())
		assert.Zero(t, mustAwait(t, task, receivePattern(server, 0)))
	})
}

func TestShortSendsUnderSignalsAreNoError(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		client, server := narrowPair(t, task)
		defer closeStreams(client, server)
		done, stopped, thread := make(chan struct{}), make(chan struct{}), unix.Gettid()
		defer func() { close(done); <-stopped }() //percore:ok the test means to hold the core
		go func() {
			defer close(stopped)
			for {
				select {
				case <-done:
					return
				case <-time.After(50 * time.Microsecond):
					assert.NoError(t, unix.Tgkill(os.Getpid(), thread, unix.SIGURG))
				}
			}
		}()
		size := shortened(16 << 20)
		writer := sendPattern(task, client, size)
		assert.Equal(t, size, mustAwait(t, task, receivePattern(server, 0)))
		mustAwait(t, task, writer.Join())
	})
}

func TestWriteVectorSendsMorePartsThanOneCallTakes(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := narrowPair(t, task)
		defer closeStreams(client, server)
		var parts [][]byte
		size := 0
		for i := range 5000 {
			parts = append(parts, pattern.At(size, i%400)) // some are empty
			size += i % 400
		}
		given := slices.Clone(parts)
		reader := core.Spawn(task, receivePattern(server, 0))
		assert.Zero(t, mustAwait(t, task, client.WriteVector([][]byte{nil, {}})))
		assert.Equal(t, size, mustAwait(t, task, client.WriteVector(parts)))
		assert.Equal(t, given, parts)
		mustAwait(t, task, client.CloseWrite())
		assert.Equal(t, size, mustAwait(t, task, reader.Join()))
	})
}

func TestQueuedWriteCannotReachTheNextOwnerOfItsDescriptor(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "unix") // which connects without a turn of the loop
		defer ln.Close()
		for range 50 {
			old, oldPeer := connectThrough(t, task, ln)
			write := old.Write([]byte("stale"))
			first := write.Poll(future.ContextOf(task))
			require.NoError(t, old.Close())
			fresh, freshPeer := connectThrough(t, task, ln)
			if !first.Ready {
				_ = failureOf(t, task, write) // either outcome is right
			}
			mustAwait(t, task, fresh.Write([]byte("fresh")))
			require.Equal(t, "fresh", string(mustAwait(t, task, freshPeer.Peek(5))))
			closeStreams(oldPeer, fresh, freshPeer)
		}
	})
}
