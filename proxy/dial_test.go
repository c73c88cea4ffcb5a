package proxy_test

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/proxy"
)

// defersHandshake finds this process's other end of conn, and reports whether that
// held back the last packet of its handshake.
func defersHandshake(t *testing.T, conn net.Conn) bool {
	portOf := func(name unix.Sockaddr, _ error) int {
		if ip, ok := name.(*unix.SockaddrInet4); ok {
			return ip.Port
		}
		return 0
	}
	from, to := conn.RemoteAddr().(*net.TCPAddr).Port, conn.LocalAddr().(*net.TCPAddr).Port
	for fd := range 1 << 15 {
		if portOf(unix.Getsockname(fd)) == from && portOf(unix.Getpeername(fd)) == to {
			seconds, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT)
			require.NoError(t, err)
			return seconds > 0
		}
	}
	require.FailNow(t, "the proxy has no such socket")
	return false
}

func TestUpstreamsHandshakeWaitsOnlyForBytesThatAreAtHand(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		upstream, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		written := make(chan struct{})
		defer upstream.Close()
		var l proxy.Listener
		l.Router = func(task *core.Task, _ *proxy.Client) (proxy.Target, error) {
			_, err := coop.RecvFrom(written).Await(task)
			return proxy.Target{Address: upstream.Addr().String()}, err
		}
		p := run(t, configFor(backend, l), quiet)
		for _, greeting := range []string{"hello", ""} {
			client, err := net.Dial("tcp", p.Addrs()[0].String())
			require.NoError(t, err)
			defer client.Close()
			_, err = io.WriteString(client, greeting)
			require.NoError(t, err)
			written <- struct{}{}
			server, err := upstream.Accept()
			require.NoError(t, err)
			defer server.Close()
			assert.Equal(t, greeting != "", defersHandshake(t, server))
		}
	})
}
