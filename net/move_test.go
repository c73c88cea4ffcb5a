package net_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/faultdriver"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

// eachMovablePair runs test on the first of two cores, with both ends of a stream.
func eachMovablePair(t *testing.T, test func(t *testing.T, task *core.Task, conn, peer *net.Conn)) {
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) {
			contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
				peer, conn := streamPair(t, task, network)
				defer closeStreams(conn, peer)
				test(t, task, conn, peer)
			})
		})
	}
}

// eachFaultyPair is like eachMovablePair, on the driver that behaves as badly as it may.
func eachFaultyPair(t *testing.T, test func(t *testing.T, task *core.Task, conn, peer *net.Conn)) {
	seeds, err := faultdriver.Seeds(2)
	require.NoError(t, err)
	for _, seed := range seeds {
		t.Run(fmt.Sprint("faults-", seed), func(t *testing.T) {
			defer world.Enter(faultdriver.World(seed))()
			config := core.Config{Cores: 2, StallThreshold: -1, AbortTimeout: streamPatience}
			require.NoError(t, core.Run(t.Context(), config, func(task *core.Task) error {
				if task.Core().Index() == 0 {
					peer, conn := streamPair(t, task, "tcp")
					defer closeStreams(conn, peer)
					test(t, task, conn, peer)
				}
				return nil
			}))
		})
	}
}

// receiveAfterMove attaches d to the second core and is then receivePattern.
func receiveAfterMove(task *core.Task, d *net.Detached) future.Future[int] {
	return core.Spawn(task.Core().Runtime().Cores()[1], core.Async(func(task *core.Task) (int, error) {
		conn, err := d.Attach(task)
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		return receivePattern(conn, 0).Await(task)
	})).Join()
}

// securedStreamPair returns both ends of a new TLS connection.
func securedStreamPair(t *testing.T, task *core.Task) (client, server *net.Conn) {
	t.Helper()
	cert := testcert.New()
	client, server = streamPair(t, task, "tcp")
	mustAwait(t, task, future.TryJoin(future.Case(tlsconn.Client(client, cert.Client)), future.Case(tlsconn.Server(server, cert.Server))))
	return client, server
}

func TestMovedConnKeepsItsUnreadBytesAndTheirEnd(t *testing.T) {
	eachMovablePair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		sender := sendPattern(task, peer, 50_000)
		mustAwait(t, task, conn.Peek(20_000))
		letCoreTurn(t, task)
		d := mustAwait(t, task, conn.Detach())
		require.ErrorIs(t, failureOf(t, task, conn.Read(make([]byte, 1))), net.ErrClosed)
		require.ErrorIs(t, conn.Close(), net.ErrClosed)
		require.Equal(t, 50_000, mustAwait(t, task, receiveAfterMove(task, d)))
		mustAwait(t, task, sender.Join())
		require.Equal(t, io.EOF, failureOf(t, task, peer.Read(make([]byte, 1))))
		_, err := d.Attach(task)
		require.ErrorIs(t, err, net.ErrClosed)
		require.ErrorIs(t, d.Close(), net.ErrClosed)
	})
}

func TestMovedConnKeepsAResetThatItHadSeen(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		peer, conn := streamPair(t, task, "tcp")
		mustAwait(t, task, peer.Write(pattern.At(0, 100)))
		mustAwait(t, task, conn.Peek(100))
		require.NoError(t, peer.Reset())
		require.ErrorIs(t, failureOf(t, task, conn.Peek(101)), syscall.ECONNRESET)
		n, err := core.Timeout(streamPatience, receiveAfterMove(task, mustAwait(t, task, conn.Detach()))).Await(task)
		require.ErrorIs(t, err, syscall.ECONNRESET)
		require.Equal(t, 100, n)
	})
}

