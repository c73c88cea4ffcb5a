package net_test

import (
	"context"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
)

// A relayRig is client <-> a, relay, b <-> upstream.
type relayRig struct {
	client, a, b, upstream *net.Conn
	relay                  *net.RelayFuture
}

func newRelayRig(t *testing.T, task *core.Task, network string) *relayRig {
	r := new(relayRig)
	r.client, r.a = streamPair(t, task, network)
	r.b, r.upstream = streamPair(t, task, network)
	r.relay = net.Relay(r.a, r.b)
	return r
}

func (r *relayRig) close() { closeStreams(r.client, r.upstream) }

func TestRelayPassesAHalfCloseAndTheLateAnswer(t *testing.T) {
	const question, answer = 100_000, 1 << 20
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				r := newRelayRig(t, task, network)
				defer r.close()
				sendPattern(task, r.client, question)
				mustAwait(t, task, r.a.Peek(20_000)) // what was read ahead goes first
				require.NoError(t, r.a.SetDeadline(time.Now()))
				relay := core.Spawn(task, r.relay)
				require.Equal(t, question, mustAwait(t, task, receivePattern(r.upstream, 0)))
				sendPattern(task, r.upstream, answer)
				assert.Equal(t, answer, mustAwait(t, task, receivePattern(r.client, 0)))
				assert.Equal(t, net.Relayed{AToB: question, BToA: answer}, mustAwait(t, task, relay.Join()))
				assert.ErrorIs(t, r.a.Close(), net.ErrClosed)
				assert.ErrorIs(t, r.b.Close(), net.ErrClosed)
			})
		})
	}
}

func TestRelayPassesAResetOnAfterTheLastWords(t *testing.T) {
	for _, size := range []int{0, 100, 2 << 20} {
		contract.Run(t, func(t *testing.T, task *core.Task) {
			for _, fromClient := range []bool{true, false} {
				r := newRelayRig(t, task, "tcp")
				defer r.close()
				failing, surviving := r.upstream, r.client
				if fromClient {
					failing, surviving = surviving, failing
				}
				relay, reader := core.Spawn(task, r.relay), core.Spawn(task, receivePattern(surviving, 0))
				for sent := 0; sent < size; {
					sent += mustAwait(t, task, failing.Write(pattern.At(sent, min(size-sent, pattern.Longest))))
				}
				if size > 100 { // or the reset would discard the tail at its source
					awaitCondition(t, task, "all has left", func() bool { n := r.relay.Relayed(); return n.AToB+n.BToA == int64(size) })
				}
				require.NoError(t, failing.Reset())
				received, err := reader.Join().Await(task)
				assert.ErrorIs(t, err, syscall.ECONNRESET)
				assert.Equal(t, size, received)
				assert.ErrorIs(t, failureOf(t, task, relay.Join()), syscall.ECONNRESET)
			}
		})
	}
}

func TestRelayPushesBackOnAnUpstreamWhoseClientStopsReading(t *testing.T) {
	const stock = 32
	contract.RunConfig(t, core.Config{Buffers: stock, Spin: -1}, func(t *testing.T, task *core.Task) {
		r := newRelayRig(t, task, "tcp")
		defer r.close()
		for _, conn := range []*net.Conn{r.client, r.a, r.b, r.upstream} {
			require.NoError(t, conn.SetReadBuffer(128<<10))
			require.NoError(t, conn.SetWriteBuffer(128<<10))
		}
		relay, offered := core.Spawn(task, r.relay), 0
		writer := task.Go(func(task *core.Task) error {
			for offered < 1<<30 {
				n, err := r.upstream.Write(pattern.At(offered, 64<<10)).Await(task)
				offered += n
				if err != nil {
					return err
				}
			}
			return nil
		})
		awaitQuietCore(t, task)
		assert.Less(t, offered, 4<<20, "more than four socket buffers, a pipe and the read-ahead")

		other := newRelayRig(t, task, "tcp")
		defer other.close()
		core.Spawn(task, other.relay)
		task.Go(echoStream(other.upstream))
		pingStream(t, task, other.client)

		stalledAt := offered
		reader := core.Spawn(task, receivePattern(r.client, 0))
		awaitCondition(t, task, "the flow has resumed", func() bool { return offered > stalledAt+8<<20 })
		writer.Abort()
		require.ErrorIs(t, failureOf(t, task, writer.Join()), context.Canceled)
		require.NoError(t, r.upstream.Close())
		assert.Equal(t, offered, mustAwait(t, task, reader.Join()))
		require.NoError(t, r.client.Close())
		assert.Equal(t, net.Relayed{BToA: int64(offered)}, mustAwait(t, task, relay.Join()))
	})
}

func TestRelayStaysOpenForOneWayTrafficAndClosesOnSilence(t *testing.T) {
	const idle = 10 * time.Second
	contract.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		r := newRelayRig(t, task, "unix")
		defer r.close()
		relay := core.Spawn(task, r.relay.WithIdleTimeout(idle))
		for _, way := range [][2]*net.Conn{{r.client, r.upstream}, {r.upstream, r.client}} {
			for range 5 {
				mustAwait(t, task, core.Sleep(idle/2))
				mustAwait(t, task, way[0].Write([]byte("x")))
				mustAwait(t, task, way[1].Read(make([]byte, 1)))
			}
		}
		silence := task.Core().Now()
		assert.ErrorIs(t, failureOf(t, task, relay.Join()), os.ErrDeadlineExceeded)
		assert.WithinDuration(t, silence.Add(idle), task.Core().Now(), time.Second)
		_, err := r.client.Peek(1).Await(task)
		assert.Equal(t, io.EOF, err)
	})
}

