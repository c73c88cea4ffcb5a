package net_test

import (
	"context"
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

// sendAtOnce does not let the core turn.
func sendAtOnce(t *testing.T, conn *net.Conn, p []byte) {
	withDescriptor(t, conn, func(sys int) {
		n, errno := contract.World(t).Send(sys, p)
		require.Zero(t, errno)
		require.Equal(t, len(p), n)
	})
}

// timedReads are the ways to wait for size bytes until a deadline.
var timedReads = []func(task *core.Task, conn *net.Conn, size int, deadline time.Time) error{
	func(task *core.Task, conn *net.Conn, size int, deadline time.Time) error {
		_ = conn.SetReadDeadline(deadline)
		_, err := conn.Peek(size).Await(task)
		return err
	},
	func(task *core.Task, conn *net.Conn, size int, deadline time.Time) error {
		_, err := core.Timeout(time.Until(deadline), conn.Peek(size)).Await(task)
		return err
	},
	func(task *core.Task, conn *net.Conn, size int, deadline time.Time) error {
		first, err := future.Select(future.Case(core.SleepUntil(deadline)), future.Case(conn.Peek(size))).Await(task)
		if first == 0 {
			return os.ErrDeadlineExceeded
		}
		return err
	},
}

func TestWhatArrivedDuringAStallBeatsEveryTimer(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		pairs := make([][2]*net.Conn, socketsAllowed(t, 1200)/2) // more than one poll reports
		for i := range pairs {
			pairs[i][0], pairs[i][1] = connectThrough(t, task, ln)
			defer closeStreams(pairs[i][:]...)
		}
		r := newRelayRig(t, task, "tcp")
		defer r.close()
		size := func(i int) int { return map[bool]int{false: 1, true: 40_000}[i%50 == 0] }

		const limit = 300 * time.Millisecond
		deadline, started := time.Now().Add(limit), 0
		var waiters []*core.JoinHandle[struct{}]
		for i, pair := range pairs {
			waiters = append(waiters, task.Go(func(task *core.Task) error {
				started++
				return timedReads[i%len(timedReads)](task, pair[1], size(i), deadline)
			}))
		}
		waiters = append(waiters, task.Go(func(task *core.Task) error {
			conn, err := core.Timeout(limit, ln.Accept()).Await(task)
			if err != nil {
				return err
			}
			return conn.Close()
		}))
		relay := core.Spawn(task, r.relay.WithIdleTimeout(limit))
		awaitCondition(t, task, "all are waiting", func() bool { return started == len(pairs) })
		letCoreTurn(t, task)
		if time.Now().After(deadline) {
			t.Skip("the machine is too busy to start the readers in time")
		}

		for i, pair := range pairs {
			sendAtOnce(t, pair[0], pattern.At(0, size(i)))
		}
		sendAtOnce(t, r.client, []byte("late"))
		dial := net.Dial("tcp", ln.Addr().String())
		dialed := dial.Poll(future.ContextOf(task))
		time.Sleep(limit + 150*time.Millisecond) //percore:ok the test means to hold the core

		if !dialed.Ready {
			dialed.Value, dialed.Err = dial.Await(task)
		}
		require.NoError(t, dialed.Err)
		defer dialed.Value.Close()
		for i, waiter := range waiters {
			require.NoError(t, failureOf(t, task, waiter.Join()), "waiter %d", i)
		}
		assert.Equal(t, "late", string(mustAwait(t, task, r.upstream.Peek(4))))
		relay.Abort()
	})
}

func TestTimeoutOfZeroTakesWhatHasArrived(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "unix")
		defer closeStreams(client, server)
		for range 3 {
			sendAtOnce(t, client, []byte("x"))
			_, err := core.Timeout(0, server.Read(make([]byte, 1))).Await(task)
			require.NoError(t, err)
		}
		assert.ErrorIs(t, failureOf(t, task, core.Timeout(0, server.Peek(1))), os.ErrDeadlineExceeded)
	})
}

func TestBusyPeerDoesNotOutliveADeadline(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer closeStreams(client, server)
		sendPattern(task, client, 1<<40)
		start := time.Now()
		require.NoError(t, server.SetReadDeadline(start.Add(10*time.Millisecond)))
		var err error
		for err == nil && time.Since(start) < streamPatience {
			//percore:ok the test means to hold the core
			time.Sleep(3 * time.Millisecond) // so that every turn looks like a stall
			mustAwait(t, task, core.Sleep(time.Microsecond))
			_, err = server.Read(make([]byte, 1)).Await(task)
		}
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}

