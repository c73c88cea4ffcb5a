package net_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
)

// streamPatience bounds every wait for something that is sure to happen.
const streamPatience = 30 * time.Second

// shortened returns n, or a tenth of it under -short.
func shortened(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}

// mustAwait returns the value of f, which has to succeed in good time.
func mustAwait[T any](t testing.TB, task *core.Task, f future.Future[T]) T {
	t.Helper()
	value, err := core.Timeout(streamPatience, f).Await(task)
	require.NoError(t, err)
	return value
}

// failureOf returns the error of f, which has to end in good time.
func failureOf[T any](t testing.TB, task *core.Task, f future.Future[T]) error {
	t.Helper()
	start := task.Core().Now()
	_, err := core.Timeout(streamPatience, f).Await(task)
	require.Less(t, task.Core().Now().Sub(start), streamPatience, "the operation hung")
	return err
}

// awaitCondition lets the core turn until condition holds.
func awaitCondition(t testing.TB, task *core.Task, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); mustAwait(t, task, core.Sleep(200*time.Microsecond)) {
		require.Less(t, time.Since(start), streamPatience, "waiting until %s", what)
	}
}

// letCoreTurn gives other tasks, and the kernel, time to get on.
func letCoreTurn(t testing.TB, task *core.Task) {
	t.Helper()
	for range 3 {
		mustAwait(t, task, core.Sleep(300*time.Microsecond))
	}
}

// spawnInTurn returns once f has been polled, so that it keeps its place in a queue
// whichever order the simulator gives to tasks.
func spawnInTurn[T any](t testing.TB, task *core.Task, f future.Future[T]) *core.JoinHandle[T] {
	t.Helper()
	handle := core.Spawn(task, f)
	mustAwait(t, task, core.Sleep(time.Microsecond))
	return handle
}

var unixNames atomic.Int64

// listenLoopback listens on an unused local address of network.
func listenLoopback(t testing.TB, task *core.Task, network string) *net.Listener {
	t.Helper()
	address := map[string]string{"tcp": "127.0.0.1:0", "tcp6": "[::1]:0"}[network]
	if network == "unix" {
		address = fmt.Sprintf("@percore-stream-%d-%d", os.Getpid(), unixNames.Add(1))
	}
	ln, err := net.Listen(task, network, address)
	if err != nil && network == "tcp6" {
		t.Skip("no IPv6 on loopback:", err)
	}
	require.NoError(t, err)
	return ln
}

// connectThrough returns both ends of a new connection to ln.
func connectThrough(t testing.TB, task *core.Task, ln *net.Listener) (client, server *net.Conn) {
	t.Helper()
	client = mustAwait(t, task, net.Dial(ln.Addr().Network(), ln.Addr().String()))
	return client, mustAwait(t, task, ln.Accept())
}

// streamPair returns both ends of a new connection on network.
func streamPair(t testing.TB, task *core.Task, network string) (client, server *net.Conn) {
	t.Helper()
	ln := listenLoopback(t, task, network)
	defer ln.Close()
	return connectThrough(t, task, ln)
}

// withPeer returns a TCP connection whose other end is not percore's.
func withPeer(t testing.TB, task *core.Task) (*net.Conn, contract.Peer) {
	t.Helper()
	ln := listenLoopback(t, task, "tcp")
	defer ln.Close()
	peer := contract.Dial(t, ln.Addr())
	return mustAwait(t, task, ln.Accept()), peer
}

// bareSocket returns a socket of t's World that is bound to addr, for the caller to close.
func bareSocket(t *testing.T, addr net.Addr) int {
	t.Helper()
	w, kind := contract.World(t), unix.SOCK_STREAM
	if addr.Network() == "udp" {
		kind = unix.SOCK_DGRAM
	}
	family, name := contract.Sockaddr(addr)
	sys, err := w.Socket(family, kind)
	require.NoError(t, err)
	if family == unix.AF_INET6 {
		require.NoError(t, w.SetOption(sys, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0))
	}
	require.NoError(t, w.Bind(sys, name))
	return sys
}

func closeStreams(conns ...*net.Conn) {
	for _, c := range conns {
		_ = c.Close()
	}
}

// sendPattern starts a task that writes the first size bytes of the pattern and
// then ends the stream.
func sendPattern(task *core.Task, conn *net.Conn, size int) *core.JoinHandle[struct{}] {
	return task.Go(func(task *core.Task) error {
		for sent := 0; sent < size; {
			n, err := conn.Write(pattern.At(sent, min(size-sent, pattern.Longest))).Await(task)
			sent += n
			if err != nil {
				return err
			}
		}
		_, err := conn.CloseWrite().Await(task)
		return err
	})
}

// receivePattern reads the pattern from offset on. It returns the offset that
// it reached, and no error if the stream ended there.
func receivePattern(conn *net.Conn, offset int) future.Awaitable[int] {
	return core.Async(func(task *core.Task) (int, error) {
		buf := make([]byte, 64<<10)
		for {
			n, err := conn.Read(buf).Await(task)
			if err == io.EOF {
				return offset, nil
			}
			if err == nil {
				err = pattern.Check(offset, buf[:n])
			}
			if err != nil {
				return offset, err
			}
			offset += n
		}
	})
}

// echoStream sends back what conn receives, and closes it.
func echoStream(conn *net.Conn) func(*core.Task) error {
	return func(task *core.Task) error { return echoByLoan(task, conn) }
}

func echoByLoan(task *core.Task, conn *net.Conn) error {
	defer conn.Close()
	for {
		buf, err := conn.Receive().Await(task)
		if err == nil {
			_, err = conn.Write(buf.Bytes()).Await(task)
		}
		buf.Release()
		if err != nil {
			return err
		}
	}
}

// pingStream makes one round trip to an echo.
func pingStream(t testing.TB, task *core.Task, conn *net.Conn) {
	t.Helper()
	mustAwait(t, task, conn.Write([]byte("ping")))
	answer := make([]byte, 4)
	mustAwait(t, task, conn.ReadFull(answer))
	require.Equal(t, "ping", string(answer))
}

func reactorOf(task *core.Task) *reactor.Reactor { return reactor.From(future.ContextOf(task)) }

// abortRuntime shuts rt down without draining.
func abortRuntime(rt *core.Runtime) error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return rt.Shutdown(ctx)
}
