package poll_test

import (
	"flag"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/world"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line comes later, and overrides it
	os.Exit(m.Run())
}

// A script is the driver of one descriptor. It records what is asked of it, and
// does nothing until the test says so.
type script struct {
	poll.Driver // the rest is never called
	t           require.TestingT
	table       poll.Table
	fd          poll.FD
	peer        int

	completes bool // it fetches and runs sends
	watching  [3]bool
	fetching  bool
	halted    bool
	send      *poll.Op
	woken     [2]flagWaker
}

type flagWaker bool

func (w *flagWaker) Wake() { *w = true }

func newScript(t require.TestingT, completes bool) *script {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	s := &script{t: t, peer: ends[1], completes: completes}
	s.table.Driver, s.table.World = s, world.Real
	s.table.Add(&s.fd, ends[0], poll.UnixStream)
	s.fd.Waiter[poll.In], s.fd.Waiter[poll.Out] = &s.woken[poll.In], &s.woken[poll.Out]
	return s
}

func (s *script) Watch(fd *poll.FD, dir poll.Dir) {
	if !s.watching[dir] {
		s.watching[dir] = true
		fd.Hold()
	}
}

func (s *script) Fetch(*poll.FD) bool {
	require.False(s.t, s.fetching, "a second fetch")
	s.fetching, s.halted = s.completes, false
	return s.completes
}

func (s *script) Submit(op *poll.Op) {
	require.Nil(s.t, s.send, "a second send")
	s.send = op
}

func (s *script) Halt(*poll.FD)           { s.halted = true }
func (s *script) Runs(poll.Code) bool     { return s.completes }
func (s *script) Cancel(op *poll.Op)      { op.Cancelling = true }
func (s *script) Forget(*poll.FD)         {}
func (s *script) Poll(time.Duration) bool { return false }

func (s *script) notify(dir poll.Dir) {
	if s.watching[dir] {
		s.watching[dir] = false
		s.fd.Notify(dir)
		s.fd.Release()
	}
}

// fetch delivers at most size bytes, or the end of the stream.
func (s *script) fetch(size int) {
	if !s.fetching {
		return
	}
	b := s.table.Buffers.Get()
	n, err := unix.Read(s.fd.Sys(), b.Mem[:size])
	if n > 0 {
		b.End = n
		s.fd.Received(b)
		return
	}
	s.table.Buffers.Put(b)
	if err == nil {
		s.fd.ReceivedEnd()
		s.endFetch(0)
	}
}

func (s *script) endFetch(errno unix.Errno) {
	if s.fetching {
		s.fetching = false
		s.fd.FetchEnded(errno)
	}
}

// complete ends the send with errno, or else sends at most size of its bytes.
func (s *script) complete(size int, errno unix.Errno) {
	op := s.send
	if op == nil {
		return
	}
	s.send, op.Errno = nil, errno
	if errno == 0 {
		n, err := unix.Write(op.Sys, op.Buf[:min(size, len(op.Buf))])
		op.N = max(n, 0)
		op.Errno, _ = err.(unix.Errno) //nolint:errorlint // x/sys returns it bare
	}
	op.Complete()
}

// finish closes the descriptor, and checks that it goes with its last request.
func (s *script) finish() {
	defer unix.Close(s.peer)
	s.fd.Close()
	require.True(s.t, s.halted || !s.fetching)
	require.True(s.t, s.send == nil || s.send.Cancelling)
	for _, end := range []func(){
		func() { s.notify(poll.In) }, func() { s.complete(0, unix.ECANCELED) }, func() { s.fetch(100) },
		func() { s.endFetch(unix.ECANCELED) }, func() { s.notify(poll.Out) }, func() { s.notify(poll.Break) },
	} {
		require.Equal(s.t, s.fetching || s.send != nil || s.watching != [3]bool{}, s.table.Open() == 1)
		end()
	}
	out, _ := s.table.Buffers.Usage()
	require.Zero(s.t, out, "buffers")
	require.Zero(s.t, s.table.Open())
}

var (
	sizes   = rapid.SampledFrom([]int{1, 7, 1000, 9000, bufpool.Size - 1, bufpool.Size})
	mishaps = rapid.SampledFrom([]unix.Errno{0, unix.ECANCELED, unix.EINTR, unix.EAGAIN, unix.ENOBUFS})
)