func TestConnThatKeepsMovingEchoesEveryByte(t *testing.T) {
	test := func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		size := shortened(800_000)
		sender := task.Go(func(task *core.Task) error {
			// Pieces and pauses of many sizes keep a receive armed in the kernel.
			for sent, i := 0, 0; sent < size; i++ {
				n, err := peer.Write(pattern.At(sent, min(size-sent, 1+i*997%9000))).Await(task)
				sent += n
				if err != nil {
					return err
				}
				_, _ = future.Yield().Await(task)
			}
			_, err := peer.CloseWrite().Await(task)
			return err
		})
		receiver := core.Spawn(task, receivePattern(peer, 0))
		d := mustAwait(t, task, conn.Detach())
		for hop := 0; d != nil; hop++ {
			d = mustAwait(t, task, core.Spawn(task.Core().Runtime().Cores()[hop%2], core.Async(func(task *core.Task) (*net.Detached, error) {
				conn, err := d.Attach(task)
				if err != nil {
					return nil, err
				}
				defer conn.Close()
				buf := make([]byte, 1+hop*7919%40_000)
				n, err := conn.Read(buf).Await(task)
				if err == io.EOF {
					return nil, nil
				}
				if err == nil {
					_, err = conn.Write(buf[:n]).Await(task)
				}
				if err != nil {
					return nil, err
				}
				return conn.Detach().Await(task)
			})).Join())
		}
		mustAwait(t, task, sender.Join())
		require.Equal(t, size, mustAwait(t, task, receiver.Join()))
	}
	eachMovablePair(t, test)
	eachFaultyPair(t, test)
}

func TestCancelledDetachLeavesTheConnAsItWas(t *testing.T) {
	eachMovablePair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		buf := make([]byte, 10)
		for i := range shortened(100) {
			mustAwait(t, task, peer.Write(pattern.At(i*10, 10)))
			mustAwait(t, task, conn.ReadFull(buf[:5]))
			detach := conn.Detach()
			var p future.Poll[*net.Detached]
			if i%4 > 0 {
				p = detach.Poll(future.ContextOf(task))
			}
			if !p.Ready {
				detach.Cancel()
				p.Value, p.Err = detach.Await(task)
			}
			if p.Err == nil {
				conn, p.Err = p.Value.Attach(task)
				require.NoError(t, p.Err)
			} else {
				require.ErrorIs(t, p.Err, context.Canceled)
			}
			mustAwait(t, task, conn.ReadFull(buf[5:]))
			require.NoError(t, pattern.Check(i*10, buf))
		}
		task.Go(echoStream(conn))
		pingStream(t, task, peer)
	})
}

func TestDetachIsRefusedWhileTheConnIsInUse(t *testing.T) {
	eachMovablePair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		reader := core.Spawn(task, conn.Read(make([]byte, 1)))
		letCoreTurn(t, task)
		require.ErrorContains(t, failureOf(t, task, conn.Detach()), "another read")
		mustAwait(t, task, peer.Write([]byte("x")))
		mustAwait(t, task, reader.Join())

		w := net.NewWriter(conn, 10)
		mustAwait(t, task, w.Write([]byte("x")))
		require.ErrorContains(t, failureOf(t, task, conn.Detach()), "another write")
		mustAwait(t, task, w.Flush())
		d := mustAwait(t, task, conn.Detach())
		require.ErrorIs(t, failureOf(t, task, w.Write([]byte("x"))), net.ErrClosed)
		require.NoError(t, d.Close())
		require.ErrorIs(t, failureOf(t, task, conn.Detach()), net.ErrClosed)
	})
}

func TestDetachIsRefusedOnTLS(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := securedStreamPair(t, task)
		defer client.Close()
		require.ErrorContains(t, failureOf(t, task, server.Detach()), "TLS")
		task.Go(echoStream(server))
		pingStream(t, task, client)
	})
}

func TestDetachedThatIsClosedOrDroppedResetsOnlyForUnreadBytes(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for unread, want := range []error{io.EOF, syscall.ECONNRESET} {
			for _, dropped := range []bool{false, true} {
				if dropped && contract.Simulated(t) {
					continue // the garbage collector is outside the simulation
				}
				peer, conn := streamPair(t, task, "tcp")
				defer peer.Close()
				mustAwait(t, task, peer.Write(make([]byte, unread)))
				mustAwait(t, task, conn.Peek(unread))
				reader := core.Spawn(task, peer.Read(make([]byte, 1)))
				if d := mustAwait(t, task, conn.Detach()); !dropped {
					require.NoError(t, d.Close())
				}
				awaitCondition(t, task, "the peer sees the end", func() bool {
					if dropped {
						runtime.GC()
					}
					return reader.Finished()
				})
				require.ErrorIs(t, failureOf(t, task, reader.Join()), want)
			}
		}
	})
}
