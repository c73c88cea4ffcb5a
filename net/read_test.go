package net_test

import (
	"context"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll/bufpool"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

func TestStreamsArriveWholeInBothDirections(t *testing.T) {
	const size = 3<<20 + 17
	for _, network := range []string{"tcp", "tcp6", "unix"} {
		t.Run(network, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				client, server := streamPair(t, task, network)
				defer closeStreams(client, server)
				assert.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
				assert.Equal(t, client.RemoteAddr().String(), server.LocalAddr().String())
				up, down := sendPattern(task, client, size), sendPattern(task, server, size)
				other := core.Spawn(task, receivePattern(client, 0))
				assert.Equal(t, size, mustAwait(t, task, receivePattern(server, 0)))
				assert.Equal(t, size, mustAwait(t, task, other.Join()))
				mustAwait(t, task, up.Join())
				mustAwait(t, task, down.Join())
			})
		})
	}
}

func TestReadsThatRaceATimerLoseNothing(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		conn, peer := withPeer(t, task)
		defer conn.Close()
		const piece = 7
		size := piece * shortened(3000)
		// The peer sends on when a read times out, so that bytes and cancels cross.
		nudge := make(chan struct{}, 1)
		defer close(nudge)
		w := contract.World(t)
		w.Go(func() {
			defer peer.Close()
			for sent := 0; sent < size; sent += piece {
				if sent%(5*piece) == 0 {
					w.Wait(world.Forever, nudge)
				}
				_, _ = peer.Write(pattern.At(sent, piece)) // the reader counts
			}
		})
		received, buf := 0, make([]byte, 16)
		for i := 0; ; i++ {
			n, err := core.Timeout(time.Duration(i%40)*time.Microsecond, conn.Read(buf)).Await(task)
			require.NoError(t, pattern.Check(received, buf[:n]))
			received += n
			if err == io.EOF {
				break
			} else if err != nil {
				require.ErrorIs(t, err, os.ErrDeadlineExceeded)
				require.Zero(t, n)
				if len(nudge) == 0 {
					nudge <- struct{}{}
				}
			}
		}
		assert.Equal(t, size, received)
	})
}

func TestCancelledReadsKeepWhatTheyGathered(t *testing.T) {
	reads := map[string]func(*net.Conn) future.Branch{
		"ReadFull":  func(c *net.Conn) future.Branch { return future.Case(c.ReadFull(make([]byte, 1<<20))) },
		"Peek":      func(c *net.Conn) future.Branch { return future.Case(c.Peek(1 << 20)) },
		"ReadUntil": func(c *net.Conn) future.Branch { return future.Case(c.ReadUntil('\n', 1<<20)) },
	}
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for name, read := range reads {
			for _, part := range []string{"half", strings.Repeat("long", bufpool.Size)} {
				client, server := streamPair(t, task, "tcp")
				reader := core.Spawn(task, future.Join(read(server)))
				mustAwait(t, task, client.Write([]byte(part)))
				awaitCondition(t, task, "all is gathered", func() bool { return len(server.Buffered()) == len(part) })
				reader.Abort()
				require.ErrorIs(t, failureOf(t, task, reader.Join()), context.Canceled, name)
				mustAwait(t, task, client.Write([]byte("\n")))
				assert.Equal(t, part+"\n", string(mustAwait(t, task, server.ReadUntil('\n', 1<<20))), name)
				closeStreams(client, server)
			}
		}
	})
}

func TestFailedBufferedReadsLeaveTheirBytes(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer closeStreams(client, server)
		mustAwait(t, task, client.Write([]byte("abcdef")))
		mustAwait(t, task, client.CloseWrite())

		assert.ErrorIs(t, failureOf(t, task, server.ReadUntil('f', 5)), net.ErrTooLong)
		assert.ErrorContains(t, failureOf(t, task, server.Peek(-1)), "negative count")
		assert.Equal(t, io.ErrUnexpectedEOF, failureOf(t, task, server.ReadUntil('\n', 100)))
		assert.Equal(t, io.ErrUnexpectedEOF, failureOf(t, task, server.ReadFull(make([]byte, 7))))
		assert.Equal(t, "ab", string(mustAwait(t, task, server.Peek(2))))
		assert.Panics(t, func() { server.Discard(7) })
		server.Discard(1)
		assert.Equal(t, "bc", string(mustAwait(t, task, server.ReadUntil('c', 2))))
		assert.Zero(t, mustAwait(t, task, server.Read(nil)))
		rest := mustAwait(t, task, server.Receive())
		assert.Equal(t, "def", string(rest.Bytes()))
		rest.Release()
		assert.Equal(t, io.EOF, failureOf(t, task, server.Peek(1)))
	})
}

