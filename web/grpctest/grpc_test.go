package grpctest

import (
	"bytes"
	"context"
	"io"
	stdnet "net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

func TestInterop(t *testing.T) {
	eachSite(t, func(s site) {
		plain, handler := s.upstream(interop.NewTestServer())
		secure, _ := s.upstream(interop.NewTestServer(), grpc.Creds(credentials.NewTLS(cert.Server)))
		secure = strings.Replace(secure, "h2c", "https", 1)
		client := &web.Client{TLS: cert.Client}
		for name, conn := range map[string]*grpc.ClientConn{
			"clear text":       s.dial(s.start(&web.Server{Handler: s.balancer(client, plain)}), nil),
			"TLS":              s.dial(s.start(&web.Server{Handler: s.balancer(client, secure), TLS: cert.Server}), cert.Client),
			"standard handler": s.dial(s.start(&web.Server{Handler: web.Standard(handler)}), nil),
		} {
			s.Run(name, func(*testing.T) { runInterop(s.ctx, conn) })
		}
	})
}

// runInterop runs the cases of the interop client. One that fails logs why and
// ends the process.
func runInterop(ctx context.Context, conn *grpc.ClientConn) {
	for _, run := range []func(context.Context, pb.TestServiceClient, ...grpc.CallOption){
		interop.DoEmptyUnaryCall, interop.DoLargeUnaryCall, interop.DoClientStreaming, interop.DoServerStreaming,
		interop.DoPingPong, interop.DoEmptyStream, interop.DoTimeoutOnSleepingServer, interop.DoCancelAfterBegin,
		interop.DoCancelAfterFirstResponse, interop.DoCustomMetadata, interop.DoStatusCodeAndMessage,
		interop.DoSpecialStatusMessage,
	} {
		run(ctx, pb.NewTestServiceClient(conn))
	}
	interop.DoUnimplementedService(ctx, pb.NewUnimplementedServiceClient(conn))
	interop.DoUnimplementedMethod(ctx, conn)
}

func TestTrailersOnlyAnswerStaysSo(t *testing.T) {
	eachSite(t, func(s site) {
		address, _ := s.upstream(service{duplex: func(stream pb.TestService_FullDuplexCallServer) error {
			stream.SetTrailer(metadata.Pairs("why-bin", "\x00\xff"))
			return status.Error(codes.NotFound, "gone")
		}})
		stream, err := s.through(address).FullDuplexCall(s.ctx)
		require.NoError(s, err)
		_, err = stream.Recv()
		assert.EqualError(s, err, status.Error(codes.NotFound, "gone").Error())
		header, _ := stream.Header()
		assert.Empty(s, header)
		assert.Equal(s, metadata.Pairs("content-type", "application/grpc", "why-bin", "\x00\xff"), stream.Trailer())
	})
}

func TestDeadlineAndCancellationReachTheServer(t *testing.T) {
	eachSite(t, func(s site) {
		deadlines, ended := make(chan time.Time, 1), make(chan error, 1)
		address, _ := s.upstream(service{unary: func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			deadlines <- deadline
			<-ctx.Done()
			ended <- ctx.Err()
			return ctx.Err()
		}})
		client := s.through(address)
		ctx, cancel := context.WithCancel(s.ctx)
		go func() { _, _ = client.UnaryCall(ctx, new(pb.SimpleRequest)) }()
		want, _ := ctx.Deadline()
		assert.WithinDuration(s, want, receive(s, deadlines), patience/2)
		cancel()
		assert.Equal(s, context.Canceled, receive(s, ended))

		brief, stop := context.WithTimeout(s.ctx, 100*time.Millisecond)
		defer stop()
		_, err := client.UnaryCall(brief, new(pb.SimpleRequest))
		assert.Equal(s, codes.DeadlineExceeded, status.Code(err))
	})
}

func TestUpstreamThatFailsIsUnavailable(t *testing.T) {
	eachSite(t, func(s site) {
		address, server := s.upstream(service{duplex: func(stream pb.TestService_FullDuplexCallServer) error {
			_ = stream.Send(new(pb.StreamingOutputCallResponse))
			<-stream.Context().Done()
			return nil
		}})
		client := s.through(address)
		stream, err := client.FullDuplexCall(s.ctx)
		require.NoError(s, err)
		_, err = stream.Recv()
		require.NoError(s, err)
		server.Stop()
		_, err = stream.Recv()
		assert.EqualError(s, err, status.Error(codes.Unavailable, "502 Bad Gateway").Error())
		_, err = client.UnaryCall(s.ctx, new(pb.SimpleRequest))
		assert.EqualError(s, err, status.Error(codes.Unavailable, "502 Bad Gateway").Error())
	})
}

