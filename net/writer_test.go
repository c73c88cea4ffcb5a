package net_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

// eachSendingPair runs test with both ends of every kind of stream. The kernel
// holds little of what conn sends, so that a peer that does not read is soon felt.
func eachSendingPair(t *testing.T, test func(t *testing.T, task *core.Task, conn, peer *net.Conn)) {
	runSendingPairs(t, contract.Run, test)
}

// eachRealSendingPair is eachSendingPair without the simulated kernel.
func eachRealSendingPair(t *testing.T, test func(t *testing.T, task *core.Task, conn, peer *net.Conn)) {
	runSendingPairs(t, coretest.Run, test)
}

func runSendingPairs(t *testing.T, run func(*testing.T, func(*testing.T, *core.Task)), test func(t *testing.T, task *core.Task, conn, peer *net.Conn)) {
	for _, network := range []string{"tcp", "unix", "tls"} {
		t.Run(network, func(t *testing.T) {
			run(t, func(t *testing.T, task *core.Task) {
				var conn, peer *net.Conn
				if network == "tls" {
					peer, conn = securedStreamPair(t, task)
				} else {
					peer, conn = streamPair(t, task, network)
				}
				defer closeStreams(conn, peer)
				require.NoError(t, errors.Join(conn.SetWriteBuffer(64<<10), peer.SetReadBuffer(128<<10)))
				test(t, task, conn, peer)
			})
		})
	}
}

// clogWriter gives w more of the pattern than the kernel takes, and returns how
// much. The Writer's limit must be pattern.Longest.
func clogWriter(t *testing.T, task *core.Task, w *net.Writer) int {
	t.Helper()
	mustAwait(t, task, w.Write(pattern.At(0, pattern.Longest)))
	_, err := core.Timeout(3*time.Millisecond, w.Flush()).Await(task)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	return pattern.Longest
}

func TestWriterSendsATurnsMessagesTogether(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		conn, peer := withPeer(t, task)
		defer conn.Close()
		w := net.NewWriter(conn, 1<<20)
		letCoreTurn(t, task) // so that the listener's last requests are not counted
		for range 3 {        // with a new flusher, and with one that lingers
			before := reactorOf(task).Operations
			writers := core.NewJoinSet[struct{}](task)
			for i := range 50 {
				writers.Spawn(w.Write(pattern.At(i*100, 100)))
			}
			mustAwait(t, task, writers.Wait())
			mustAwait(t, task, w.Flush())
			require.Equal(t, before+1, reactorOf(task).Operations)
			got := make([]byte, 5000)
			_, err := io.ReadFull(peer, got) //percore:ok the kernel has the bytes
			require.NoError(t, errors.Join(err, pattern.Check(0, got)))
		}
	})
}

func TestWriterKeepsMessagesWholeWhileItsTasksAreAborted(t *testing.T) {
	test := func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		w, random := net.NewWriter(conn, 40_000), rand.New(rand.NewPCG(1, 2))
		taken, received := map[uint32]int{}, map[uint32]int{}
		var writers [8]*core.JoinHandle[struct{}]
		start := func(id uint32) *core.JoinHandle[struct{}] {
			return task.Go(func(task *core.Task) error {
				for {
					size := random.Uint32N(60_000)
					header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, id), size)
					if _, err := w.WriteVector([][]byte{header, nil, pattern.At(int(id), int(size))}).Await(task); err != nil {
						return err
					}
					taken[id]++
				}
			})
		}
		buf := make([]byte, 60_000)
		receive := func() bool {
			if _, err := core.Timeout(streamPatience, peer.ReadFull(buf[:8])).Await(task); err != nil {
				require.Equal(t, io.EOF, err)
				return false
			}
			id, body := binary.BigEndian.Uint32(buf), buf[:binary.BigEndian.Uint32(buf[4:])]
			mustAwait(t, task, peer.ReadFull(body))
			require.NoError(t, pattern.Check(int(id), body))
			received[id]++
			return true
		}
		for i := range writers {
			writers[i] = start(uint32(i))
		}
		for id := range shortened(100) {
			require.True(t, receive())
			victim := &writers[random.IntN(len(writers))]
			(*victim).Abort()
			require.ErrorIs(t, failureOf(t, task, (*victim).Join()), context.Canceled)
			*victim = start(uint32(len(writers) + id))
		}
		for _, h := range writers {
			h.Abort()
		}
		closer := core.Spawn(task, future.Then(w.Flush(), func(struct{}) future.Awaitable[struct{}] { return conn.CloseWrite() }))
		for receive() {
		}
		mustAwait(t, task, closer.Join())
		require.Equal(t, taken, received)
	}
	eachSendingPair(t, test)
	eachFaultyPair(t, test)
}

