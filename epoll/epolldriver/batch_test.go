package epolldriver_test

import (
	"errors"
	"io"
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

// busySockets returns sockets whose readers wait, and their peers, who have each said "ping".
func busySockets(t *testing.T) (table *poll.Table, fds []poll.FD, peers []int) {
	table = &poll.Table{World: world.Real}
	driver, err := epolldriver.Open(table)
	require.NoError(t, err)
	table.Driver = driver
	t.Cleanup(driver.Close)
	t.Cleanup(table.CloseAll)

	fds = make([]poll.FD, 8)
	for i := range fds {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		t.Cleanup(func() { unix.Close(ends[1]) })
		table.Add(&fds[i], ends[0], poll.UnixStream)
		fds[i].Waiter[poll.In], peers = ignore{}, append(peers, ends[1])
		require.Equal(t, poll.ErrWait, fds[i].Fill())
		_, err = unix.Write(ends[1], []byte("ping"))
		require.NoError(t, err)
	}
	return table, fds, peers
}

func TestBusySocketsAreReadAndWrittenInBatchesAndOneAloneAtOnce(t *testing.T) {
	table, fds, peers := busySockets(t)
	driver, buf := table.Driver, make([]byte, 8)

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

func TestEachTransferOfABatchHasItsOwnOutcome(t *testing.T) {
	table, fds, peers := busySockets(t)
	buf := make([]byte, 8)
	require.True(t, table.Driver.Poll(0))
	for i := range fds {
		_, err := fds[i].Read(buf)
		require.NoError(t, err)
		fds[i].Waiter[poll.In] = nil
		_, err = fds[i].Write(buf[:1+i], nil, false)
		require.Equal(t, poll.ErrWait, err)
		if i%2 == 0 {
			_, err = unix.Write(peers[i], buf[:1+i])
		} else {
			err = unix.Shutdown(peers[i], unix.SHUT_RDWR)
		}
		require.NoError(t, err)
	}

	require.True(t, table.Driver.Poll(0))
	calls := table.Entries
	for i := range fds {
		sent, sendErr := fds[i].Write(buf[:1+i], nil, false)
		read, readErr := fds[i].Read(buf)
		if i%2 == 0 {
			require.NoError(t, errors.Join(sendErr, readErr))
			assert.Equal(t, [2]int{1 + i, 1 + i}, [2]int{sent, read})
		} else {
			assert.Equal(t, unix.EPIPE, sendErr)
			assert.Equal(t, io.EOF, readErr)
		}
	}
	assert.Equal(t, calls, table.Entries, "the writers' next input was read ahead")
}

func TestRoomThatComesBeforeAFailedSendIsCollectedIsNotMissed(t *testing.T) {
	table, fds, peers := busySockets(t)
	fd, bulk := &fds[0], make([]byte, 1<<20)
	untilBlocked := func(transfer func(int, []byte) (int, error), sys int) {
		var err error
		for err == nil {
			_, err = transfer(sys, bulk)
		}
		require.Equal(t, unix.EAGAIN, err)
	}
	untilBlocked(unix.Write, fd.Sys())
	require.True(t, table.Driver.Poll(0))
	_, err := fd.Write([]byte("x"), nil, false)
	require.Equal(t, poll.ErrWait, err)
	table.Driver.Poll(0) // the send finds no room
	untilBlocked(unix.Read, peers[0])
	table.Driver.Poll(0) // the only event that says that there is

	n, err := fd.Write([]byte("x"), nil, false)
	require.NoError(t, err)
	assert.Equal(t, 1, n)
}
