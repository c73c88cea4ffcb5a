package poll

import (
	"io"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll/bufpool"
)

// A fetch has no backpressure: the kernel empties the socket as fast as the
// peer fills it. So a stream that is bulky or is not being read is congested.
// Its fetch is halted and it is read directly, on demand, which lets TCP push
// back and saves large reads a copy. It fetches again once it has calmed down.
const (
	maxQueuedBuffers = 4
	bulkRun          = 2 // full buffers in a row that make a stream bulky
	calmDrains       = 8 // small reads that empty the socket before it counts as calm
)

// endOfStream is the value of FD.end that is no errno.
const endOfStream = math.MaxUint16

// Read copies received bytes to p, which is not empty and not retained.
// Its error is ErrWait, io.EOF or an errno.
func (fd *FD) Read(p []byte) (int, error) {
	if fd.head == nil && len(p) >= bufpool.Size && fd.mayReadDirectly() {
		if n := fd.recv(p); n > 0 {
			return n, nil
		}
	}
	if err := fd.Fill(); err != nil {
		return 0, err
	}
	n := 0
	for b := fd.head; b != nil && n < len(p); b = fd.head {
		copied := copy(p[n:], b.Bytes())
		n += copied
		if b.Start += copied; b.Start == b.End {
			fd.table.Pool.Put(fd.pop())
		}
	}
	return n, nil
}

// Receive returns the next received bytes in a buffer that the caller must put
// back in the pool. Its errors are those of Read.
func (fd *FD) Receive() (*bufpool.Buffer, error) {
	if err := fd.Fill(); err != nil {
		return nil, err
	}
	return fd.pop(), nil
}

// Fill returns nil once Read has bytes to give, and else the error Read would.
func (fd *FD) Fill() error {
	if fd.head != nil {
		return nil
	}
	if fd.mayReadDirectly() {
		b := fd.table.Pool.Get()
		if b.End = fd.recv(b.Mem[:]); b.End > 0 {
			fd.push(b)
			return nil
		}
		fd.table.Pool.Put(b)
	}
	if fd.end == 0 {
		fd.awaitInput()
	}
	switch {
	case fd.end == 0:
		return ErrWait
	case fd.end != endOfStream:
		return unix.Errno(fd.end)
	case fd.broken != 0:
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
	fd.spliced = false
	for {
		fd.table.CountCall()
		r, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd.sys), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), unix.MSG_DONTWAIT, 0, 0)
		n := int(r)
		switch {
		case errno == unix.EINTR:
			continue
		case errno == unix.EAGAIN:
			fd.drained()
			return 0
		case errno != 0:
			fd.end = uint16(errno)
			return 0
		case n == 0:
			fd.end = endOfStream
			return 0
		}
		fd.noteSize(n)
		if n < len(p) && !fd.readToStop {
			fd.drained() // without the call that would only see EAGAIN
		}
		return n
	}
}

func (fd *FD) drained() {
	fd.ready[In] = false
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
	if fd.fullRun = min(fd.fullRun+1, bulkRun); fd.fullRun == bulkRun || n >= bulkRun*bufpool.Size {
		fd.congest()
	}
}

func (fd *FD) congest() {
	if fd.fetching && fd.direct == 0 {
		fd.table.Driver.Halt(fd)
	}
	fd.direct = calmDrains
}

func (fd *FD) push(b *bufpool.Buffer) {
	if fd.head == nil {
		fd.head = b
	} else {
		fd.tail.Next = b
	}
	fd.tail = b
	fd.buffers++
}

func (fd *FD) pop() *bufpool.Buffer {
	b := fd.head
	if fd.head, b.Next = b.Next, nil; fd.head == nil {
		fd.tail = nil
	}
	fd.buffers--
	return b
}

// Received is for drivers: a fetch filled b, which now belongs to fd.
func (fd *FD) Received(b *bufpool.Buffer) {
	if fd.closed {
		fd.lostInput = true
		fd.table.Pool.Put(b)
		return
	}
	fd.noteSize(b.End)
	if last := fd.tail; last != nil && last.End+b.End <= bufpool.Size {
		// A trickle to a slow reader must not cost a buffer for each segment.
		last.End += copy(last.Mem[last.End:], b.Bytes())
		fd.table.Pool.Put(b)
	} else if fd.push(b); fd.buffers >= maxQueuedBuffers {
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
	case !endsStream(errno):
		// The trouble may be the ring's alone. A direct call, once there is
		// cause, finds the truth.
		fd.ready[In] = false
		fd.direct = max(fd.direct, 1)
	default:
		fd.end = uint16(errno)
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
	fd.end, fd.failed = uint16(errno), true
	if fd.Kind != Listener { // which may have duplicates, and tries again
		fd.SetLingerZero()
		_ = unix.Shutdown(fd.Sys(), unix.SHUT_RDWR) // errno already tells the story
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