func TestWriterServesWaitingMessagesInOrder(t *testing.T) {
	eachSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		w := net.NewWriter(conn, pattern.Longest)
		at := clogWriter(t, task, w)
		large := spawnInTurn(t, task, w.Write(pattern.At(at, pattern.Longest)))
		withdrawn := spawnInTurn(t, task, w.Write([]byte("never sent")))
		small := spawnInTurn(t, task, w.Write(pattern.At(at+pattern.Longest, 1)))
		letCoreTurn(t, task)
		require.False(t, small.Finished(), "a small message must not overtake, though it fits")
		withdrawn.Abort()
		require.ErrorIs(t, failureOf(t, task, withdrawn.Join()), context.Canceled)
		require.ErrorContains(t, failureOf(t, task, conn.Write([]byte("x"))), "another write")

		receiver := core.Spawn(task, receivePattern(peer, 0))
		mustAwait(t, task, large.Join())
		mustAwait(t, task, small.Join())
		mustAwait(t, task, w.Flush())
		require.NoError(t, conn.Close())
		require.Equal(t, at+pattern.Longest+1, mustAwait(t, task, receiver.Join()))
	})
}

func TestWriterTakesOneMessageBeyondItsLimitAtATime(t *testing.T) {
	eachSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		w := net.NewWriter(conn, 10)
		var parts [][]byte
		size := 0
		for size < 5<<20 {
			parts = append(parts, pattern.At(size, pattern.Longest))
			size += pattern.Longest
		}
		mustAwait(t, task, w.WriteVector(parts))
		_, err := core.Timeout(time.Millisecond, w.Write([]byte("never sent, since it is cancelled"))).Await(task)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		receiver := core.Spawn(task, receivePattern(peer, 0))
		mustAwait(t, task, w.Write(pattern.At(size, 11)))
		mustAwait(t, task, w.Flush())
		require.NoError(t, conn.Close())
		require.Equal(t, size+11, mustAwait(t, task, receiver.Join()))
	})
}

func TestWriterOfABackgroundTaskLetsTheRuntimeDrain(t *testing.T) {
	contract.EachBackend(t, func(t *testing.T, backend core.Backend) {
		rt, err := core.Start(core.Config{Cores: 1, Backend: backend, StallThreshold: -1})
		require.NoError(t, err)
		var peer io.Reader
		connected := make(chan struct{})
		core.SpawnBackground(rt, core.Async(func(task *core.Task) (_ struct{}, err error) {
			var conn *net.Conn
			conn, peer = withPeer(t, task)
			defer conn.Close()
			close(connected)
			for w := net.NewWriter(conn, 100); err == nil; {
				_, _ = w.Write([]byte("tick")).Await(task)
				_, err = core.Sleep(5 * time.Millisecond).Await(task)
			}
			return struct{}{}, err
		}))
		contract.World(t).Wait(streamPatience, connected)
		_, err = peer.Read(make([]byte, 1))
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(context.Background(), streamPatience)
		defer cancel()
		require.NoError(t, errors.Join(rt.Shutdown(ctx), ctx.Err()))
	})
}

func TestWriterRefusesMisuseAndGoesOn(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		peer, conn := streamPair(t, task, "tcp")
		defer closeStreams(conn, peer)
		require.Panics(t, func() { net.NewWriter(conn, 0) })
		w := net.NewWriter(conn, 4)
		require.Panics(t, func() { net.NewWriter(conn, 4) })
		mustAwait(t, task, w.Write(nil))
		mustAwait(t, task, w.Flush())
		mustAwait(t, task, w.Write([]byte("fits")))
		got := make([]byte, 4)
		mustAwait(t, task, peer.ReadFull(got))
		require.Equal(t, "fits", string(got))
	})
}

