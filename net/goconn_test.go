package net_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	stdnet "net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
)

// onGoroutine runs f off the core, and requires it to succeed.
func onGoroutine(t *testing.T, task *core.Task, f func() error) {
	t.Helper()
	mustAwait(t, task, core.Blocking(func(context.Context) (struct{}, error) { return struct{}{}, f() }))
}

func TestHandOffKeepsEveryByteInBothDirections(t *testing.T) {
	const size, early = 300_000, 100
	for _, ahead := range []int{0, 1, 40_000} {
		eachRealSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
			sender, receiver := sendPattern(task, peer, size), core.Spawn(task, receivePattern(peer, 0))
			mustAwait(t, task, conn.Peek(ahead))
			letCoreTurn(t, task)
			mustAwait(t, task, net.NewWriter(conn, early).Write(pattern.At(0, early)))
			require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Hour)))
			std := mustAwait(t, task, conn.HandOff())
			require.ErrorIs(t, conn.Close(), net.ErrClosed)
			require.Equal(t, conn.RemoteAddr(), std.RemoteAddr())
			onGoroutine(t, task, func() error {
				got, err := io.ReadAll(std)
				if err != nil || len(got) != size {
					return errors.Join(err, io.ErrShortBuffer)
				}
				_, err = std.Write(pattern.At(early, size))
				return errors.Join(err, pattern.Check(0, got), std.(interface{ CloseWrite() error }).CloseWrite(), std.Close())
			})
			mustAwait(t, task, sender.Join())
			require.Equal(t, early+size, mustAwait(t, task, receiver.Join()))
		})
	}
}

func TestHandOffOfTLSGivesATLSConn(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		peer, conn := securedStreamPair(t, task)
		defer peer.Close()
		std := mustAwait(t, task, conn.HandOff())
		require.True(t, std.(*tls.Conn).ConnectionState().HandshakeComplete)
		require.NoError(t, std.SetReadDeadline(time.Now()))
		_, err := std.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		onGoroutine(t, task, std.Close)
		require.Equal(t, io.EOF, failureOf(t, task, peer.Peek(1)))
	})
}

func TestHandOffKeepsAResetThatTheCoreHasSeen(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		conn, peer := streamPair(t, task, "tcp")
		mustAwait(t, task, peer.Write([]byte("cut")))
		require.NoError(t, peer.Reset())
		require.ErrorIs(t, failureOf(t, task, conn.Peek(4)), syscall.ECONNRESET)
		std := mustAwait(t, task, conn.HandOff())
		defer std.Close()
		got, err := io.ReadAll(std)
		require.Equal(t, "cut", string(got))
		require.ErrorIs(t, err, syscall.ECONNRESET)
	})
}

func TestHandOffThatFailsLeavesTheConnection(t *testing.T) {
	eachRealSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		task.Go(echoStream(peer))
		reader := core.Spawn(task, conn.Peek(1))
		letCoreTurn(t, task)
		require.ErrorContains(t, failureOf(t, task, conn.HandOff()), "another read")
		reader.Abort()
		require.ErrorIs(t, failureOf(t, task, reader.Join()), context.Canceled)
		pingStream(t, task, conn)
		if std, err := core.Timeout(0, conn.HandOff()).Await(task); err == nil { // the driver had no request to end
			require.NoError(t, std.Close())
		} else {
			pingStream(t, task, conn)
		}
	})
}

func TestHandedOffConnConformsAndOutlivesItsRuntime(t *testing.T) {
	nettest.TestConn(t, func() (a, b stdnet.Conn, stop func(), err error) {
		err = core.Run(context.Background(), core.Config{Cores: 1, StallThreshold: -1}, func(task *core.Task) error {
			client, server := streamPair(t, task, "tcp")
			first, second := future.Case(client.HandOff()), future.Case(server.HandOff())
			_, err := future.TryJoin(first, second).Await(task)
			a, b = first.Value, second.Value
			return err
		})
		return a, b, func() { _, _ = a.Close(), b.Close() }, err
	})
}

func TestServeLeavesAConnectionThatWasHandedOff(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		var std stdnet.Conn
		s := startServing(t, task, net.ServeConfig{}, func(task *core.Task, conn *net.Conn) (err error) {
			std, err = conn.HandOff().Await(task)
			return err
		})
		client := s.dial(t, task)
		defer client.Close()
		awaitCondition(t, task, "the handler has run", func() bool { return std != nil })
		s.stop(t, task)
		onGoroutine(t, task, func() error {
			_, err := std.Write(pattern.At(0, 10))
			return errors.Join(err, std.Close())
		})
		require.Equal(t, 10, mustAwait(t, task, receivePattern(client, 0)))
	})
}
