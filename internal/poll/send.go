package poll

import (
	"golang.org/x/sys/unix"
)

// maxFreeSends bounds the operation records kept after a burst.
const maxFreeSends = 1024

// A sender is an FD as the Owner of its send.
type sender FD

func (s *sender) Completed() {
	fd := (*FD)(s)
	if fd.send.Errno == unix.EAGAIN {
		fd.Blocked(Out) // now, since room may be reported before the writer collects this
	}
	fd.noteSendError(fd.send.Errno) // for the reader; the writer collects it later
	if fd.end == endOfStream {
		fd.wake(In) // see sendIsEnding
	}
	fd.wake(Out)
	fd.Release()
}

// Write sends some of p, which is not empty, followed by rest. After ErrWait
// the kernel may hold that memory, and the caller must repeat the call with the
// same bytes until it gets a count or an errno.
//
// With stop set, Write starts nothing and hurries what was started. It then
// ends with a count, or with ECANCELED if nothing was sent.
func (fd *FD) Write(p []byte, rest [][]byte, stop bool) (int, error) {
	return fd.write(Send, p, rest, stop)
}

func (fd *FD) write(code Code, p []byte, rest [][]byte, stop bool) (int, error) {
	t := fd.table
	if len(rest) > 0 {
		code = SendVector
	}
	for {
		var n int
		var errno unix.Errno
		switch op := fd.send; {
		case op != nil && !op.Done:
			if stop {
				t.Driver.Cancel(op)
			}
			return 0, ErrWait
		case op != nil:
			n, errno = op.N, op.Errno
			fd.send = nil
			t.putSend(op)
			if errno == unix.EAGAIN {
				continue // Completed has noted it
			}
		case stop || fd.closed:
			return 0, unix.ECANCELED
		case !fd.Ready(Out):
			return 0, ErrWait
		case t.Driver.Runs(code):
			fd.send = fd.prepareSend(code, p, rest)
			fd.Hold()
			t.Driver.Submit(fd.send)
			return 0, ErrWait
		case code == SendVector:
			n, errno = fd.sendVector(p, rest)
		default:
			t.CountCall()
			n, errno = t.World.Send(fd.Sys(), p)
		}
		switch errno {
		case 0:
			return n, nil
		case unix.EAGAIN:
			fd.Blocked(Out)
		case unix.EINTR, unix.ECANCELED:
		default:
			return 0, fd.sendError(errno)
		}
	}
}

// Sent reports whether a send of n bytes is done and whole, and waits to be collected.
func (fd *FD) Sent(n int) bool { return fd.send != nil && fd.send.Done && fd.send.N == n }

// noteSendError keeps errno if it says that the connection broke.
func (fd *FD) noteSendError(errno unix.Errno) {
	switch errno {
	case unix.ECONNRESET, unix.ECONNABORTED, unix.ETIMEDOUT, unix.EHOSTUNREACH, unix.ENETUNREACH:
		fd.noteBreak(errno)
	case unix.EPIPE:
		if !fd.shut {
			fd.noteBreak(errno)
		}
	}
}

// sendError returns the error for a writer whose send met errno. The first to
// fail is told the cause, even if a fetch or Broken has had it from the kernel.
func (fd *FD) sendError(errno unix.Errno) error {
	fd.noteSendError(errno)
	if errno == unix.EPIPE && !fd.shut {
		errno = fd.Breakage()
	}
	fd.shut = fd.shut || fd.broken != 0
	return errno
}

// CloseWrite ends the stream to the peer. No send may be pending.
func (fd *FD) CloseWrite() error {
	fd.shut = true
	fd.table.CountCall()
	return fd.table.World.Shutdown(fd.Sys(), unix.SHUT_WR)
}

// Full reports whether the last send found no room, and none has come since.
func (fd *FD) Full() bool { return !fd.ready[Out] }

// Undelivered measures what the kernel has taken and the peer has not. It falls
// as a slow peer reads, long before there is room for another send.
func (fd *FD) Undelivered() int {
	fd.table.CountCall()
	return fd.table.World.Undelivered(fd.Sys())
}

// sendIsEnding reports whether a send is in flight on a connection that is over.
// Its completion is then at hand, and may carry the only news of a reset.
func (fd *FD) sendIsEnding() bool {
	if !fd.sendingElsewhere && (fd.send == nil || fd.send.Done || fd.send.Lent) {
		return false
	}
	return fd.events(0)&unix.POLLHUP != 0
}

func (fd *FD) sendVector(p []byte, rest [][]byte) (int, unix.Errno) {
	t := fd.table
	t.CountCall()
	op := fd.prepareSend(SendVector, p, rest)
	n, errno := t.World.SendVector(fd.Sys(), op.Iov)
	t.putSend(op)
	return n, errno
}

func (fd *FD) prepareSend(code Code, p []byte, rest [][]byte) *Op {
	var op *Op
	if t, n := fd.table, len(fd.table.freeSends); n > 0 {
		op, t.freeSends = t.freeSends[n-1], t.freeSends[:n-1]
	} else {
		op = new(Op)
	}
	op.Code, op.Sys, op.Owner, op.Buf = code, fd.Sys(), (*sender)(fd), p
	if code == SendVector {
		op.Gather(p)
		for _, p := range rest {
			if !op.Gather(p) {
				break
			}
		}
		op.Msg.Iov, op.Msg.Iovlen = &op.Iov[0], uint64(len(op.Iov))
	}
	return op
}

func (t *Table) putSend(op *Op) {
	op.Reset()
	if len(t.freeSends) < maxFreeSends {
		t.freeSends = append(t.freeSends, op)
	}
}

// OutputEnded reports whether fd's owner has ended its stream, or knows that it broke.
func (fd *FD) OutputEnded() bool { return fd.shut }