func TestReaderGetsEveryByteInOrderAndIsNeverForgotten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newScript(t, rapid.Bool().Draw(t, "completes"))
		defer s.finish()
		sent, received, waiting := 0, 0, false
		read := func(size int) error {
			p := make([]byte, size)
			n, err := s.fd.Read(p)
			require.NoError(t, pattern.Check(received, p[:n]))
			if waiting && n > 0 {
				require.True(t, bool(s.woken[poll.In]), "there were bytes, and no wake-up")
			}
			received += n
			waiting, s.woken[poll.In] = err == poll.ErrWait, false
			return err
		}
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				n, _ := unix.Write(s.peer, pattern.At(sent, 3*sizes.Draw(t, "size")))
				sent += max(n, 0)
			},
			"read": func(t *rapid.T) {
				if err := read(sizes.Draw(t, "size")); err != nil {
					require.Equal(t, poll.ErrWait, err)
				}
			},
			"fetch":     func(t *rapid.T) { s.fetch(sizes.Draw(t, "size")) },
			"end fetch": func(t *rapid.T) { s.endFetch(mishaps.Draw(t, "errno")) },
			"notify":    func(*rapid.T) { s.notify(poll.In) },
			"": func(t *rapid.T) {
				require.True(t, !waiting || bool(s.woken[poll.In]) || s.fetching || s.watching[poll.In], "nothing will wake the reader")
				if held, _ := s.table.Buffers.Usage(); held > poll.MaxFetch/bufpool.Size+1 {
					require.True(t, s.halted || !s.fetching, "a slow reader's fetch goes on")
				}
			},
		})
		require.NoError(t, unix.Shutdown(s.peer, unix.SHUT_WR))
		for steps := 0; read(bufpool.Size) != io.EOF; steps++ {
			require.Less(t, steps, 1000)
			s.fetch(bufpool.Size)
			s.notify(poll.In)
		}
		require.Equal(t, sent, received)
	})
}

func TestWriterIsToldExactlyWhatWasSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newScript(t, rapid.Bool().Draw(t, "completes"))
		defer s.finish()
		require.NoError(t, unix.SetsockoptInt(s.fd.Sys(), unix.SOL_SOCKET, unix.SO_SNDBUF, 1))
		counted, arrived, waiting := 0, 0, false
		write := func(stop bool) {
			n, err := s.fd.Write(pattern.At(counted, 10_000), nil, stop)
			counted += n
			waiting, s.woken[poll.Out] = err == poll.ErrWait, false
			require.True(t, err == nil || waiting || stop && err == unix.ECANCELED, "%v", err)
		}
		drain := func(t *rapid.T) {
			p := make([]byte, 64<<10)
			n, _ := unix.Read(s.peer, p)
			require.NoError(t, pattern.Check(arrived, p[:max(n, 0)]))
			arrived += max(n, 0)
		}
		t.Repeat(map[string]func(*rapid.T){
			"write":    func(t *rapid.T) { write(rapid.Bool().Draw(t, "stop")) },
			"complete": func(t *rapid.T) { s.complete(sizes.Draw(t, "size"), 0) },
			"fail": func(t *rapid.T) {
				s.complete(1, rapid.SampledFrom([]unix.Errno{unix.EAGAIN, unix.EINTR}).Draw(t, "errno"))
			},
			"notify": func(*rapid.T) { s.notify(poll.Out) },
			"drain":  drain,
			"": func(t *rapid.T) {
				require.True(t, !waiting || bool(s.woken[poll.Out]) || s.send != nil || s.watching[poll.Out], "nothing will wake the writer")
			},
		})
		s.complete(1, 0)
		write(true)
		drain(t)
		require.Equal(t, counted, arrived)
	})
}

func TestResetThatASendConsumedIsNoCleanEnd(t *testing.T) {
	s := newScript(t, true)
	defer s.finish()
	var broke flagWaker
	s.fd.BreakWaiter = &broke
	require.Equal(t, poll.ErrWait, s.fd.Broken())
	require.Equal(t, poll.ErrWait, s.fd.Fill())
	_, err := s.fd.Write([]byte("x"), nil, false)
	require.Equal(t, poll.ErrWait, err)

	s.complete(0, unix.ECONNRESET)
	s.fd.ReceivedEnd()
	s.endFetch(0)
	assert.True(t, bool(broke))
	assert.Equal(t, unix.ECONNRESET, s.fd.Broken())
	assert.Equal(t, unix.ECONNRESET, s.fd.Fill())
}

func TestTableGrowsWithItsOwnDescriptorsAndNotTheirNumbers(t *testing.T) {
	s := newScript(t, false)
	defer s.finish()
	for range 3 {
		sys, err := unix.FcntlInt(uintptr(s.peer), unix.F_DUPFD_CLOEXEC, 200)
		require.NoError(t, err)
		var fd poll.FD
		s.table.Add(&fd, sys, poll.UnixStream)
		assert.Equal(t, 1, fd.Slot())
		assert.Same(t, &fd, s.table.Lookup(1))
		fd.Close()
		assert.Nil(t, s.table.Lookup(1))
	}
}
