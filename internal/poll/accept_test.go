package poll_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/epoll/epolldriver"
	"github.com/percore/percore/internal/poll"
)

func TestAListenerOutlivesAFailureToWatchIt(t *testing.T) {
	var table poll.Table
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

	var peer poll.IPName
	listener.Fail(unix.ENOSPC)
	_, err = listener.Accept(&peer)
	require.Equal(t, unix.ENOSPC, err)

	client, err := net.Dial("tcp", poll.LocalName(sys).String())
	require.NoError(t, err)
	defer client.Close()
	conn, err := listener.Accept(&peer)
	for err == poll.ErrWait {
		table.Driver.Poll(-1)
		conn, err = listener.Accept(&peer)
	}
	require.NoError(t, err)
	assert.Equal(t, client.LocalAddr().String(), peer.AddrPort().String())
	assert.NoError(t, unix.Close(conn))
}