// onDeepStack calls f under enough frames that the stack has to move.
func onDeepStack(frames int, f func()) byte {
	var ballast [512]byte
	ballast[frames%len(ballast)] = 1
	if frames == 0 {
		f()
	} else {
		onDeepStack(frames-1, f)
	}
	return ballast[frames/len(ballast)]
}

func TestLocalArraysSurviveAMovingStack(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer closeStreams(client, server)
		for round := range 5 {
			var in, out [300]byte
			copy(out[:], pattern.At(round, len(out)))
			read, write := server.ReadFull(in[:]), client.Write(out[:])
			require.False(t, read.Poll(future.ContextOf(task)).Ready)
			sent := write.Poll(future.ContextOf(task))
			onDeepStack(200<<round, runtime.GC)
			if !sent.Ready {
				mustAwait(t, task, write)
			}
			mustAwait(t, task, read)
			require.NoError(t, pattern.Check(round, in[:]))
		}
	})
}

func buffersInUse(task *core.Task) int {
	out, _ := reactorOf(task).Buffers.Usage()
	return out
}

func TestIdleConnectionsHoldNoBuffer(t *testing.T) {
	const stock = 4
	contract.RunConfig(t, core.Config{Buffers: stock}, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		for range 50 {
			client, server := connectThrough(t, task, ln)
			defer client.Close()
			task.Go(echoStream(server))
			pingStream(t, task, client)
		}
		awaitCondition(t, task, "only the kernel's stock is out", func() bool { return buffersInUse(task) <= stock })
	})
}

// awaitQuietCore waits until the core gets through a sleep without I/O or spinning.
func awaitQuietCore(t *testing.T, task *core.Task) {
	t.Helper()
	home := reactorOf(task)
	awaitCondition(t, task, "the core is quiet", func() bool {
		before := home.Operations + home.Entries
		mustAwait(t, task, core.Sleep(10*time.Millisecond))
		return home.Operations+home.Entries-before < 10
	})
}

func TestSlowReadersDoNotExhaustATinyPool(t *testing.T) {
	const stock, size = 4, 512 << 10
	contract.RunConfig(t, core.Config{Buffers: stock, Spin: -1}, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		slow := make([]*net.Conn, shortened(100))
		for i := range slow {
			client, server := connectThrough(t, task, ln)
			defer closeStreams(client, server)
			require.NoError(t, client.SetWriteBuffer(64<<10))
			sendPattern(task, client, size)
			mustAwait(t, task, server.Read(make([]byte, 1))) // which starts the read-ahead
			slow[i] = server
		}
		awaitQuietCore(t, task)
		assert.Less(t, buffersInUse(task)*bufpool.Size, len(slow)*size/2, "TCP should push back")

		client, server := connectThrough(t, task, ln)
		defer client.Close()
		task.Go(echoStream(server))
		pingStream(t, task, client)
		for _, conn := range slow {
			require.Equal(t, size, mustAwait(t, task, receivePattern(conn, 1)))
		}
	})
}

func TestTrickleToASlowReaderSharesBuffers(t *testing.T) {
	const stock = 4
	contract.RunConfig(t, core.Config{Buffers: stock}, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer closeStreams(client, server)
		require.Error(t, failureOf(t, task, core.Timeout(0, server.Peek(1))))
		for sent := range 200 {
			mustAwait(t, task, client.Write(pattern.At(sent, 1)))
		}
		assert.LessOrEqual(t, buffersInUse(task), stock+1)
		mustAwait(t, task, client.CloseWrite())
		assert.Equal(t, 200, mustAwait(t, task, receivePattern(server, 0)))
	})
}
