package tlsconn_test

import (
	"context"
	"crypto/tls"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

func TestHandshakeAgreesOnProtocolAndName(t *testing.T) {
	named := testcert.New("b.test")
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		s.client.RootCAs, s.client.ServerName = named.Client.RootCAs, "b.test"
		s.client.NextProtos, s.server.NextProtos = []string{"x", "h2"}, []string{"h2", "y"}
		s.server.Certificates = append(cert.Server.Certificates[:1:1], named.Server.Certificates...)
		p, state := s.handshake(t, task)
		defer p.conn.Close()
		assert.Equal(t, s.client.MaxVersion, state.Version)
		assert.Equal(t, "h2", state.NegotiatedProtocol)
		assert.Equal(t, "b.test", state.ServerName)
	})
}

func TestPeekedBytesBeginTheHandshake(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		conn, raw := plainPair(t, task)
		defer conn.Close()
		peer := aside(task, func() error {
			_, _ = io.WriteString(raw, "STARTTLS\n")
			_, err := io.WriteString(tls.Client(raw, cert.Client), "secret\n")
			return err
		})
		_, err := conn.ReadUntil('\n', 100).Await(task)
		require.NoError(t, err)
		first, err := conn.Peek(1).Await(task)
		require.NoError(t, err)
		require.Equal(t, []byte{22}, first)
		_, err = tlsconn.Server(conn, cert.Server).Await(task)
		require.NoError(t, err)
		line, err := conn.ReadUntil('\n', 100).Await(task)
		require.NoError(t, err)
		assert.Equal(t, "secret\n", string(line))
		join(t, task, peer)
	})
}

func TestFailedHandshakeSendsItsAlertAndCloses(t *testing.T) {
	for name, upgrade := range map[string]func(*net.Conn, *tls.Config) future.Awaitable[tls.ConnectionState]{
		"on the core": tlsconn.Client, "off the core": tlsconn.ClientOffCore,
	} {
		t.Run(name, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				conn, raw := plainPair(t, task)
				peer := aside(task, tls.Server(raw, testcert.New().Server).Handshake)
				_, err := upgrade(conn, cert.Client).Await(task)
				require.ErrorAs(t, err, new(*tls.CertificateVerificationError))
				_, err = peer.Join().Await(task)
				assert.ErrorContains(t, err, "bad certificate")
				assert.ErrorIs(t, conn.Close(), net.ErrClosed)
			})
		})
	}
}

func TestInterruptedHandshakeCloses(t *testing.T) {
	type upgrade = future.Awaitable[tls.ConnectionState]
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for _, c := range []struct {
			want      error
			interrupt func(*net.Conn, upgrade) upgrade
		}{
			{context.Canceled, func(_ *net.Conn, f upgrade) upgrade { f.Cancel(); return f }},
			{context.DeadlineExceeded, func(_ *net.Conn, f upgrade) upgrade { return core.Timeout(time.Millisecond, f) }},
			{os.ErrDeadlineExceeded, func(conn *net.Conn, f upgrade) upgrade {
				require.NoError(t, conn.SetDeadline(time.Now().Add(time.Millisecond)))
				return f
			}},
			{net.ErrClosed, func(conn *net.Conn, f upgrade) upgrade {
				task.Go(func(*core.Task) error { return conn.Close() })
				return f
			}},
		} {
			conn, _ := plainPair(t, task)
			_, err := c.interrupt(conn, tlsconn.Server(conn, cert.Server)).Await(task)
			assert.ErrorIs(t, err, c.want)
			assert.ErrorIs(t, conn.Close(), net.ErrClosed)
		}
	})
}

func TestNoPlaintextEscapesDuringTheHandshake(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		conn, raw := plainPair(t, task)
		handshake := core.Spawn(task, tlsconn.Server(conn, cert.Server))
		_, _ = future.Yield().Await(task)
		_, err := conn.Write([]byte("secret")).Await(task)
		assert.ErrorContains(t, err, "handshake has not finished")
		join(t, task, aside(task, tls.Client(raw, cert.Client).Handshake))
		_, err = handshake.Join().Await(task)
		require.NoError(t, err)
		_, err = tlsconn.Server(conn, cert.Server).Await(task)
		assert.ErrorContains(t, err, "already speaks TLS")
	})
}

func TestUnusableConfigIsRefused(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for want, config := range map[string]*tls.Config{
			"is nil": nil, "ServerName": {}, "renegotiation": {Renegotiation: tls.RenegotiateOnceAsClient},
		} {
			conn, _ := plainPair(t, task)
			_, err := tlsconn.Client(conn, config).Await(task)
			assert.ErrorContains(t, err, want)
		}
	})
}
