package tlsconn_test

import (
	"context"
	"crypto/tls"
	"io"
	stdnet "net"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

func echoOnce(task *core.Task, conn *net.Conn) error {
	buf, err := conn.Receive().Await(task)
	defer buf.Release()
	if err == nil {
		_, err = conn.Write(buf.Bytes()).Await(task)
	}
	return err
}

func TestRoundTripAllocatesOnlyInsideCryptoTLS(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector, sync.Pool drops what it is given")
	}
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		p := newSetup(tls.VersionTLS13, false).connect(t, task)
		defer p.conn.Close()
		message := make([]byte, 128)
		allocations := testing.AllocsPerRun(200, func() {
			_, _ = p.peer.Write(message) //percore:ok the peer is the standard library's, and needs no core
			require.NoError(t, echoOnce(task, p.conn))
			_, _ = io.ReadFull(p.peer, message) //percore:ok the peer is the standard library's, and needs no core
		})
		assert.LessOrEqual(t, allocations, 2.0, "crypto/tls makes one for each record that it reads, at either end")
	})
}

func TestIdleConnectionHoldsNoBuffer(t *testing.T) {
	// Only on epoll is no buffer out on loan to the kernel.
	rt := core.Config{Cores: 1, Backend: core.Epoll, StallThreshold: -1}
	require.NoError(t, core.Run(context.Background(), rt, func(task *core.Task) error {
		p := newSetup(tls.VersionTLS13, false).connect(t, task)
		defer p.conn.Close()
		_, _ = p.peer.Write(noise(100)) //percore:ok the peer is the standard library's, and needs no core
		require.NoError(t, echoOnce(task, p.conn))
		_, _ = impatiently(task, p.conn.Read(make([]byte, 1)))
		out, _ := reactor.From(future.ContextOf(task)).Buffers.Usage()
		assert.Zero(t, out)
		return nil
	}))
}

// BenchmarkEcho times 128-byte round trips from a crypto/tls client to each server.
func BenchmarkEcho(b *testing.B) {
	client := func(b *testing.B, to net.Addr) {
		conn, err := tls.Dial("tcp", to.String(), cert.Client)
		require.NoError(b, err)
		defer conn.Close()
		b.ReportAllocs()
		for message := make([]byte, 128); b.Loop(); {
			_, _ = conn.Write(message)
			_, err := io.ReadFull(conn, message)
			require.NoError(b, err)
		}
	}
	b.Run("percore", func(b *testing.B) {
		rt, err := core.Start(core.Config{Cores: 1})
		require.NoError(b, err)
		defer func() { _ = rt.Shutdown(context.Background()) }()
		listen := core.Async(func(task *core.Task) (*net.Listener, error) { return net.Listen(task, "tcp", "127.0.0.1:0") })
		ln, err := future.BlockOn(b.Context(), core.Spawn(rt, listen).Join())
		require.NoError(b, err)
		defer ln.Close()
		rt.Go(func(task *core.Task) error {
			conn, err := ln.Accept().Await(task)
			if err != nil {
				return err
			}
			defer conn.Close()
			for _, err = tlsconn.Server(conn, cert.Server).Await(task); err == nil; {
				err = echoOnce(task, conn)
			}
			return err
		})
		client(b, ln.Addr())
	})
	b.Run("std", func(b *testing.B) {
		ln, err := stdnet.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		defer ln.Close()
		go func() {
			if raw, err := ln.Accept(); err == nil {
				conn := tls.Server(raw, cert.Server)
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}
		}()
		client(b, ln.Addr())
	})
}
