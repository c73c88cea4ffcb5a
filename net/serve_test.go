package net_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/testkit/transcript"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

// A serving is a server on the test's core.
type serving struct {
	ln   *net.Listener
	task *core.JoinHandle[struct{}]
}

func startServing(t *testing.T, task *core.Task, config net.ServeConfig, handler net.Handler) serving {
	ln := listenLoopback(t, task, "tcp")
	return serving{ln, task.Go(func(task *core.Task) error { return config.ServeListener(task, ln, handler) })}
}

func (s serving) dial(t *testing.T, task *core.Task) *net.Conn {
	return mustAwait(t, task, net.Dial("tcp", s.ln.Addr().String()))
}

func (s serving) stop(t *testing.T, task *core.Task) {
	require.NoError(t, s.ln.Close())
	mustAwait(t, task, s.task.Join())
}

func echoHandler(task *core.Task, conn *net.Conn) error {
	_, err := io.Copy(conn.Std(task), conn.Std(task))
	return err
}

func TestServeLeavesClientsPastTheLimitInTheBacklog(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		s := startServing(t, task, net.ServeConfig{MaxConns: 2}, echoHandler)
		defer s.stop(t, task)
		first, second := s.dial(t, task), s.dial(t, task)
		pingStream(t, task, first)
		pingStream(t, task, second)
		open := reactorOf(task).Descriptors()
		third := s.dial(t, task)
		defer closeStreams(second, third)
		letCoreTurn(t, task)
		require.Equal(t, open+1, reactorOf(task).Descriptors())
		require.NoError(t, first.Close())
		pingStream(t, task, third)
	})
}

func TestServeResetsTheClientOfAHandlerThatFails(t *testing.T) {
	var log transcript.Buffer
	contract.RunConfig(t, loggingTo(&log), func(t *testing.T, task *core.Task) {
		earlier := len(log.String())
		failures := []func() error{
			func() error { return errors.New("no more") },
			func() error { return io.EOF }, // of an upstream
		}
		mayPanic := !contract.Simulated(t) // where a panic fails the run
		if mayPanic {
			failures = append(failures, func() error { panic("in the handler") })
		}
		for _, fail := range failures {
			s := startServing(t, task, net.ServeConfig{MaxConns: 1}, func(task *core.Task, conn *net.Conn) error {
				mustAwait(t, task, conn.Peek(1))
				conn.Discard(1)
				mustAwait(t, task, conn.Write(pattern.At(0, 10)))
				return fail()
			})
			for range 2 {
				client := s.dial(t, task)
				mustAwait(t, task, client.Write([]byte("?")))
				require.ErrorIs(t, failureOf(t, task, receivePattern(client, 0)), syscall.ECONNRESET)
				require.NoError(t, client.Close())
			}
			s.stop(t, task)
		}
		require.Equal(t, mayPanic, strings.Contains(log.String()[earlier:], "in the handler"))
	})
}

func TestServeDeliversAllThatAHandlerWrote(t *testing.T) {
	const size = pattern.Longest
	contract.Run(t, func(t *testing.T, task *core.Task) {
		s := startServing(t, task, net.ServeConfig{}, func(task *core.Task, conn *net.Conn) error {
			require.NoError(t, conn.SetWriteBuffer(64<<10))
			mustAwait(t, task, conn.Peek(1)) // and the rest is never read
			mustAwait(t, task, net.NewWriter(conn, 100).Write(pattern.At(0, size)))
			return conn.SetDeadline(time.Now())
		})
		defer s.stop(t, task)
		for _, uploads := range []int{1, 8} {
			client := s.dial(t, task)
			for range uploads { // before it reads anything
				mustAwait(t, task, client.Write(pattern.At(0, size)))
			}
			require.Equal(t, size, mustAwait(t, task, receivePattern(client, 0)))
			require.NoError(t, client.Close())
		}
	})
}

func TestServeWaitsForNoClientThatHasItsBytesOrTakesNone(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for size, timeout := range map[int]time.Duration{10: time.Hour, pattern.Longest: 10 * time.Millisecond} {
			s := startServing(t, task, net.ServeConfig{CloseTimeout: timeout}, func(task *core.Task, conn *net.Conn) error {
				require.NoError(t, conn.SetWriteBuffer(16<<10))
				_, err := net.NewWriter(conn, 100).Write(pattern.At(0, size)).Await(task)
				return err
			})
			client := s.dial(t, task)
			mustAwait(t, task, client.Peek(1))
			s.stop(t, task)
			got, err := receivePattern(client, 0).Await(task)
			require.Equal(t, size == 10, err == nil, "only a whole stream ends cleanly: %d bytes, %v", got, err)
			require.NoError(t, client.Close())
		}
	})
}

