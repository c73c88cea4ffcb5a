package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
	"github.com/percore/percore/sim"
)

func TestHandshakesOffTheCoreAreSimulated(t *testing.T) {
	cert := testcert.New()
	issued := time.Now() // the simulated clock starts long before
	cert.Client.Time = func() time.Time { return issued }
	sim.Run(t, sim.Config{Faults: sim.Delays}, func(s *sim.Sim) {
		s.Host("server", 1).Serve(program(func(task *core.Task) error {
			return net.Serve(task, "tcp", ":7", func(task *core.Task, conn *net.Conn) error {
				if _, err := tlsconn.ServerOffCore(conn, cert.Server).Await(task); err != nil {
					return err
				}
				return echo(task, conn)
			})
		}))
		s.Host("client", 1).Start(program(func(task *core.Task) error {
			conn, err := dial(task, "server:7")
			require.NoError(s, err)
			_, err = tlsconn.ClientOffCore(conn, cert.Client).Await(task)
			require.NoError(s, err)
			got, err := bounce(task, conn, 100)
			require.NoError(s, err)
			require.Equal(s, pattern.At(0, 100), got)
			return nil
		}))
	})
}
