package net_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/net"
)

func TestEndlessYieldingStarvesNeitherSocketsNorATicker(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		readers := core.NewJoinSet[[]byte](task)
		clients := make([]*net.Conn, socketsAllowed(t, shortened(1000))/2)
		for i := range clients {
			client, server := connectThrough(t, task, ln)
			defer closeStreams(client, server)
			clients[i] = client
			readers.Spawn(client.Peek(1))
			readers.Spawn(server.Peek(1))
			defer core.Spawn(task, future.Then(core.Sleep(50*time.Millisecond), func(struct{}) future.Awaitable[struct{}] {
				return future.Join(future.Case(client.Write([]byte("x"))), future.Case(server.Write([]byte("x"))))
			})).Abort()
		}
		defer task.Go(func(task *core.Task) (err error) {
			for err == nil {
				_, err = future.Yield().Await(task)
			}
			return err
		}).Abort()
		ticker := core.NewInterval(time.Millisecond)
		for range 10 {
			mustAwait(t, task, ticker.Tick())
		}
		assert.Len(t, mustAwait(t, task, readers.Wait()), 2*len(clients))
	})
}

func TestStreamThatIsAlwaysReadyStillYields(t *testing.T) {
	const size, budget = 8000, 128
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := streamPair(t, task, "tcp")
		defer closeStreams(client, server)
		mustAwait(t, task, client.Write(make([]byte, size)))
		mustAwait(t, task, server.Peek(size))
		reads := 0
		reader := task.Go(func(task *core.Task) (err error) {
			for buf := make([]byte, 1); reads < size && err == nil; reads++ {
				_, err = server.Read(buf).Await(task)
			}
			return err
		})
		assert.LessOrEqual(t, mustAwait(t, task, core.Spawn(task, core.Async(func(*core.Task) (int, error) { return reads, nil })).Join()), budget)
		mustAwait(t, task, reader.Join())
	})
}

func TestLatencyQueueWakesForASocketBeforeACrowdOfComputations(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		conn, peer := withPeer(t, task)
		defer conn.Close()
		heavy := task.Core().NewQueue(core.QueueConfig{Shares: 1_000_000})
		urgent := task.Core().NewQueue(core.QueueConfig{Shares: 1, Latency: time.Millisecond})
		// The delay is counted in the crowd's time slices, which a busy machine
		// stretches but does not multiply.
		slices, last, send := 0, -1, false
		for i := range 20 {
			defer heavy.Go(func(task *core.Task) (err error) {
				for ; err == nil; err = task.YieldIfNeeded() {
					if i != last {
						slices, last = slices+1, i
					}
					if send {
						slices, send = 0, false
						//percore:ok the peer is the standard library's, and needs no core
						_, _ = peer.Write([]byte("x")) // the reader notices
					}
				}
				return err
			}).Abort()
		}
		mustAwait(t, task, urgent.Go(func(task *core.Task) error {
			for range 20 {
				send = true
				require.Equal(t, 1, mustAwait(t, task, conn.Read(make([]byte, 1))))
				assert.LessOrEqual(t, slices, 4)
			}
			return nil
		}).Join())
	})
}