// The relay is held up past its deadline, and the bytes come before or after the
// core has last looked at its sockets.
func TestRelayIsNotIdleWhileBytesWaitForIt(t *testing.T) {
	const idle = 20 * time.Millisecond
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for _, coreHasLooked := range []bool{false, true} {
			r := newRelayRig(t, task, "unix")
			defer r.close()
			require.False(t, r.relay.WithIdleTimeout(idle).Poll(future.ContextOf(task)).Ready)
			start := time.Now()
			mustAwait(t, task, core.Sleep(2*idle))
			sendAtOnce(t, r.client, []byte("late"))
			if coreHasLooked {
				letCoreTurn(t, task)
			}
			require.ErrorIs(t, failureOf(t, task, r.relay), os.ErrDeadlineExceeded)
			assert.Equal(t, "late", string(mustAwait(t, task, r.upstream.Peek(4))))
			assert.GreaterOrEqual(t, time.Since(start), 3*idle, "the peer gets time to answer")
		}
	})
}

// The kernel asks for more only when much of its send buffer has gone, which a
// slow client can take longer than the idle timeout to bring about.
func TestRelayIsNotIdleWhileASlowClientDrainsTheKernelsBuffer(t *testing.T) {
	const idle = 150 * time.Millisecond
	contract.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		client := mustAwait(t, task, net.Dialer{Control: func(_, _ string, c syscall.RawConn) error {
			return c.Control(func(sys uintptr) {
				_ = contract.World(t).SetOption(int(sys), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096)
			})
		}}.Dial("tcp", ln.Addr().String()))
		a := mustAwait(t, task, ln.Accept())
		require.NoError(t, a.SetWriteBuffer(4<<20))
		b, upstream := connectThrough(t, task, ln)
		defer closeStreams(client, upstream)
		sendPattern(task, upstream, 1<<30)
		relay := core.Spawn(task, net.Relay(a, b).WithIdleTimeout(idle))

		buf := make([]byte, 1024)
		var longestPause time.Duration
		for start := time.Now(); time.Since(start) < idle*3/2 && !relay.Finished(); {
			before := time.Now()
			mustAwait(t, task, core.Sleep(idle/100))
			_, _ = client.Read(buf).Await(task) // it fails only if the relay has ended
			longestPause = max(longestPause, time.Since(before))
		}
		if relay.Finished() && longestPause > idle/10 {
			t.Skip("the machine is too busy to keep the client reading")
		}
		require.False(t, relay.Finished())
		assert.ErrorIs(t, failureOf(t, task, relay.Join()), os.ErrDeadlineExceeded, "once the client has stopped")
	})
}

func TestStoppedRelayResetsBothSides(t *testing.T) {
	for name, test := range map[string]struct {
		stop func(*relayRig, *core.JoinHandle[net.Relayed])
		want error
	}{
		"abort": {func(_ *relayRig, h *core.JoinHandle[net.Relayed]) { h.Abort() }, context.Canceled},
		"close": {func(r *relayRig, _ *core.JoinHandle[net.Relayed]) { _ = r.a.Reset() }, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				for _, started := range []bool{false, true} {
					r := newRelayRig(t, task, "tcp")
					defer r.close()
					relay := core.Spawn(task, r.relay)
					if started {
						sendPattern(task, r.upstream, 1<<30)
						mustAwait(t, task, r.client.Peek(100_000))
					}
					test.stop(r, relay)
					assert.ErrorIs(t, failureOf(t, task, relay.Join()), test.want)
					assert.ErrorIs(t, failureOf(t, task, receivePattern(r.client, 0)), syscall.ECONNRESET)
					assert.ErrorIs(t, failureOf(t, task, r.upstream.Peek(1)), syscall.ECONNRESET)
				}
			})
		})
	}
}

func TestRelayRefusesAConnectionThatIsInUse(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		r := newRelayRig(t, task, "tcp")
		defer r.close()
		reader := core.Spawn(task, r.b.Peek(1))
		letCoreTurn(t, task)
		assert.ErrorContains(t, failureOf(t, task, r.relay), "another read or accept is pending")
		assert.ErrorIs(t, failureOf(t, task, reader.Join()), net.ErrClosed)
	})
}

func TestRelayRestsWhileAHalfClosedPeerDoesNotRead(t *testing.T) {
	contract.RunConfig(t, core.Config{Spin: -1}, func(t *testing.T, task *core.Task) {
		const size = 4 << 20
		front, client := narrowPair(t, task)
		server, back := narrowPair(t, task)
		defer closeStreams(client, server)
		mustAwait(t, task, client.CloseWrite())
		relay, sender := core.Spawn(task, net.Relay(front, back)), sendPattern(task, server, size)
		awaitQuietCore(t, task)
		require.False(t, sender.Finished(), "the relay was to be blocked")
		assert.Equal(t, size, mustAwait(t, task, receivePattern(client, 0)))
		mustAwait(t, task, sender.Join())
		mustAwait(t, task, relay.Join())
	})
}
