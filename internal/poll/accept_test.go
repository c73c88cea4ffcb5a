package poll_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/epoll/epolldriver"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
)

func TestAListenerOutlivesAFailureToWatchIt(t *testing.T) {
	table := poll.Table{World: world.Real}
	var err error
	table.Driver, err = epolldriver.Open(&table)
	require.NoError(t, err)
	defer table.Driver.Close()
	defer table.CloseAll()
	sys, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	var listener poll.FD
	table.Add(&listener, sys, poll.Listener)
	listener.Shared = true
	require.NoError(t, unix.Bind(sys, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	require.NoError(t, unix.Listen(sys, 1))

	listener.Fail(unix.ENOSPC)
	_, _, err = listener.Accept()
	require.Equal(t, unix.ENOSPC, err)

	client, err := net.Dial("tcp", world.Real.LocalName(sys).String())
	require.NoError(t, err)
	defer client.Close()
	conn, peer, err := listener.Accept()
	for err == poll.ErrWait {
		table.Driver.Poll(-1)
		conn, peer, err = listener.Accept()
	}
	require.NoError(t, err)
	assert.Equal(t, client.LocalAddr().String(), peer.String())
	assert.NoError(t, unix.Close(conn))
}