// load makes calls of many sizes from several goroutines, and expects each to be echoed.
func load(s site, client pb.TestServiceClient, callers, calls int) {
	var group sync.WaitGroup
	for i := range callers {
		group.Go(func() {
			for j := range calls {
				body := bytes.Repeat([]byte{byte(i), byte(j)}, 1<<((i+j)%17))
				resp, err := client.UnaryCall(s.ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: body}})
				if !assert.NoError(s, err) || !assert.True(s, bytes.Equal(body, resp.Payload.Body)) {
					return
				}
			}
		})
	}
	group.Wait()
}

func TestCallsOfOneConnectionAreBalanced(t *testing.T) {
	eachSite(t, func(s site) {
		var counts [2]atomic.Int32
		var addresses [2]string
		for i := range addresses {
			addresses[i], _ = s.upstream(service{unary: func(context.Context) error { counts[i].Add(1); return nil }}, grpc.MaxConcurrentStreams(4))
		}
		load(s, s.through(addresses[:]...), 20, 20)
		assert.EqualValues(s, 200, counts[0].Load())
		assert.EqualValues(s, 200, counts[1].Load())
	})
}

func TestGoAwayOnEitherSideLosesNoCall(t *testing.T) {
	eachSite(t, func(s site) {
		var served atomic.Int32
		reload := make(chan struct{})
		address, _ := s.upstream(service{unary: func(context.Context) error {
			if served.Add(1) == 300 {
				close(reload)
			}
			return nil
		}}, grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 50 * time.Millisecond}))
		proxy := s.balancer(new(web.Client), address)
		var current atomic.Pointer[net.Listener]
		current.Store(s.start(&web.Server{Handler: proxy}))
		dial := func(context.Context, string) (stdnet.Conn, error) {
			return stdnet.Dial("tcp", current.Load().Addr().String())
		}
		successor := s.start(&web.Server{Handler: proxy})
		go func() {
			<-reload
			_ = current.Swap(successor).Close() // which drains its connections
		}()
		load(s, pb.NewTestServiceClient(s.dial(successor, nil, grpc.WithContextDialer(dial))), 16, 60)
		assert.EqualValues(s, 16*60, served.Load())
	})
}

func TestCancellingManyCallsKeepsTheConnection(t *testing.T) {
	eachSite(t, func(s site) {
		address, _ := s.upstream(interop.NewTestServer())
		client := s.through(address)
		witness, err := client.FullDuplexCall(s.ctx)
		require.NoError(s, err)
		var group sync.WaitGroup
		for range 50 {
			group.Go(func() {
				for range 60 {
					ctx, cancel := context.WithTimeout(s.ctx, 10*time.Millisecond)
					if stream, err := client.FullDuplexCall(ctx); err == nil {
						_, _ = stream.Recv()
					}
					cancel()
				}
			})
		}
		group.Wait()
		require.NoError(s, witness.CloseSend())
		_, err = witness.Recv()
		assert.Equal(s, io.EOF, err)
	})
}

func TestQuietStreamOutlastsTheTimeoutsAndPingsAreAnswered(t *testing.T) {
	eachSite(t, func(s site) {
		const brief = 100 * time.Millisecond
		address, _ := s.upstream(interop.NewTestServer(), grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Second, Timeout: time.Second}))
		proxy := s.balancer(&web.Client{BodyTimeout: brief, IdleTimeout: brief}, address)
		ln := s.start(&web.Server{Handler: proxy, BodyTimeout: brief, IdleTimeout: 5 * brief})
		stream, err := pb.NewTestServiceClient(s.dial(ln, nil)).FullDuplexCall(s.ctx)
		require.NoError(s, err)
		for _, pause := range []time.Duration{3 * brief, 2500 * time.Millisecond} {
			time.Sleep(pause)
			require.NoError(s, stream.Send(&pb.StreamingOutputCallRequest{ResponseParameters: []*pb.ResponseParameters{{Size: 1}}}))
			_, err = stream.Recv()
			require.NoError(s, err)
		}
	})
}