func TestWriterFailsEveryWaiterAndNeverLooksComplete(t *testing.T) {
	for name, c := range map[string]struct {
		upset func(conn, peer *net.Conn) error
		want  []error
	}{
		"close":    {func(conn, _ *net.Conn) error { return conn.Close() }, []error{net.ErrClosed}},
		"deadline": {func(conn, _ *net.Conn) error { return conn.SetWriteDeadline(time.Now()) }, []error{os.ErrDeadlineExceeded}},
		"reset":    {func(_, peer *net.Conn) error { return peer.Reset() }, []error{syscall.ECONNRESET, syscall.EPIPE}},
	} {
		t.Run(name, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				peer, conn := streamPair(t, task, "tcp")
				defer closeStreams(conn, peer)
				require.NoError(t, conn.SetWriteBuffer(64<<10))
				w := net.NewWriter(conn, pattern.Longest)
				clogWriter(t, task, w)
				waiters := []*core.JoinHandle[struct{}]{
					spawnInTurn(t, task, w.Write(make([]byte, pattern.Longest))), spawnInTurn(t, task, w.Flush()), spawnInTurn(t, task, w.Write([]byte("x"))),
				}
				letCoreTurn(t, task)
				require.NoError(t, c.upset(conn, peer))
				for _, h := range waiters {
					err := failureOf(t, task, h.Join())
					require.True(t, errors.Is(err, c.want[0]) || errors.Is(err, c.want[len(c.want)-1]), "%v", err)
					require.Equal(t, err, failureOf(t, task, w.Write([]byte("x"))))
				}
				if name == "deadline" { // not even by way of another core
					require.NoError(t, conn.SetWriteDeadline(time.Time{}))
					require.ErrorIs(t, failureOf(t, task, conn.CloseWrite()), os.ErrDeadlineExceeded)
					require.NoError(t, mustAwait(t, task, conn.Detach()).Close())
				}
				if name != "reset" {
					require.ErrorIs(t, failureOf(t, task, receivePattern(peer, 0)), syscall.ECONNRESET)
				}
			})
		})
	}
}

func TestWriterInAStoppingRuntime(t *testing.T) {
	// stop aborts a runtime whose task has clogged a Writer, and returns what the peer then reads.
	stop := func(t *testing.T, backend core.Backend, unwind func(*core.Task, *net.Conn, *net.Writer)) ([]byte, error) {
		rt, err := core.Start(core.Config{Cores: 1, Backend: backend, StallThreshold: -1, AbortTimeout: streamPatience})
		require.NoError(t, err)
		var peer io.Reader
		clogged, unwinding, stopped := make(chan struct{}), make(chan struct{}), make(chan struct{})
		rt.Go(func(task *core.Task) error {
			var conn *net.Conn
			conn, peer = withPeer(t, task)
			require.NoError(t, conn.SetWriteBuffer(64<<10))
			w := net.NewWriter(conn, pattern.Longest)
			clogWriter(t, task, w)
			task.Go(func(task *core.Task) error { // younger than the Writer's own task
				close(clogged)
				_, _ = core.Sleep(time.Hour).Await(task)
				close(unwinding)
				unwind(task, conn, w)
				return nil
			})
			_, err := core.Sleep(time.Hour).Await(task)
			return err
		})
		threads := contract.World(t)
		require.Zero(t, threads.Wait(streamPatience, clogged))
		threads.Go(func() {
			defer close(stopped)
			assert.NoError(t, abortRuntime(rt))
		})
		threads.Wait(world.Forever, unwinding)
		got, err := io.ReadAll(peer)
		threads.Wait(world.Forever, stopped)
		return got, err
	}
	contract.EachBackend(t, func(t *testing.T, backend core.Backend) {
		got, err := stop(t, backend, func(task *core.Task, conn *net.Conn, w *net.Writer) {
			defer conn.Close()
			_, err := core.Shield(streamPatience, future.Then(w.Write([]byte("bye")), func(struct{}) *net.WriterFuture { return w.Flush() })).Await(task)
			assert.NoError(t, err)
		})
		require.NoError(t, err, "a shielded flush is served")
		require.True(t, bytes.Equal(append(bytes.Clone(pattern.At(0, pattern.Longest)), "bye"...), got))

		if contract.Simulated(t) {
			return // where a socket that is left open fails the run
		}
		got, err = stop(t, backend, func(*core.Task, *net.Conn, *net.Writer) {})
		if len(got) < pattern.Longest {
			require.ErrorIs(t, err, syscall.ECONNRESET, "the runtime closed a stream that was cut")
		}
	})
}

func TestWriterInSteadyUseAllocatesNothingAndIdleHoldsNothing(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		conn, _ := withPeer(t, task)
		defer conn.Close()
		buffers, _ := reactorOf(task).Buffers.Usage()
		w, message := net.NewWriter(conn, 100), []byte("message")
		require.Zero(t, testing.AllocsPerRun(200, func() {
			_, err1 := w.Write(message).Await(task)
			_, err2 := w.Flush().Await(task)
			require.NoError(t, errors.Join(err1, err2))
		}))
		after, _ := reactorOf(task).Buffers.Usage()
		require.Equal(t, buffers, after)
		awaitCondition(t, task, "the Writer's task ends", func() bool { return task.Core().Runtime().Stats().Cores[0].Tasks == 1 })
		mustAwait(t, task, w.Write(message))
		mustAwait(t, task, w.Flush())
	})
}
