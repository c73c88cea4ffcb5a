package net_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/net"
)

func TestAbandonedTimeoutDoesNotHitALaterRead(t *testing.T) {
	contract.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "unix")
		defer closeStreams(client, server)
		require.NoError(t, server.SetReadDeadline(task.Core().Now().Add(2*time.Second)))
		abandoned := core.Spawn(task, core.Timeout(time.Second, server.Peek(1)))
		letCoreTurn(t, task)
		abandoned.Abort()
		require.Error(t, failureOf(t, task, abandoned.Join()))
		require.NoError(t, server.SetReadDeadline(time.Time{}))

		for range 2 { // one read waits through those times, and one starts after them
			later := core.Spawn(task, server.Read(make([]byte, 1)))
			mustAwait(t, task, core.Sleep(5*time.Second))
			require.False(t, later.Finished())
			_, err := client.Write([]byte("x")).Await(task)
			require.NoError(t, err)
			_, err = later.Join().Await(task)
			require.NoError(t, err)
		}
	})
}

func TestDeadlineMovesUnderAPendingRead(t *testing.T) {
	contract.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "unix")
		defer closeStreams(client, server)
		for _, moved := range []time.Duration{2 * time.Second, 20 * time.Second} {
			start := task.Core().Now()
			require.NoError(t, server.SetDeadline(start.Add(10*time.Second)))
			reader := core.Spawn(task, server.Peek(1))
			mustAwait(t, task, core.Sleep(time.Second))
			require.NoError(t, server.SetReadDeadline(start.Add(moved)))
			require.ErrorIs(t, failureOf(t, task, reader.Join()), os.ErrDeadlineExceeded)
			assert.WithinRange(t, task.Core().Now(), start.Add(moved), start.Add(moved+time.Millisecond))
		}
	})
}

func TestPassedDeadlineKeepsTheBytes(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer closeStreams(client, server)
		mustAwait(t, task, client.Write([]byte("kept")))
		require.NoError(t, server.SetDeadline(time.Unix(1, 0)))
		assert.ErrorIs(t, failureOf(t, task, server.Peek(4)), os.ErrDeadlineExceeded)
		assert.ErrorIs(t, failureOf(t, task, server.Write([]byte("x"))), os.ErrDeadlineExceeded)
		require.NoError(t, server.SetDeadline(time.Now().AddDate(1000, 0, 0)))
		assert.Equal(t, "kept", string(mustAwait(t, task, server.Peek(4))))
	})
}

// socketsAllowed returns n, or fewer if the process may not open that many.
func socketsAllowed(t *testing.T, n int) int {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	return int(min(uint64(n), limit.Cur-100))
}

func TestThousandsOfReadsEndOnceOnATinyRing(t *testing.T) {
	coretest.RunConfig(t, core.Config{Ring: core.RingConfig{Entries: 8}}, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		var conns []*net.Conn
		for range socketsAllowed(t, shortened(3000)) / 2 {
			client, server := connectThrough(t, task, ln)
			defer closeStreams(client, server)
			conns = append(conns, client, server)
		}
		deadline := time.Now().Add(20 * time.Millisecond)
		together := func(body func(*core.Task, *net.Conn) (bool, error)) {
			set := core.NewJoinSet[bool](task)
			for _, conn := range conns {
				set.Go(func(task *core.Task) (bool, error) { return body(task, conn) })
			}
			results := mustAwait(t, task, set.Wait())
			require.Len(t, results, len(conns))
			require.NotContains(t, results, false)
		}
		together(func(task *core.Task, conn *net.Conn) (bool, error) {
			_ = conn.SetReadDeadline(deadline)
			_, err := conn.Peek(1).Await(task)
			return errors.Is(err, os.ErrDeadlineExceeded), conn.SetReadDeadline(time.Time{})
		})
		// Far more completions now arrive at once than the ring has room for.
		together(func(task *core.Task, conn *net.Conn) (bool, error) {
			if _, err := conn.Write([]byte("once")).Await(task); err != nil {
				return false, err
			}
			got, err := conn.Peek(4).Await(task)
			return string(got) == "once" && len(conn.Buffered()) == 4, err
		})
	})
}
