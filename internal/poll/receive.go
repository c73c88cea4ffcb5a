package poll

import (
	"io"
	"math"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll/bufpool"
)

// A fetch has no backpressure: the kernel empties the socket as fast as the
// peer fills it. So a stream that is bulky or is not being read is congested.
// Its fetch is halted and it is read directly, on demand, which lets TCP push
// back and saves large reads a copy. It fetches again once it has calmed down.
const (
	// MaxFetch is how many unread bytes make a stream congested. A driver that
	// can should end each fetch by itself after so many.
	MaxFetch = 2 * bufpool.Size

	bulkRun    = 2 // full buffers in a row that make a stream bulky
	calmDrains = 8 // small reads that empty the socket before it counts as calm
)

// endOfStream is the value of FD.end that is no errno.
const endOfStream = math.MaxUint16

// Read copies received bytes to p, which is not empty and not retained.
// Its error is ErrWait, io.EOF or an errno.
func (fd *FD) Read(p []byte) (int, error) {
	if fd.Silent() {
		return 0, ErrWait
	}
	if fd.queue.Empty() && len(p) >= bufpool.Size && fd.mayReadDirectly() {
		if n := fd.recv(p); n > 0 {
			return n, nil
		}
	}
	if err := fd.Fill(); err != nil {
		return 0, err
	}
	return fd.queue.Read(&fd.table.Buffers, p), nil
}

// Receive returns the next received bytes in a buffer that the caller must put
// back in the pool. Its errors are those of Read.
func (fd *FD) Receive() (*bufpool.Buffer, error) {
	if !fd.queue.Empty() {
		return fd.queue.Pop(), nil
	}
	if fd.mayReadDirectly() {
		b := fd.table.Buffers.Get()
		b.End = fd.recv(b.Mem[:])
		if b.End > 0 {
			return b, nil
		}
		fd.table.Buffers.Put(b)
	}
	return nil, fd.noInput()
}

// Fill returns nil once Read has bytes to give, and else the error Read would.
func (fd *FD) Fill() error {
	if !fd.queue.Empty() {
		return nil
	}
	b, err := fd.Receive()
	if err == nil {
		fd.queue.Push(&fd.table.Buffers, b)
	}
	return err
}

// Silent reports whether a read would only say ErrWait, with nothing to arrange.
// Every request ends in such a read, so the busiest callers ask first.
func (fd *FD) Silent() bool {
	return fd.queue.Empty() && fd.end == 0 && (fd.fetching || fd.Edged && !fd.ready[In])
}

// noInput returns the error of a read that has found no bytes.
func (fd *FD) noInput() error {
	if fd.end == 0 {
		fd.awaitInput()
	}
	switch {
	case fd.end == 0:
		return ErrWait
	case fd.end != endOfStream:
		return unix.Errno(fd.end)
	case fd.broken != 0 && fd.broken != uint8(unix.EPIPE):
		return unix.Errno(fd.broken)
	case fd.sendIsEnding():
		return ErrWait
	}
	return io.EOF
}

func (fd *FD) mayReadDirectly() bool { return fd.ready[In] && !fd.fetching && fd.end == 0 }

func (fd *FD) awaitInput() {
	if fd.fetching {
		return
	}
	if fd.direct == 0 && fd.table.Driver.Fetch(fd) {
		fd.fetching = true
		fd.Hold()
		return
	}
	fd.table.Driver.Watch(fd, In)
}

// recv reads directly and returns the count; zero leaves the reason in fd.
func (fd *FD) recv(p []byte) int {
	for {
		fd.table.CountCall()
		n, errno := fd.table.World.Recv(fd.Sys(), p)
		if repeat := fd.noteReceive(n, len(p), errno); !repeat {
			return max(n, 0)
		}
	}
}

