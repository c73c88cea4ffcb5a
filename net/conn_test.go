package net_test

import (
	"context"
	"errors"
	"io"
	stdnet "net"
	"os"
	"runtime"
	"strings"
	"syscall"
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

func TestCloseEndsAPendingReadAndThePeerSeesIt(t *testing.T) {
	for name, closeConn := range map[string]func(*net.Conn){
		"on the core":      func(c *net.Conn) { _ = c.Close() },
		"from a goroutine": func(c *net.Conn) { go c.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				client, server := streamPair(t, task, "tcp")
				defer client.Close()
				reader := core.Spawn(task, server.Receive())
				letCoreTurn(t, task)
				closeConn(server)
				assert.ErrorIs(t, failureOf(t, task, reader.Join()), net.ErrClosed)
				assert.Equal(t, io.EOF, failureOf(t, task, client.Peek(1)))

				assert.ErrorIs(t, server.Close(), net.ErrClosed)
				assert.ErrorIs(t, failureOf(t, task, server.Write([]byte("x"))), net.ErrClosed)
				assert.ErrorIs(t, failureOf(t, task, server.CloseWrite()), net.ErrClosed)
				assert.ErrorIs(t, server.SetDeadline(time.Now()), net.ErrClosed)
				assert.ErrorIs(t, server.SetNoDelay(true), net.ErrClosed)
			})
		})
	}
}

func TestCloseWithUnreadBytesResetsThePeer(t *testing.T) {
	for name, read := range map[string]func(*net.Conn) future.Branch{
		"never read": func(*net.Conn) future.Branch { return future.Case(core.Sleep(0)) },
		"read ahead": func(c *net.Conn) future.Branch { return future.Case(c.Peek(1)) },
		"half read":  func(c *net.Conn) future.Branch { return future.Case(c.Read(make([]byte, 1))) },
	} {
		t.Run(name, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				client, server := streamPair(t, task, "tcp")
				defer client.Close()
				require.Error(t, failureOf(t, task, core.Timeout(0, server.Peek(1)))) // the kernel may now receive ahead
				mustAwait(t, task, client.Write([]byte("unread")))
				mustAwait(t, task, future.Join(read(server)))
				letCoreTurn(t, task)
				require.NoError(t, server.Close())
				assert.ErrorIs(t, failureOf(t, task, client.Peek(1)), syscall.ECONNRESET)
			})
		})
	}
}

func TestResetIsNoCleanEndEvenIfAWriteMetItFirst(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer client.Close()
		require.NoError(t, server.Reset())
		awaitCondition(t, task, "a write fails", func() bool { return failureOf(t, task, client.Write([]byte("x"))) != nil })
		assert.ErrorIs(t, failureOf(t, task, client.Peek(1)), syscall.ECONNRESET)
		assert.ErrorIs(t, failureOf(t, task, client.Write([]byte("x"))), syscall.EPIPE)
	})
}

func TestBytesBehindUrgentDataStillArrive(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer closeStreams(client, server)
		// The kernel stops at the mark while a signal is pending, such as Go's for preemption.
		var preemption unix.Sigset_t
		preemption.Val[0] = 1 << (unix.SIGURG - 1)
		require.NoError(t, unix.PthreadSigmask(unix.SIG_BLOCK, &preemption, nil))
		defer func() { assert.NoError(t, unix.PthreadSigmask(unix.SIG_UNBLOCK, &preemption, nil)) }()
		mustAwait(t, task, client.Write([]byte("ab")))
		withDescriptor(t, client, func(sys int) { require.NoError(t, unix.Send(sys, []byte("!"), unix.MSG_OOB)) })
		mustAwait(t, task, client.Write([]byte("cd")))
		assert.Equal(t, "abcd", string(mustAwait(t, task, server.Peek(4))))
	})
}

func withDescriptor(t *testing.T, conn syscall.Conn, f func(sys int)) {
	t.Helper()
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(sys uintptr) { f(int(sys)) }))
}

func TestStreamErrorsReadAsTheStandardLibrarys(t *testing.T) {
	// Each provokes an error from conn, whose other end is peer.
	for name, provoke := range map[string]func(conn stdnet.Conn, peer contract.Peer){
		"end":      func(_ stdnet.Conn, peer contract.Peer) { _ = peer.Close() },
		"reset":    func(_ stdnet.Conn, peer contract.Peer) { _ = peer.Reset() },
		"closed":   func(conn stdnet.Conn, _ contract.Peer) { _ = conn.Close() },
		"deadline": func(conn stdnet.Conn, _ contract.Peer) { _ = conn.SetDeadline(time.Now()) },
	} {
		describe := func(conn stdnet.Conn, peer contract.Peer) []any {
			defer conn.Close()
			provoke(conn, peer)
			_, err := conn.Read(make([]byte, 1))
			opError, isOpError := errors.AsType[*net.OpError](err)
			return []any{
				strings.NewReplacer(conn.LocalAddr().String(), "here", conn.RemoteAddr().String(), "there").Replace(err.Error()),
				err == io.EOF, isOpError && opError.Timeout(), errors.Is(err, net.ErrClosed),
				errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, syscall.ECONNRESET),
			}
		}
		t.Run(name, func(t *testing.T) {
			ln, err := stdnet.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			defer ln.Close()
			peer := contract.Dial(t, ln.Addr())
			std, err := ln.Accept()
			require.NoError(t, err)
			want := describe(std, peer)
			contract.Run(t, func(t *testing.T, task *core.Task) {
				conn, peer := withPeer(t, task)
				assert.Equal(t, want, describe(conn.Std(task), peer))
			})
		})
	}
}

