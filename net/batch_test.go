package net_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
)

// crowd is enough sockets for every driver to batch its work, and to prefetch.
const crowd = 80

// inOneBatch calls body for the two ends of many connections, in tasks that wake
// together since the first byte of each has arrived.
func inOneBatch(t *testing.T, task *core.Task, body func(task *core.Task, i int, conn, peer *net.Conn)) {
	ln := listenLoopback(t, task, "tcp")
	defer ln.Close()
	var peers []*net.Conn
	var tasks []*core.JoinHandle[struct{}]
	for i := range crowd {
		peer, conn := connectThrough(t, task, ln)
		defer closeStreams(peer, conn)
		peers = append(peers, peer)
		tasks = append(tasks, task.Go(func(task *core.Task) error {
			_, err := conn.Read(make([]byte, 1)).Await(task)
			if err == nil {
				body(task, i, conn, peer)
			}
			return err
		}))
	}
	letCoreTurn(t, task)
	for _, peer := range peers {
		sendAtOnce(t, peer, []byte("12"))
	}
	for _, h := range tasks {
		mustAwait(t, task, h.Join())
	}
}

func TestWriteInABatchThatIsCutShortCountsWhatThePeerGets(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		inOneBatch(t, task, func(task *core.Task, i int, conn, peer *net.Conn) {
			write := conn.Write(pattern.At(0, 100))
			p := write.Poll(future.ContextOf(task))
			mustAwait(t, task, conn.ReadFull(make([]byte, 1))) // so that Close is clean
			allowed := context.Canceled
			if i%2 == 0 {
				allowed = net.ErrClosed
				conn.Close()
			}
			if !p.Ready {
				write.Cancel()
				p.Value, p.Err = write.Await(task)
			}
			if p.Value < 100 {
				require.ErrorIs(t, p.Err, allowed)
			}
			conn.Close()
			require.Equal(t, p.Value, mustAwait(t, task, receivePattern(peer, 0)))
		})
	})
}

func TestCloseResetsThePeerWhoseBytesABatchHasReadAhead(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		inOneBatch(t, task, func(task *core.Task, _ int, conn, peer *net.Conn) {
			conn.Close()
			err := failureOf(t, task, peer.Read(make([]byte, 1)))
			require.Error(t, err)
			require.NotErrorIs(t, err, io.EOF)
		})
	})
}

// The peers are goroutines, so that they make room while the core is busy.
func TestManyWritersThatFillTheirSocketsAllFinish(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		block, blocks := make([]byte, 256<<10), shortened(40)
		writers := core.NewJoinSet[struct{}](task)
		for range crowd / 2 {
			conn, peer := withPeer(t, task)
			require.NoError(t, conn.SetWriteBuffer(128<<10))
			go func() { _, _ = io.Copy(io.Discard, peer) }()
			writers.Go(func(task *core.Task) (_ struct{}, err error) {
				defer conn.Close()
				for i := 0; i < blocks && err == nil; i++ {
					_, err = conn.Write(block).Await(task)
				}
				return struct{}{}, err
			})
		}
		mustAwait(t, task, writers.Wait())
	})
}
