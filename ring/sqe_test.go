package ring

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// bytesOf returns s in memory that stays reachable until the test ends.
func bytesOf(t *testing.T, s string) []byte {
	p := []byte(s)
	t.Cleanup(func() { runtime.KeepAlive(p) })
	return p
}

func vector(t *testing.T, parts ...[]byte) (iov []unix.Iovec) {
	for _, p := range parts {
		iov = append(iov, unix.Iovec{Base: &p[0], Len: uint64(len(p))})
	}
	t.Cleanup(func() { runtime.KeepAlive(iov) })
	return iov
}

func tempFile(t *testing.T) (fd int, contents func() string) {
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	return int(f.Fd()), func() string {
		data, err := os.ReadFile(f.Name())
		require.NoError(t, err)
		return string(data)
	}
}

// listen returns a loopback listener's descriptor and a way to connect to it.
func listen(t *testing.T) (fd int, dial func() net.Conn) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	require.NoError(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	require.NoError(t, unix.Listen(fd, 8))
	name, err := unix.Getsockname(fd)
	require.NoError(t, err)
	return fd, func() net.Conn {
		conn, err := net.DialTCP("tcp4", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: name.(*unix.SockaddrInet4).Port})
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
}

func TestPollReportsTheEventsAskedFor(t *testing.T) {
	r := open(t, Config{Entries: 4})
	a, b := socketPair(t)
	r.Next().Poll(1, a, unix.POLLIN)
	r.Next().Poll(2, a, unix.POLLOUT)
	c := collect(t, r, 1)[0]
	assert.EqualValues(t, 2, c.Tag)
	assert.NotZero(t, c.Result&unix.POLLOUT)
	write(t, b, "x")
	c = collect(t, r, 1)[0]
	assert.EqualValues(t, 1, c.Tag)
	assert.NotZero(t, c.Result&unix.POLLIN)
	assert.False(t, c.More())
}

func TestCancelledRecvLeavesItsBytes(t *testing.T) {
	r := open(t, Config{Entries: 4}, OpProvideBuffers)
	a, b := socketPair(t)
	p := bytesOf(t, "....")
	r.Next().Recv(1, a, p, 0)
	r.Next().Cancel(2, 1)
	r.Next().Cancel(3, 99)
	errnos := map[uint64]unix.Errno{}
	for _, c := range collect(t, r, 3) {
		errnos[c.Tag] = c.Errno()
	}
	assert.Equal(t, map[uint64]unix.Errno{1: unix.ECANCELED, 2: 0, 3: unix.ENOENT}, errnos)

	write(t, b, "kept")
	r.Next().Recv(1, a, p, 0)
	assert.Equal(t, "kept", string(p[:result(t, r)]))
}

func TestSendAndRecvTakeFlags(t *testing.T) {
	r := open(t, Config{Entries: 4}, OpSend, OpRecv, OpSendMsg)
	a, b := socketPair(t)
	r.Next().Send(1, a, bytesOf(t, "one"), unix.MSG_NOSIGNAL)
	require.Equal(t, 3, result(t, r))
	msg := unix.Msghdr{Iov: &vector(t, bytesOf(t, " two"), bytesOf(t, " three"))[0], Iovlen: 2}
	r.Next().SendMsg(1, a, &msg, unix.MSG_NOSIGNAL)
	require.Equal(t, 10, result(t, r))
	runtime.KeepAlive(&msg)

	p := make([]byte, 32)
	for _, flags := range []int{unix.MSG_PEEK, 0} {
		clear(p)
		r.Next().Recv(1, b, p, flags)
		assert.Equal(t, "one two three", string(p[:result(t, r)]))
	}
	r.Next().Send(1, a, p, unix.MSG_NOSIGNAL)
	require.Equal(t, len(p), result(t, r))
	require.NoError(t, unix.Shutdown(a, unix.SHUT_WR))
	r.Next().Send(1, a, p, unix.MSG_NOSIGNAL)
	assert.Equal(t, unix.EPIPE, collect(t, r, 1)[0].Errno())
	runtime.KeepAlive(p)
}

func growStack(depth int) byte {
	var frame [1024]byte
	if depth > 0 {
		frame[depth] = growStack(depth - 1)
	}
	return frame[depth]
}

func TestLocalBufferSurvivesAStackMove(t *testing.T) {
	r := open(t, Config{Entries: 4}, OpRecv)
	a, b := socketPair(t)
	var local [5]byte
	r.Next().Recv(1, a, local[:], 0)
	require.NoError(t, r.Submit())
	growStack(500)
	write(t, b, "moved")
	require.Equal(t, 5, result(t, r))
	assert.Equal(t, "moved", string(local[:]))
}

