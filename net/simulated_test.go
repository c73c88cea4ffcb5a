package net_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/sim"
)

// The server answers only at the end of the request, which waits for a relay that
// is stopped for longer than its idle timeout.
func TestAHalfCloseThatARelayPassesOnRenewsItsIdleTimeout(t *testing.T) {
	serving := func(handler net.Handler) func(context.Context) error {
		return func(ctx context.Context) error {
			return core.Run(ctx, core.Config{}, func(task *core.Task) error { return net.Serve(task, "tcp", ":7", handler) })
		}
	}
	sim.Run(t, sim.Config{Seeds: 5}, func(s *sim.Sim) {
		s.Host("server", 1).Serve(serving(func(task *core.Task, conn *net.Conn) error {
			request, _ := io.ReadAll(conn.Std(task))
			_, err := conn.Write(request).Await(task)
			return err
		}))
		relay := s.Host("relay", 1)
		relay.Serve(serving(func(task *core.Task, conn *net.Conn) error {
			server, err := net.Dial("tcp", "server:7").Await(task)
			if err == nil {
				_, err = net.Relay(conn, server).WithIdleTimeout(10 * time.Second).Await(task)
			}
			return err
		}))
		s.Sleep(time.Second)
		s.Host("client", 1).Start(func(ctx context.Context) error {
			return core.Run(ctx, core.Config{}, func(task *core.Task) error {
				conn, err := net.Dial("tcp", "relay:7").Await(task)
				require.NoError(s, err)
				defer conn.Close()
				_, _ = conn.Write([]byte("request")).Await(task)
				_, _ = core.Sleep(time.Second).Await(task)
				relay.Pause(time.Minute)
				_, _ = conn.CloseWrite().Await(task)
				answer, err := io.ReadAll(conn.Std(task))
				require.Equal(s, "request", string(answer))
				return err
			})
		})
	})
}
