package tlsconn_test

import (
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

func TestCloseEndsAHandshakeWhoseSendIsWithTheKernel(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		conn, _ := plainPair(t, task)
		handshake := core.Spawn(task, tlsconn.Client(conn, cert.Client))
		task.Go(func(*core.Task) error { return conn.Close() }) // in the turn that queues the send
		_, err := core.Timeout(patience, handshake.Join()).Await(task)
		assert.ErrorIs(t, err, net.ErrClosed)
	})
}

func TestCloseSendsWhatItOwesForAsLongAsThePeerReads(t *testing.T) {
	contract.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		client, server := securePair(t, task, "unix", fmt.Sprint("@percore-linger-", os.Getpid()))
		defer client.Close()
		require.NoError(t, server.SetWriteBuffer(1))
		counted := clog(t, task, server)
		require.NoError(t, server.Close())
		var received []byte
		var err error
		start := task.Core().Now()
		for buf := make([]byte, 500); err == nil; {
			_, _ = core.Sleep(500 * time.Millisecond).Await(task) // the read sees an abort too
			var n int
			n, err = client.Read(buf).Await(task)
			received = append(received, buf[:n]...)
		}
		assert.Equal(t, io.EOF, err)
		assert.Equal(t, len(counted), len(received))
		assert.Greater(t, task.Core().Now().Sub(start), time.Minute)
	})
}

// securePair returns both ends of a TLS connection, on one core.
func securePair(t *testing.T, task *core.Task, network, address string) (client, server *net.Conn) {
	ln, err := net.Listen(task, network, address)
	require.NoError(t, err)
	defer ln.Close()
	client, err = net.Dial(network, ln.Addr().String()).Await(task)
	require.NoError(t, err)
	server, err = ln.Accept().Await(task)
	require.NoError(t, err)
	handshake := core.Spawn(task, tlsconn.Server(server, cert.Server))
	_, err = tlsconn.Client(client, cert.Client).Await(task)
	require.NoError(t, err)
	_, err = handshake.Join().Await(task)
	require.NoError(t, err)
	return client, server
}
