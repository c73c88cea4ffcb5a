package grpctest

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/proxy"
)

// A front is the proxy of package proxy, with a client.
type front struct {
	*proxy.Proxy
	config proxy.Config
	conn   *grpc.ClientConn
	client pb.TestServiceClient
}

// eachFront runs test on every backend, with a function that starts a front.
func eachFront(t *testing.T, test func(s site, start func(upstreams ...string) front)) {
	t.Parallel()
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		s := site{T: t, ctx: ctx}
		test(s, func(upstreams ...string) front { return s.front(backend, upstreams) })
	})
}

func (s site) front(backend core.Backend, upstreams []string) front {
	listener := proxy.Listener{Address: anyPort, HTTP: true}
	for _, address := range upstreams {
		listener.Upstreams = append(listener.Upstreams, proxy.Upstream{Address: address})
	}
	config := proxy.Config{Listeners: []proxy.Listener{listener}, Backend: backend, Cores: 1, NoSpin: true}
	running := make(chan struct{})
	p, err := proxy.New(config, proxy.Options{Logger: slog.New(slog.DiscardHandler), Ready: func() { close(running) }})
	require.NoError(s, err)
	stopped := make(chan error, 1)
	go func() { stopped <- p.Run(s.ctx) }()
	s.Cleanup(func() { assert.NoError(s, <-stopped) })
	receive(s, running)
	conn, err := grpc.NewClient("passthrough:///"+p.Addrs()[0].String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	require.NoError(s, err)
	s.Cleanup(func() { _ = conn.Close() })
	return front{p, config, conn, pb.NewTestServiceClient(conn)}
}

func TestInteropThroughPackageProxy(t *testing.T) {
	eachFront(t, func(s site, start func(...string) front) {
		address, _ := s.upstream(interop.NewTestServer())
		runInterop(s.ctx, start(address).conn)
	})
}

func TestPackageProxyBalancesCallsAndLosesNoneToReloads(t *testing.T) {
	eachFront(t, func(s site, start func(...string) front) {
		const callers, calls = 8, 50
		var counts [2]atomic.Int32
		var addresses [2]string
		var servers [2]*grpc.Server
		reloads := make(chan struct{}, callers*calls)
		for i := range addresses {
			addresses[i], servers[i] = s.upstream(service{unary: func(context.Context) error {
				if counts[i].Add(1)%50 == 25 {
					reloads <- struct{}{}
				}
				return nil
			}}, grpc.MaxConcurrentStreams(uint32(i+1)))
		}
		f := start(addresses[:]...)
		go func() {
			defer close(reloads)
			load(s, f.client, callers, calls)
		}()
		for range reloads {
			_, err := f.Reload(f.config)
			assert.NoError(s, err)
		}
		assert.EqualValues(s, callers*calls, counts[0].Load()+counts[1].Load())
		assert.InDelta(s, counts[0].Load(), counts[1].Load(), callers*calls/10)

		servers[0].GracefulStop()
		load(s, f.client, 2, 2)
		servers[1].GracefulStop()
		_, err := f.client.UnaryCall(s.ctx, new(pb.SimpleRequest))
		assert.Equal(s, codes.Unavailable, status.Code(err))
	})
}