func TestMisuseOfAStreamNamesTheMistake(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		client, server := narrowPair(t, task)
		defer closeStreams(client, server)
		reader := core.Spawn(task, client.Receive())
		core.Spawn(task, client.Write(pattern.At(0, pattern.Longest)))
		letCoreTurn(t, task)
		assert.ErrorContains(t, failureOf(t, task, client.Peek(1)), "another read or accept is pending")
		assert.ErrorContains(t, failureOf(t, task, client.Write([]byte("x"))), "another write is pending")
		away := core.Spawn(task.Core().Runtime().Cores()[1], core.Async(func(task *core.Task) (v any, _ error) {
			defer func() { v = recover() }()
			return server.Peek(1).Await(task)
		}))
		assert.Contains(t, mustAwait(t, task, away.Join()), "away from the core")

		write := server.Write([]byte("first"))
		mustAwait(t, task, write)
		assert.PanicsWithValue(t, "percore: a finished future was polled again", func() { write.Poll(future.ContextOf(task)) })
		buf := mustAwait(t, task, reader.Join())
		assert.Equal(t, "first", string(buf.Bytes()), "the refused read must not disturb the pending one")
		buf.Release()
		assert.PanicsWithValue(t, "percore: a Buffer was used after its Release", buf.Release)
	})
}

func TestOptionsReachTheSocket(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer closeStreams(client, server)
		option := func(conn *net.Conn, level, name int) (value int) {
			withDescriptor(t, conn, func(sys int) { value, _ = contract.World(t).Option(sys, level, name) })
			return value
		}
		assert.Equal(t, 1, option(client, unix.IPPROTO_TCP, unix.TCP_NODELAY))
		assert.Equal(t, 1, option(server, unix.IPPROTO_TCP, unix.TCP_NODELAY))
		require.NoError(t, client.SetNoDelay(false))
		assert.Zero(t, option(client, unix.IPPROTO_TCP, unix.TCP_NODELAY))
		require.NoError(t, client.SetKeepAlive(net.KeepAliveConfig{Enable: true, Idle: 1500 * time.Millisecond, Count: -1}))
		assert.Equal(t, 1, option(client, unix.SOL_SOCKET, unix.SO_KEEPALIVE))
		assert.Equal(t, 2, option(client, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE))
		assert.Equal(t, 15, option(client, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL))
		raw, err := client.SyscallConn()
		require.NoError(t, err)
		assert.ErrorContains(t, raw.Read(func(uintptr) bool { return true }), "only Control")
	})
}

func TestStoppingWithSocketsPendingLeavesNothing(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		address := "127.0.0.1:0"
		cycle := func() {
			rt, err := core.Start(core.Config{Cores: 1, Backend: backend, StallThreshold: -1, AbortTimeout: streamPatience})
			require.NoError(t, err)
			var late future.Waker
			var left *net.Conn
			_, err = future.BlockOn(context.Background(), rt.Go(func(task *core.Task) error {
				ln, err := net.Listen(task, "tcp", address) // that of the last cycle
				require.NoError(t, err)
				address, late = ln.Addr().String(), future.ContextOf(task).Waker()
				a, b := connectThrough(t, task, ln)
				c, d := connectThrough(t, task, ln)
				core.Spawn(task, net.Relay(b, c))
				core.Spawn(task, ln.Accept())
				core.Spawn(task, a.Peek(1))
				require.NoError(t, a.SetWriteBuffer(4096))
				sendPattern(task, a, 1<<30)
				left = d
				_, err = d.Peek(1).Await(task)
				return err
			}).Join())
			require.NoError(t, err)
			require.NoError(t, abortRuntime(rt))
			late.Wake()
			require.NoError(t, left.Close())
		}
		usage := func() [4]int {
			threads, err := os.ReadDir("/proc/self/task")
			require.NoError(t, err)
			maps, err := os.ReadFile("/proc/self/maps")
			require.NoError(t, err)
			return [4]int{contract.Descriptors(t), strings.Count(string(maps), "io_uring"), runtime.NumGoroutine(), len(threads)}
		}
		cycle()
		before := usage()
		for range max(shortened(50), 20) {
			cycle()
		}
		after := usage()
		assert.LessOrEqual(t, after[0], before[0], "descriptors")
		assert.LessOrEqual(t, after[1], before[1], "mappings")
		// The last few may still be on their way out, and Go keeps spare threads.
		assert.Less(t, after[2], before[2]+10, "goroutines")
		assert.Less(t, after[3], before[3]+15, "threads")
	})
}

func TestCoreDoesNotSpinAfterABulkReceive(t *testing.T) {
	coretest.RunConfig(t, core.Config{Spin: time.Second}, func(t *testing.T, task *core.Task) {
		conn, peer := withPeer(t, task)
		defer conn.Close()
		go func() { _, _ = io.Copy(peer, peer) }()
		sleeps := func() uint64 { return task.Core().Runtime().Stats().Cores[0].Sleeps }
		slept := false
		for try := 0; try < 3 && !slept; try++ { // a busy machine may leave no time to sleep
			for range 20 { // answers that come soon teach the core to spin
				mustAwait(t, task, conn.Write([]byte("x")))
				mustAwait(t, task, conn.ReadFull(make([]byte, 1)))
			}
			_, err := peer.Write(make([]byte, 16<<10)) //percore:ok the peer is the standard library's, and needs no core
			require.NoError(t, err)
			mustAwait(t, task, conn.ReadFull(make([]byte, 16<<10)))
			before := sleeps()
			mustAwait(t, task, core.Sleep(50*time.Millisecond))
			slept = sleeps() > before
		}
		assert.True(t, slept)
	})
}
