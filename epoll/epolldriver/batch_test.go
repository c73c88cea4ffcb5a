package epolldriver_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/epoll/epolldriver"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
)

type ignore struct{}

func (ignore) Wake() {}

func TestBusySocketsAreReadAndWrittenInBatchesAndOneAloneAtOnce(t *testing.T) {
	table := &poll.Table{World: world.Real}
	driver, err := epolldriver.Open(table)
	require.NoError(t, err)
	table.Driver = driver
	defer driver.Close()
	defer table.CloseAll()

	var fds [8]poll.FD
	var peers [len(fds)]int
	buf := make([]byte, 8)
	for i := range fds {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		defer unix.Close(ends[1])
		table.Add(&fds[i], ends[0], poll.UnixStream)
		fds[i].Waiter[poll.In], peers[i] = ignore{}, ends[1]
		require.Equal(t, poll.ErrWait, fds[i].Fill())
		_, err = unix.Write(peers[i], []byte("ping"))
		require.NoError(t, err)
	}

	require.True(t, driver.Poll(0))
	calls := table.Entries
	for i := range fds {
		n, err := fds[i].Read(buf)
		require.NoError(t, err)
		assert.Equal(t, "ping", string(buf[:n]))
		_, err = fds[i].Write([]byte("pong"), nil, false)
		require.Equal(t, poll.ErrWait, err)
	}
	assert.Equal(t, calls, table.Entries, "the tasks make no system call")

	require.True(t, driver.Poll(-1), "and their sends do not wait for an event")
	for i := range fds {
		assert.True(t, fds[i].Sent(len("pong")))
		n, err := unix.Read(peers[i], buf)
		require.NoError(t, err)
		assert.Equal(t, "pong", string(buf[:n]))
		_, err = fds[i].Write([]byte("pong"), nil, false)
		require.NoError(t, err)
	}

	for driver.Poll(0) { // the room that the peers have made
	}
	n, err := fds[0].Write([]byte("alone"), nil, false)
	require.NoError(t, err)
	assert.Equal(t, len("alone"), n)
}