func TestAccept(t *testing.T) {
	accepted := func(t *testing.T, c CQE) {
		require.Zero(t, c.Errno())
		flags, err := unix.FcntlInt(uintptr(c.Result), unix.F_GETFL, 0)
		require.NoError(t, err)
		assert.NotZero(t, flags&unix.O_NONBLOCK)
		assert.NoError(t, unix.Close(int(c.Result)))
	}
	t.Run("once", func(t *testing.T) {
		r := open(t, Config{Entries: 4}, OpAccept)
		ln, dial := listen(t)
		r.Next().Accept(1, ln, unix.SOCK_NONBLOCK, false)
		dial()
		c := collect(t, r, 1)[0]
		accepted(t, c)
		assert.False(t, c.More())
	})
	t.Run("until cancelled", func(t *testing.T) {
		r := open(t, Config{Entries: 4}, OpSendZeroCopy)
		ln, dial := listen(t)
		r.Next().Accept(1, ln, unix.SOCK_NONBLOCK, true)
		for range 3 {
			dial()
			c := collect(t, r, 1)[0]
			accepted(t, c)
			require.True(t, c.More())
		}
		r.Next().Cancel(2, 1)
		assert.Contains(t, collect(t, r, 2), CQE{Tag: 1, Result: -int32(unix.ECANCELED)})
	})
}

func TestSendZeroCopyNotifiesAfterItsResult(t *testing.T) {
	r := open(t, Config{Entries: 4}, OpSendZeroCopy)
	ln, dial := listen(t)
	peer := dial()
	r.Next().Accept(1, ln, unix.SOCK_CLOEXEC, false)
	fd := result(t, r)
	defer unix.Close(fd)

	r.Next().SendZeroCopy(2, fd, bytesOf(t, "in place"), unix.MSG_NOSIGNAL)
	sent := collect(t, r, 1)[0]
	if sent.Errno() == unix.ENOMEM {
		t.Skip("the locked-memory limit is too low")
	}
	require.EqualValues(t, 8, sent.Result)
	assert.True(t, sent.More() && !sent.Notification())
	got := make([]byte, 8)
	_, err := io.ReadFull(peer, got)
	require.NoError(t, err)
	assert.Equal(t, "in place", string(got))
	freed := collect(t, r, 1)[0]
	assert.True(t, freed.Tag == 2 && freed.Notification() && !freed.More())
}

func TestRecvProvidedPicksABufferOfItsGroup(t *testing.T) {
	r := open(t, Config{Entries: 4}, OpProvideBuffers)
	a, b := socketPair(t)
	p := bytesOf(t, "........")
	r.Next().ProvideBuffer(1, 3, 41, p)
	require.Zero(t, collect(t, r, 1)[0].Errno())
	write(t, b, "abcdef")

	r.Next().RecvProvided(2, a, 3, 4, 0)
	c := collect(t, r, 1)[0]
	id, ok := c.Buffer()
	assert.True(t, ok)
	assert.EqualValues(t, 41, id)
	assert.Equal(t, "abcd....", string(p))

	r.Next().RecvProvided(2, a, 3, 4, 0)
	c = collect(t, r, 1)[0]
	_, ok = c.Buffer()
	assert.False(t, ok)
	assert.Equal(t, unix.ENOBUFS, c.Errno())
}

func TestVectoredFileIOUsesItsOffset(t *testing.T) {
	r := open(t, Config{Entries: 4})
	fd, contents := tempFile(t)
	r.Next().Writev(1, fd, vector(t, bytesOf(t, "abc"), bytesOf(t, "def")), 2)
	require.Equal(t, 6, result(t, r))
	assert.Equal(t, "\x00\x00abcdef", contents())
	for _, dataOnly := range []bool{false, true} {
		r.Next().Fsync(1, fd, dataOnly)
		assert.Zero(t, result(t, r))
	}
	first, second := bytesOf(t, ".."), bytesOf(t, "....")
	r.Next().Readv(1, fd, vector(t, first, second), 3)
	assert.Equal(t, 5, result(t, r))
	assert.Equal(t, "bc def.", string(first)+" "+string(second))
}