// noteReceive records the outcome of a direct receive into so much room, unless
// that says nothing and the call must be repeated.
func (fd *FD) noteReceive(n, room int, errno unix.Errno) (repeat bool) {
	fd.spliced = false
	switch {
	case errno == unix.EINTR:
		return true
	case errno == unix.EAGAIN && fd.mayBeUrgent && fd.events(unix.POLLIN)&unix.POLLIN != 0:
		return true // at urgent data, a pending signal makes the kernel say EAGAIN
	case errno == unix.EAGAIN:
		fd.drained()
	case errno != 0:
		fd.endInput(errno)
	case n == 0:
		fd.end = endOfStream
	default:
		fd.noteSize(n)
		if n < room && !fd.readToStop {
			fd.drained() // without the call that would only see EAGAIN
		}
	}
	return false
}

func (fd *FD) endInput(errno unix.Errno) {
	fd.end = uint16(errno)
	fd.wake(Break)
}

func (fd *FD) drained() {
	fd.ready[In], fd.Emptied = false, false
	if fd.direct > 0 {
		fd.direct--
	}
}

// noteSize tracks whether the stream is bulky.
func (fd *FD) noteSize(n int) {
	if n < bufpool.Size {
		fd.fullRun = 0
		return
	}
	fd.table.Bulk = true
	fd.fullRun = min(fd.fullRun+1, bulkRun)
	if fd.fullRun == bulkRun || n >= bulkRun*bufpool.Size {
		fd.congest()
	}
}

func (fd *FD) congest() {
	if fd.fetching && fd.direct == 0 {
		fd.table.Driver.Halt(fd)
	}
	fd.direct, fd.calmRun = calmDrains, 0
}

// Calm is for drivers: the stream has a record of small messages that are read
// as they come, so a fetch without a bound is unlikely to pile up bytes.
func (fd *FD) Calm() bool { return fd.calmRun == calmDrains }

// Received is for drivers: a fetch filled b, which now belongs to fd.
func (fd *FD) Received(b *bufpool.Buffer) {
	if fd.closed {
		fd.lostInput = true
		fd.table.Buffers.Put(b)
		return
	}
	fd.noteSize(b.End)
	keepsUp := fd.queue.Empty()
	if keepsUp && b.End < bufpool.Size {
		fd.calmRun = min(fd.calmRun+1, calmDrains)
	}
	fd.queue.Push(&fd.table.Buffers, b)
	if !keepsUp && fd.queue.Len() >= MaxFetch {
		fd.congest()
	}
	fd.wake(In)
}

// ReceivedEnd is for drivers: a fetch met the end of the stream.
func (fd *FD) ReceivedEnd() { fd.end = endOfStream }

// FetchEnded is for drivers: the fetch is over, with errno if it failed.
func (fd *FD) FetchEnded(errno unix.Errno) {
	fd.fetching = false
	switch {
	case errno == 0:
		fd.ready[In] = fd.direct > 0
	case errno == unix.ENOBUFS:
		// Bytes have probably arrived, and must not lose a turn to a deadline.
		fd.ready[In] = true
		fd.direct = max(fd.direct, 1)
	case !endsStream(errno):
		// The trouble may be the ring's alone. A direct call, once there is
		// cause, finds the truth.
		fd.ready[In] = false
		fd.direct = max(fd.direct, 1)
	default:
		fd.endInput(errno)
	}
	fd.wake(In)
	fd.Release()
}

func endsStream(errno unix.Errno) bool {
	switch errno {
	case unix.ECANCELED, unix.EINTR, unix.EAGAIN, unix.ENOBUFS, unix.ENOMEM, unix.EINVAL:
		return false
	}
	return true
}

// Fail is for drivers: fd cannot be watched. The socket is shut down, so that
// no call on it waits again.
func (fd *FD) Fail(errno unix.Errno) {
	fd.failed = true
	fd.endInput(errno)
	if fd.Kind != Listener { // which may have duplicates, and tries again
		fd.SetLingerZero()
		_ = fd.table.World.Shutdown(fd.Sys(), unix.SHUT_RDWR) // errno already tells the story
	}
	fd.Notify(In)
	fd.Notify(Out)
}

// Failure returns the errno given to Fail, if any. Whoever makes calls of their
// own must ask before waiting: no Notify will come.
func (fd *FD) Failure() error {
	if fd.failed {
		return unix.Errno(fd.end)
	}
	return nil
}
