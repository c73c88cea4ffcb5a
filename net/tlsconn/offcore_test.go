package tlsconn_test

import (
	"context"
	"crypto/tls"
	"io"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

func TestOffCoreHandshakeLeavesAWorkingStream(t *testing.T) {
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		s.offCore = true
		p := s.connect(t, task)
		defer p.conn.Close()
		echo := aside(task, func() error {
			_, err := io.CopyN(p.peer, p.peer, 5)
			return err
		})
		_, err := p.conn.Write([]byte("hello")).Await(task)
		require.NoError(t, err)
		back, err := p.conn.Peek(5).Await(task)
		require.NoError(t, err)
		assert.Equal(t, "hello", string(back))
		join(t, task, echo)
	})
}

func TestCoreRunsWhileAHandshakeComputes(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		var computing atomic.Bool
		coreRan := make(chan struct{})
		config := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			computing.Store(true)
			if contract.World(t).Wait(patience, coreRan) == world.TimedOut {
				return nil, os.ErrDeadlineExceeded
			}
			return &cert.Server.Certificates[0], nil
		}}
		conn, raw := plainPair(t, task)
		defer conn.Close()
		peer := aside(task, tls.Client(raw, cert.Client).Handshake)
		handshake := core.Spawn(task, tlsconn.ServerOffCore(conn, config))
		for !computing.Load() {
			_, _ = core.Sleep(time.Millisecond).Await(task)
		}
		close(coreRan)
		_, err := handshake.Join().Await(task)
		require.NoError(t, err)
		join(t, task, peer)
	})
}

func TestHandshakeRunsOnTheCoreWhileWorkersAreBehind(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		stuck := make(chan struct{})
		defer close(stuck)
		for !reactor.From(future.ContextOf(task)).ArithmeticIsBehind() {
			core.Spawn(task, reactor.Offload(reactor.Arithmetic, "the test", func(_ context.Context, w world.World) (int, error) {
				w.Wait(world.Forever, stuck)
				return 0, nil
			}))
			_, _ = future.Yield().Await(task)
		}
		s := newSetup(tls.VersionTLS13, false)
		s.offCore = true
		assert.NoError(t, s.connect(t, task).conn.Close())
	})
}

func TestCancelledOffCoreHandshakeLeavesNothing(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for patience := range 20 {
			conn, _ := plainPair(t, task)
			_, err := core.Timeout(time.Duration(patience)*100*time.Microsecond, tlsconn.ServerOffCore(conn, cert.Server)).Await(task)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorIs(t, conn.Close(), net.ErrClosed)
		}
		stacks := make([]byte, 1<<20)
		assert.Zero(t, strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "tlsconn.(*remote).Read"))
	})
}
