package net_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/transcript"
	"github.com/percore/percore/net"
)

func loggingTo(log *transcript.Buffer) core.Config {
	return core.Config{Logger: slog.New(slog.NewTextHandler(log, nil))}
}

// queueClients connects n peers to addr.
func queueClients(t *testing.T, addr net.Addr, n int) []contract.Peer {
	clients := make([]contract.Peer, n)
	for i := range clients {
		clients[i] = contract.Dial(t, addr)
	}
	return clients
}

// duplicateOf holds the socket of ln too, and returns a function that takes one
// client from it.
func duplicateOf(t *testing.T, task *core.Task, ln *net.Listener) (take func()) {
	w := contract.World(t)
	var other int
	var err error
	withDescriptor(t, ln, func(sys int) { other, err = w.Dup(sys) })
	require.NoError(t, err)
	contract.Cleanup(t, func() { w.Close(other) })
	return func() {
		awaitCondition(t, task, "the other holder has a client", func() bool { return w.Events(other, unix.POLLIN) != 0 })
		conn, _, errno := w.Accept(other)
		require.Zero(t, errno)
		w.Close(conn)
	}
}

func TestAPlainAcceptLoopServesMoreClientsThanItHasDescriptors(t *testing.T) {
	var log transcript.Buffer
	contract.RunConfig(t, loggingTo(&log), func(t *testing.T, task *core.Task) {
		earlier := len(log.String())
		count := 1000
		if text, _ := os.ReadFile("/proc/sys/net/core/somaxconn"); testing.Short() || len(text) < len("1000\n") {
			count = 120
		}
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		clients := queueClients(t, ln.Addr(), count)
		defer contract.LeaveDescriptors(t, 100)()
		task.Go(func(task *core.Task) error {
			for {
				conn, err := ln.Accept().Await(task)
				if err != nil {
					return err
				}
				task.Go(echoStream(conn))
			}
		})
		awaitCondition(t, task, "descriptors run out", func() bool { return ln.AcceptErrors() > 2 })
		for i, c := range clients {
			_, err := fmt.Fprint(c, i) //percore:ok the peer is the standard library's, and needs no core
			require.NoError(t, err)
			require.NoError(t, c.CloseWrite())
		}
		answers := mustAwait(t, task, core.SpawnBlocking(task, func(context.Context) (answers []string, _ error) {
			for _, c := range clients {
				answer, err := io.ReadAll(c)
				if err != nil {
					return nil, err
				}
				answers = append(answers, string(answer))
			}
			return answers, nil
		}).Join())
		for i, answer := range answers {
			require.Equal(t, fmt.Sprint(i), answer)
		}
		assert.Less(t, strings.Count(log.String()[earlier:], "too many open files"), 4)
	})
}

func TestAnAcceptThatRidesOutAShortageEndsWhenAsked(t *testing.T) {
	var log transcript.Buffer
	contract.RunConfig(t, loggingTo(&log), func(t *testing.T, task *core.Task) {
		earlier := len(log.String())
		ln, idle := listenLoopback(t, task, "tcp"), listenLoopback(t, task, "tcp")
		defer idle.Close()
		queueClients(t, ln.Addr(), 1)
		defer contract.LeaveDescriptors(t, 0)()

		require.ErrorIs(t, failureOf(t, task, core.Timeout(time.Millisecond, idle.Accept())), context.DeadlineExceeded)
		assert.Zero(t, idle.AcceptErrors(), "no client is waiting")

		cx := future.ContextOf(task)
		accept := ln.Accept()
		awaitCondition(t, task, "accepting fails", func() bool { return accept.Poll(cx).Ready || ln.AcceptErrors() > 2 })
		accept.Cancel()
		assert.Equal(t, context.Canceled, accept.Poll(cx).Err)

		accept = ln.Accept()
		require.False(t, accept.Poll(cx).Ready)
		require.NoError(t, ln.Close())
		assert.ErrorIs(t, accept.Poll(cx).Err, net.ErrClosed)
		assert.Equal(t, 1, strings.Count(log.String()[earlier:], "too many open files"))
	})
}

func TestAcceptFailsOnASocketThatHasStoppedListening(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		raw, err := ln.SyscallConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(fd uintptr) { assert.NoError(t, contract.World(t).Shutdown(int(fd), unix.SHUT_RD)) }))
		assert.ErrorIs(t, failureOf(t, task, ln.Accept()), syscall.EINVAL)
	})
}

func TestClientsThatWereNotAskedForAreLeftToAnotherHolder(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		take := duplicateOf(t, task, ln)
		takeAll := func() {
			queueClients(t, ln.Addr(), 5)
			letCoreTurn(t, task)
			for range 5 {
				take()
			}
		}
		closeStreams(connectThrough(t, task, ln))
		takeAll()
		require.Error(t, failureOf(t, task, core.Timeout(time.Millisecond, ln.Accept())))
		takeAll()
		require.Error(t, failureOf(t, task, core.Timeout(time.Millisecond, ln.Accept())))
		require.NoError(t, ln.Close())
		takeAll()
	})
}

func TestACoreThatStopsAcceptingStrandsNoClient(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		busy := listenLoopback(t, task, "unix")
		defer busy.Close()
		queueClients(t, busy.Addr(), 41)
		lazy := mustAwait(t, task, core.Spawn(task.Core().Runtime().Cores()[1], core.Async(func(task *core.Task) (*net.Listener, error) {
			ln, err := net.Listen(task, "unix", busy.Addr().String())
			require.NoError(t, err)
			return ln, mustAwait(t, task, ln.Accept()).Close()
		})).Join())
		defer lazy.Close()
		for range 40 {
			defer mustAwait(t, task, busy.Accept()).Close()
		}
	})
}