func TestFixedFileIOUsesItsRegisteredBuffer(t *testing.T) {
	r := open(t, Config{Entries: 4})
	fd, contents := tempFile(t)
	in, out := bytesOf(t, "......"), bytesOf(t, "abcdef")
	err := r.RegisterBuffers(in, out)
	if errors.Is(err, unix.ENOMEM) {
		t.Skip("the locked-memory limit is too low")
	}
	require.NoError(t, err)
	r.Next().WriteFixed(1, fd, out[2:], 1, 1)
	require.Equal(t, 4, result(t, r))
	assert.Equal(t, "\x00cdef", contents())
	r.Next().ReadFixed(1, fd, in[1:4], 2, 0)
	require.Equal(t, 3, result(t, r))
	assert.Equal(t, ".def..", string(in))
	r.Next().ReadFixed(1, fd, in, 0, 1)
	assert.Equal(t, unix.EFAULT, collect(t, r, 1)[0].Errno(), "outside the buffer named")
}

func TestFallocateTakesModeOffsetAndLength(t *testing.T) {
	r := open(t, Config{Entries: 4}, OpFallocate)
	fd, contents := tempFile(t)
	r.Next().Fallocate(1, fd, 0, 100, 20)
	c := collect(t, r, 1)[0]
	if c.Errno() == unix.EOPNOTSUPP {
		t.Skip("the file system cannot allocate")
	}
	require.Zero(t, c.Errno())
	assert.Len(t, contents(), 120)
	r.Next().Fallocate(1, fd, unix.FALLOC_FL_KEEP_SIZE, 0, 4096)
	require.Zero(t, result(t, r))
	assert.Len(t, contents(), 120)
}

func TestPollReportsAHangUpUnasked(t *testing.T) {
	r := open(t, Config{Entries: 4})
	a, b := socketPair(t)
	require.NoError(t, unix.Shutdown(b, unix.SHUT_RDWR))
	r.Next().Poll(1, a, unix.POLLPRI)
	events := result(t, r)
	require.Positive(t, events)
	assert.NotZero(t, events&unix.POLLHUP)
}

func TestOffsetOfMinusOneIsTheFilePosition(t *testing.T) {
	r := open(t, Config{Entries: 4}, OpFallocate) // of the same release
	fd, contents := tempFile(t)
	for _, s := range []string{"ab", "cd"} {
		r.Next().Writev(1, fd, vector(t, bytesOf(t, s)), -1)
		require.Equal(t, 2, result(t, r))
	}
	assert.Equal(t, "abcd", contents())
}

func TestOnlyDontWaitStopsARecvFromWaiting(t *testing.T) {
	r := open(t, Config{Entries: 4}, OpSendZeroCopy) // older kernels vary
	a, b := socketPair(t)
	require.NoError(t, unix.SetNonblock(a, true))
	p := bytesOf(t, "....")
	r.Next().Recv(1, a, p, unix.MSG_DONTWAIT)
	require.Equal(t, unix.EAGAIN, collect(t, r, 1)[0].Errno())
	r.Next().Recv(1, a, p, 0)
	require.NoError(t, r.Submit())
	write(t, b, "late")
	assert.Equal(t, 4, result(t, r))
}

func TestMultishotPollWaitsForRoomOnAHalfClosedSocket(t *testing.T) {
	everySetup(t, 4, func(t *testing.T, r *Ring) {
		if !r.Has(FeatureResourceTags) { // of the same release
			t.Skip("the kernel has no multishot poll")
		}
		a, b := socketPair(t)
		require.NoError(t, errors.Join(unix.SetNonblock(a, true), unix.SetNonblock(b, true)))
		chunk := make([]byte, 64<<10)
		untilBlocked := func(call func(int, []byte) (int, error), fd int) {
			for {
				if _, err := call(fd, chunk); err != nil {
					require.ErrorIs(t, err, unix.EAGAIN)
					return
				}
			}
		}
		untilBlocked(unix.Write, a)
		require.NoError(t, unix.Shutdown(b, unix.SHUT_WR))

		r.Next().PollMultishot(1, a, unix.POLLOUT)
		var early []CQE
		for range 10 {
			require.NoError(t, r.Wait(time.Millisecond))
			early = append(early, r.Reap(make([]CQE, 4))...)
		}
		require.LessOrEqual(t, len(early), 1, "POLLRDHUP is reported at most once")
		for _, c := range early {
			require.True(t, c.More())
			require.Zero(t, c.Result&unix.POLLOUT)
		}

		untilBlocked(unix.Read, b)
		c := collect(t, r, 1)[0]
		assert.True(t, c.More())
		assert.NotZero(t, c.Result&unix.POLLOUT)
	})
}
