package tlsconn_test

import (
	"context"
	"crypto/tls"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

const patience = 2 * time.Minute

var cert = testcert.New()

// A pair is a connection on the core and its peer, which is crypto/tls on a socket that is not percore's.
type pair struct {
	conn *net.Conn
	peer *tls.Conn
	raw  contract.Peer // under peer
}

// aside runs job off the core.
func aside(task *core.Task, job func() error) *core.JoinHandle[struct{}] {
	return core.SpawnBlocking(task, func(context.Context) (struct{}, error) { return struct{}{}, job() })
}

func join(t testing.TB, task *core.Task, h *core.JoinHandle[struct{}]) {
	t.Helper()
	_, err := h.Join().Await(task)
	require.NoError(t, err)
}

// plainPair returns the two ends of a TCP connection.
func plainPair(t testing.TB, task *core.Task) (*net.Conn, contract.Peer) {
	ln, err := net.Listen(task, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	raw := contract.Dial(t, ln.Addr())
	conn, err := ln.Accept().Await(task)
	require.NoError(t, err)
	require.NoError(t, conn.SetWriteBuffer(64<<10)) // so that writes block soon
	return conn, raw
}

// A setup says which side the core takes, and how both are configured.
type setup struct {
	coreIsClient   bool
	client, server *tls.Config
	offCore        bool
}

func newSetup(version uint16, coreIsClient bool) setup {
	s := setup{coreIsClient, cert.Client.Clone(), cert.Server.Clone(), false}
	s.client.MaxVersion = version
	return s
}

func (s setup) handshake(t testing.TB, task *core.Task) (pair, tls.ConnectionState) {
	var p pair
	p.conn, p.raw = plainPair(t, task)
	asServer, asClient := tlsconn.Server, tlsconn.Client
	if s.offCore {
		asServer, asClient = tlsconn.ServerOffCore, tlsconn.ClientOffCore
	}
	upgrade := asServer(p.conn, s.server)
	p.peer = tls.Client(p.raw, s.client)
	if s.coreIsClient {
		upgrade, p.peer = asClient(p.conn, s.client), tls.Server(p.raw, s.server)
	}
	peer := aside(task, p.peer.Handshake)
	state, err := upgrade.Await(task)
	require.NoError(t, err)
	join(t, task, peer)
	return p, state
}

func (s setup) connect(t testing.TB, task *core.Task) pair {
	p, _ := s.handshake(t, task)
	return p
}

// eachSetup runs test for both versions and both roles, on every backend.
func eachSetup(t *testing.T, test func(*testing.T, *core.Task, setup)) {
	for name, s := range map[string]setup{
		"1.2 server": newSetup(tls.VersionTLS12, false), "1.2 client": newSetup(tls.VersionTLS12, true),
		"1.3 server": newSetup(tls.VersionTLS13, false), "1.3 client": newSetup(tls.VersionTLS13, true),
	} {
		t.Run(name, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) { test(t, task, s) })
		})
	}
}

func noise(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(p)
	return p
}

// clog writes to a peer that is not reading until the kernel takes no more, and
// returns the bytes that the cancelled writes counted.
func clog(t *testing.T, task *core.Task, conn *net.Conn) (counted []byte) {
	for data := noise(256 << 10); ; {
		n, err := core.Timeout(10*time.Millisecond, conn.Write(data)).Await(task)
		counted = append(counted, data[:n]...)
		if n == 0 {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			return counted
		}
	}
}
