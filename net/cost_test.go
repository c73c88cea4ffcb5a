package net_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/net"
)

// echoByCopying is echoByLoan with Read, and with a deadline if limit is set.
func echoByCopying(task *core.Task, conn *net.Conn, limit time.Duration) error {
	defer conn.Close()
	buf := make([]byte, 4096)
	for {
		if limit > 0 {
			_ = conn.SetDeadline(time.Now().Add(limit))
		}
		n, err := conn.Read(buf).Await(task)
		if err == nil {
			_, err = conn.Write(buf[:n]).Await(task)
		}
		if err != nil {
			return err
		}
	}
}

// echoStyles are the ways to serve an echo on conn.
var echoStyles = map[string]func(t *testing.T, task *core.Task, conn *net.Conn){
	"read": func(_ *testing.T, task *core.Task, conn *net.Conn) {
		task.Go(func(task *core.Task) error { return echoByCopying(task, conn, 0) })
	},
	"deadline": func(_ *testing.T, task *core.Task, conn *net.Conn) {
		task.Go(func(task *core.Task) error { return echoByCopying(task, conn, time.Hour) })
	},
	"receive": func(_ *testing.T, task *core.Task, conn *net.Conn) { task.Go(echoStream(conn)) },
	"relay": func(t *testing.T, task *core.Task, conn *net.Conn) {
		near, far := streamPair(t, task, "tcp")
		core.Spawn(task, net.Relay(conn, near).WithIdleTimeout(time.Hour))
		task.Go(echoStream(far))
	},
}

func TestRoundTripsAllocateNothing(t *testing.T) {
	for name, serve := range echoStyles {
		t.Run(name, func(t *testing.T) {
			coretest.Run(t, func(t *testing.T, task *core.Task) {
				client, server := streamPair(t, task, "tcp")
				defer client.Close()
				serve(t, task, server)
				for _, size := range []int{128, 48 << 10} { // a relay splices the larger
					message := make([]byte, size)
					var failure error
					assert.Zero(t, testing.AllocsPerRun(100, func() {
						_, err := client.Write(message).Await(task)
						for n, got := 0, 0; err == nil && got < size; got += n {
							n, err = client.Read(message).Await(task)
						}
						failure = errors.Join(failure, err)
					}), "%d bytes", size)
					require.NoError(t, failure)
				}
			})
		})
	}
}

func TestEchoRequestCostsOneReadAndOneWrite(t *testing.T) {
	const requests = 200
	// Beside the requests: a first receive or registration, and the doorbell.
	const overhead = 50
	for _, style := range []string{"read", "deadline", "receive"} {
		t.Run(style, func(t *testing.T) {
			coretest.Run(t, func(t *testing.T, task *core.Task) {
				conn, peer := withPeer(t, task)
				echoStyles[style](t, task, conn)
				before := reactorOf(task).Operations
				mustAwait(t, task, core.SpawnBlocking(task, func(context.Context) (none struct{}, err error) {
					defer peer.Close()
					for buf, i := make([]byte, 128), 0; i < requests; i++ {
						_, _ = peer.Write(buf) // the read fails too
						if _, err = io.ReadFull(peer, buf); err != nil {
							break
						}
					}
					return none, err
				}).Join())
				each := 2
				switch task.Core().Runtime().Backend().Name {
				case core.IOUringFull:
					each = 1 // one receive serves them all
				case core.IOUringBasic:
					each = 3 // each buffer is provided by a request
				}
				assert.InDelta(t, each*requests, reactorOf(task).Operations-before, overhead)
			})
		})
	}
}
