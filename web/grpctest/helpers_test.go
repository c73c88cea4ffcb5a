package grpctest

import (
	"context"
	"crypto/tls"
	stdnet "net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

// patience bounds every test.
const patience = time.Minute

var cert = testcert.New()

// A site is a runtime with one core, on which a test runs servers.
type site struct {
	*testing.T
	ctx context.Context
	rt  *core.Runtime
}

// eachSite runs test on every backend. The runtime must drain by itself afterwards.
func eachSite(t *testing.T, test func(s site)) {
	t.Parallel()
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		rt, err := core.Start(core.Config{Cores: 1, Backend: backend, StallThreshold: -1, Spin: -1, Placement: core.Unpinned(), KeepGOMAXPROCS: true})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		t.Cleanup(func() {
			defer cancel()
			assert.NoError(t, rt.Shutdown(ctx))
			assert.NoError(t, ctx.Err(), "the drain did not end by itself")
		})
		test(site{t, ctx, rt})
	})
}

// start serves until ln is closed or the test ends.
func (s site) start(server *web.Server) (ln *net.Listener) {
	_, err := future.BlockOn(s.ctx, s.rt.Go(func(t *core.Task) (err error) {
		ln, err = net.Listen(t, "tcp", anyPort)
		if err == nil {
			t.Go(func(t *core.Task) error { return server.Serve(t, ln) })
		}
		return err
	}).Join())
	require.NoError(s, err)
	return ln
}

const anyPort = "127.0.0.1:0"

// balancer returns a proxy that takes the upstreams in turn.
func (s site) balancer(client *web.Client, addresses ...string) *web.ReverseProxy {
	var upstreams []*web.Upstream
	for _, address := range addresses {
		up, err := client.Upstream(address)
		require.NoError(s, err)
		upstreams = append(upstreams, up)
	}
	turn := 0
	return &web.ReverseProxy{Choose: func(_ *core.Task, _ web.Request, _ error) (*web.Upstream, error) {
		turn++
		return upstreams[turn%len(upstreams)], nil
	}}
}

// through returns a client that reaches the upstreams by a proxy with default settings.
func (s site) through(upstreams ...string) pb.TestServiceClient {
	ln := s.start(&web.Server{Handler: s.balancer(new(web.Client), upstreams...)})
	return pb.NewTestServiceClient(s.dial(ln, nil))
}

func (s site) dial(ln *net.Listener, config *tls.Config, options ...grpc.DialOption) *grpc.ClientConn {
	security := insecure.NewCredentials()
	if config != nil {
		security = credentials.NewTLS(config)
	}
	options = append(options, grpc.WithTransportCredentials(security), grpc.WithNoProxy())
	conn, err := grpc.NewClient("passthrough:///"+ln.Addr().String(), options...)
	require.NoError(s, err)
	s.Cleanup(func() { _ = conn.Close() })
	return conn
}

// upstream starts a server of grpc-go, and returns its address in the form for clear text.
func (s site) upstream(service pb.TestServiceServer, options ...grpc.ServerOption) (string, *grpc.Server) {
	ln, err := stdnet.Listen("tcp", anyPort)
	require.NoError(s, err)
	server := grpc.NewServer(options...)
	pb.RegisterTestServiceServer(server, service)
	go func() { _ = server.Serve(ln) }()
	s.Cleanup(server.Stop)
	return "h2c://" + ln.Addr().String(), server
}

// A service does what a test gives it to do.
type service struct {
	pb.UnimplementedTestServiceServer
	unary  func(ctx context.Context) error
	duplex func(stream pb.TestService_FullDuplexCallServer) error
}

// UnaryCall echoes the payload.
func (v service) UnaryCall(ctx context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	if v.unary != nil {
		if err := v.unary(ctx); err != nil {
			return nil, err
		}
	}
	return &pb.SimpleResponse{Payload: req.Payload}, nil
}

func (v service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	return v.duplex(stream)
}

func receive[T any](s site, c <-chan T) (value T) {
	s.Helper()
	select {
	case value = <-c:
	case <-s.ctx.Done():
		require.FailNow(s, "nothing came")
	}
	return value
}
