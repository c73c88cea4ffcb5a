package net_test

import (
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/net"
)

// runRelayFor polls r for a while, and reports whether it has ended.
func runRelayFor(t *testing.T, task *core.Task, r *net.RelayFuture, d time.Duration) bool {
	relay := future.Case(future.Lend[net.Relayed](r))
	winner, _ := future.Select(relay, future.Case(core.Sleep(d))).Await(task)
	if winner == 0 {
		require.NoError(t, relay.Err)
	}
	return winner == 0
}

func TestSuspendedRelayLosesNothing(t *testing.T) {
	test := func(t *testing.T, task *core.Task, a, client *net.Conn) {
		b, server := streamPair(t, task, "tcp")
		defer closeStreams(server)
		const short = 100 // this direction is half-closed for most of the time
		const long = 4 << 20
		require.NoError(t, a.SetWriteBuffer(128<<10)) // so that the kernel cannot take it all
		sendPattern(task, client, short)
		sendPattern(task, server, long)
		gotShort := core.Spawn(task, receivePattern(server, 0))
		var gotLong *core.JoinHandle[int]

		r, carried := net.Relay(a, b), 0
		for round := 0; !runRelayFor(t, task, r, time.Duration(round%3)*time.Millisecond); round++ {
			s := mustAwait(t, task, r.Suspend())
			carried += len(s.B.Unread)
			r, _ = s.Resume(task)
			if gotLong == nil && carried > 0 && round >= 10 { // until then the client stalls
				gotLong = core.Spawn(task, receivePattern(client, 0))
			}
		}
		require.Positive(t, carried)
		require.Equal(t, net.Relayed{AToB: short, BToA: long}, r.Relayed())
		require.Equal(t, short, mustAwait(t, task, gotShort.Join()))
		require.Equal(t, long, mustAwait(t, task, gotLong.Join()))
	}
	eachMovablePair(t, test)
	eachFaultyPair(t, test)
}

func TestResumedRelayRemembersHowLongItWasIdle(t *testing.T) {
	contract.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		client, a := streamPair(t, task, "unix")
		b, server := streamPair(t, task, "unix")
		defer closeStreams(client, server)
		began := task.Core().Now()
		r := net.Relay(a, b).WithIdleTimeout(20 * time.Second)
		require.False(t, runRelayFor(t, task, r, 15*time.Second))
		r, _ = mustAwait(t, task, r.Suspend()).Resume(task)
		require.ErrorIs(t, failureOf(t, task, r), os.ErrDeadlineExceeded)
		require.InDelta(t, 20, task.Core().Now().Sub(began).Seconds(), 1)
	})
}

func TestResetIsNeverLostToASuspension(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, a := streamPair(t, task, "tcp")
		b, server := streamPair(t, task, "tcp")
		defer closeStreams(server)
		r := net.Relay(a, b)
		require.False(t, runRelayFor(t, task, r, time.Millisecond))
		require.NoError(t, client.Reset())
		letCoreTurn(t, task)
		if s, err := r.Suspend().Await(task); err == nil { // the news is still in the kernel
			r, _ = s.Resume(task)
		}
		require.Error(t, failureOf(t, task, r))
		require.NotErrorIs(t, failureOf(t, task, server.Read(make([]byte, 1))), io.EOF)
	})
}

func TestPackedConnectionKeepsItsUnreadBytes(t *testing.T) {
	eachMovablePair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		const size = 100_000
		sendPattern(task, peer, size)
		mustAwait(t, task, conn.Peek(10))
		parcel := mustAwait(t, task, conn.Pack())
		require.NotEmpty(t, parcel.Unread)
		moved := parcel.Unpack(task)
		defer moved.Close()
		require.Equal(t, conn.RemoteAddr(), moved.RemoteAddr())
		require.Equal(t, size, mustAwait(t, task, receivePattern(moved, 0)))
	})
}
