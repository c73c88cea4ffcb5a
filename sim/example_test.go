package sim_test

import (
	"context"
	"testing"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/sim"
)

// A dial outlasts a partition of ten seconds, in no real time.
func ExampleRun() {
	_ = func(t *testing.T) {
		sim.Run(t, sim.Config{Faults: sim.Delays}, func(s *sim.Sim) {
			server, client := s.Host("server", 2), s.Host("client", 1)
			server.Serve(func(ctx context.Context) error {
				return core.Run(ctx, core.Config{}, func(task *core.Task) error {
					return net.Serve(task, "tcp", ":80", func(*core.Task, *net.Conn) error { return nil })
				})
			})
			s.Partition(server, client)
			client.Start(func(ctx context.Context) error {
				return core.Run(ctx, core.Config{}, func(task *core.Task) error {
					conn, err := net.Dial("tcp", "server:80").Await(task)
					if err != nil {
						return err
					}
					return conn.Close()
				})
			})
			s.Sleep(10 * time.Second)
			s.Heal(server, client)
		})
	}
}