// sendAndReset resets conn once size bytes of the pattern have been acknowledged.
func sendAndReset(t *testing.T, task *core.Task, conn *net.Conn, size int) {
	for sent := 0; sent < size; {
		sent += mustAwait(t, task, conn.Write(pattern.At(sent, min(size-sent, pattern.Longest))))
	}
	awaitCondition(t, task, "all is acknowledged", func() bool {
		var queued int
		withDescriptor(t, conn, func(sys int) { queued = contract.World(t).Undelivered(sys) })
		return queued == 0
	})
	require.NoError(t, conn.Reset())
}

// readSlowly returns how much of the pattern came before the stream ended, and how it did.
func readSlowly(t *testing.T, task *core.Task, conn *net.Conn, step int, pause time.Duration) (received int, err error) {
	for buf := make([]byte, step); ; {
		_, _ = core.Sleep(pause).Await(task) // the read sees an abort too
		n, err := conn.Read(buf).Await(task)
		require.NoError(t, pattern.Check(received, buf[:n]))
		received += n
		if err != nil {
			return received, err
		}
	}
}

func TestSlowClientGetsAllOfAFailedUpstreamsLastWords(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for a slow reader")
	}
	const size = 1 << 20
	contract.EachBackend(t, func(t *testing.T, backend core.Backend) {
		if !contract.Simulated(t) {
			t.Parallel()
		}
		require.NoError(t, core.Run(context.Background(), core.Config{Cores: 1, Backend: backend, StallThreshold: -1}, func(task *core.Task) error {
			r := newRelayRig(t, task, "tcp")
			defer r.close()
			require.NoError(t, r.client.SetReadBuffer(64<<10))
			if contract.Simulated(t) { // whose buffers do not grow by themselves
				require.NoError(t, r.a.SetWriteBuffer(size/2))
			}
			relay := core.Spawn(task, r.relay)
			sendAndReset(t, task, r.upstream, size)
			received, err := readSlowly(t, task, r.client, 16<<10, 25*time.Millisecond)
			assert.Equal(t, size, received)
			assert.ErrorIs(t, err, syscall.ECONNRESET)
			assert.ErrorIs(t, failureOf(t, task, relay.Join()), syscall.ECONNRESET)
			return nil
		}))
	})
}

func TestLastWordsMayTakeMinutes(t *testing.T) {
	const size = 50_000
	contract.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		client, a := streamPair(t, task, "unix")
		defer client.Close()
		require.NoError(t, a.SetWriteBuffer(1))
		b, upstream := streamPair(t, task, "tcp")
		sendAndReset(t, task, upstream, size)
		relay := core.Spawn(task, net.Relay(a, b))
		received, _ := readSlowly(t, task, client, 1000, time.Second)
		assert.Equal(t, size, received)
		assert.ErrorIs(t, failureOf(t, task, relay.Join()), syscall.ECONNRESET)
	})
}

func TestRelayNoticesAResetOnASideThatItDoesNotRead(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T, *core.Task, *relayRig){
		"the upstream does not read": func(t *testing.T, task *core.Task, r *relayRig) {
			for {
				if n, _ := core.Timeout(time.Second, r.client.Write(pattern.At(0, 64<<10))).Await(task); n == 0 {
					return
				}
			}
		},
		"after a half-close": func(t *testing.T, task *core.Task, r *relayRig) {
			mustAwait(t, task, r.client.CloseWrite())
			assert.Zero(t, mustAwait(t, task, receivePattern(r.upstream, 0)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			contract.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
				r := newRelayRig(t, task, "tcp")
				defer r.close()
				relay := core.Spawn(task, r.relay)
				prepare(t, task, r)
				mustAwait(t, task, core.Sleep(time.Second))
				require.False(t, relay.Finished())
				require.NoError(t, r.client.Reset())
				_, err := relay.Join().Await(task) // a timeout would outrun the kernel
				assert.ErrorAs(t, err, new(syscall.Errno))
				_, err = r.upstream.Broken().Await(task)
				assert.ErrorAs(t, err, new(syscall.Errno))
			})
		})
	}
}