func TestCancellingServeAbortsItsHandlersAndWaits(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		unwound := false
		s := startServing(t, task, net.ServeConfig{}, func(task *core.Task, conn *net.Conn) error {
			err := echoHandler(task, conn)
			_, _ = core.Shield(time.Hour, core.Sleep(time.Millisecond)).Await(task)
			unwound = true
			return err
		})
		client := s.dial(t, task)
		defer client.Close()
		pingStream(t, task, client)
		s.task.Abort()
		require.ErrorIs(t, failureOf(t, task, s.task.Join()), context.Canceled)
		require.True(t, unwound)
		require.ErrorIs(t, failureOf(t, task, client.Peek(1)), syscall.ECONNRESET)
	})
}

func TestALateCoreWaitsForADescriptorToListenWith(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		first := listenLoopback(t, task, "tcp")
		defer first.Close()
		restore := contract.LeaveDescriptors(t, 0)
		defer restore()
		_, err := net.Listen(task, "tcp", "127.0.0.2:0")
		require.ErrorIs(t, err, syscall.EMFILE, "with no core listening, no client will free one")
		late := core.Spawn(task.Core().Runtime().Cores()[1], core.Async(func(task *core.Task) (*net.Listener, error) {
			return net.Listen(task, "tcp", first.Addr().String())
		}))
		mustAwait(t, task, core.Sleep(20*time.Millisecond))
		require.False(t, late.Finished())
		restore()
		require.NoError(t, mustAwait(t, task, late.Join()).Close())
	})
}

func TestServeRefusesBadArguments(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		require.ErrorContains(t, net.Serve(task, "tcp", "127.0.0.1:0", nil), "handler")
		require.ErrorContains(t, net.Serve(task, "udp", "127.0.0.1:0", echoHandler), "udp")
		require.ErrorContains(t, net.ServeConfig{MaxConns: -1}.Serve(task, "tcp", "127.0.0.1:0", echoHandler), "MaxConns -1")
	})
}

func TestServeDrainsTheClientsThatHadConnected(t *testing.T) {
	contract.EachBackend(t, func(t *testing.T, backend core.Backend) {
		rt, err := core.Start(core.Config{Cores: 1, Backend: backend, StallThreshold: -1, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		var addr net.Addr
		w := contract.World(t)
		listening, ran, stopped := make(chan struct{}), make(chan struct{}), make(chan struct{})
		w.Go(func() {
			defer close(ran)
			assert.NoError(t, rt.Run(context.Background(), func(task *core.Task) error {
				ln := listenLoopback(t, task, "tcp")
				addr = ln.Addr()
				close(listening)
				mustAwait(t, task, core.Draining()) // so that every client is still in the backlog
				return net.ServeConfig{}.ServeListener(task, ln, echoHandler)
			}))
		})
		require.Zero(t, w.Wait(streamPatience, listening))
		clients := queueClients(t, addr, 200)
		w.Go(func() {
			defer close(stopped)
			assert.NoError(t, rt.Shutdown(context.Background()))
		})
		for i, c := range clients {
			_, _ = io.WriteString(c, "late")
			require.NoError(t, c.CloseWrite())
			if i == 1 {
				_, err := contract.TryDial(t, addr)
				assert.ErrorIs(t, err, syscall.ECONNREFUSED)
			}
			got, err := io.ReadAll(c)
			require.NoError(t, err)
			require.Equal(t, "late", string(got))
		}
		w.Wait(world.Forever, ran)
		w.Wait(world.Forever, stopped)
	})
}

func TestServeAllocatesNothingForARequest(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		s := startServing(t, task, net.ServeConfig{MaxConns: 1}, echoHandler)
		defer s.stop(t, task)
		client, buf := s.dial(t, task), make([]byte, 4)
		defer client.Close()
		require.Zero(t, testing.AllocsPerRun(200, func() {
			_, err1 := client.Write(buf).Await(task)
			_, err2 := client.ReadFull(buf).Await(task)
			require.NoError(t, errors.Join(err1, err2))
		}))
	})
}
