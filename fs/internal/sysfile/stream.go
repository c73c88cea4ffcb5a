package sysfile

import (
	"math"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
)

// pipeBuf is what a pipe that polls as writable is sure to take at once.
const pipeBuf = 4096

// A method is a way to keep a read or write from blocking. O_NONBLOCK belongs
// to the open file description, so it may be set only on one that is ours alone.
type method uint8

const (
	nonBlocking method = iota // the description is ours
	dontWait                  // a socket takes the flag with each call
	pollFirst                 // blocks only if another process gets in between
)

// A Stream reads and writes a pipe, terminal or socket without blocking.
type Stream struct {
	// Sys is a descriptor of the stream's own, for its user to watch and close.
	Sys int

	method method
	// early says that a FIFO may not have had a writer yet.
	early bool
}

func openStream(d *Descriptor, access int) (s *Stream, err error) {
	s = new(Stream)
	switch {
	case !d.Adopted:
		s.early = d.Mode.Type() == os.ModeNamedPipe
	case d.Mode.Type() == os.ModeSocket:
		s.method = dontWait
	default:
		s.Sys, err = reopen(d, access)
		if err == nil {
			return s, nil
		}
		s.method = pollFirst
	}
	s.Sys, err = duplicate(d.Sys)
	return s, err
}

// reopen makes a second description of a pipe or terminal. That is refused
// without /proc, and if the pipe was made by another user.
func reopen(d *Descriptor, access int) (int, error) {
	if d.Mode.Type() != os.ModeNamedPipe {
		// Opening any other device, or a terminal's master, may make a new one.
		_, notTerminal := unix.IoctlGetTermios(d.Sys, unix.TCGETS)
		_, notMaster := unix.IoctlGetUint32(d.Sys, unix.TIOCGPTN)
		if notTerminal != nil || notMaster == nil {
			return -1, unix.ENOTTY
		}
	}
	return unix.Open("/proc/self/fd/"+strconv.Itoa(d.Sys), access|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
}

// MaxWrite returns the most bytes that one Transfer may write.
func (s *Stream) MaxWrite() int {
	if s.method == pollFirst {
		return pipeBuf
	}
	return math.MaxInt
}

// Transfer is [Sequential] that sets EAGAIN rather than wait.
func (s *Stream) Transfer(op *poll.Op) {
	op.Sys = s.Sys
	trap, event := uintptr(unix.SYS_RECVMSG), int16(unix.POLLIN)
	if op.Code == poll.WriteAt {
		trap, event = unix.SYS_SENDMSG, unix.POLLOUT
	}
	switch {
	case s.method == dontWait:
		op.Msg = unix.Msghdr{Iov: unsafe.SliceData(op.Iov), Iovlen: uint64(len(op.Iov))}
		n, _, errno := unix.Syscall(trap, uintptr(s.Sys), uintptr(unsafe.Pointer(&op.Msg)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		op.N, op.Errno = max(int(n), 0), errno
	case s.method == pollFirst && s.poll(event) == 0:
		op.Errno = unix.EAGAIN
	default:
		Sequential(op)
	}
	if s.early && op.Code == poll.ReadAt {
		// Before its first writer a FIFO reads as ended, but does not poll so.
		if op.N > 0 {
			s.early = false
		} else if op.Errno == 0 && s.poll(event) != unix.POLLHUP {
			op.Errno = unix.EAGAIN
		}
	}
}

func (s *Stream) poll(event int16) int16 {
	fds := [1]unix.PollFd{{Fd: int32(s.Sys), Events: event}}
	for {
		if _, err := unix.Poll(fds[:], 0); err != unix.EINTR {
			return fds[0].Revents
		}
	}
}

// Sequential is op.Perform for a read or write at the kernel's file position.
func Sequential(op *poll.Op) {
	trap := uintptr(unix.SYS_READV)
	if op.Code == poll.WriteAt {
		trap = unix.SYS_WRITEV
	}
	n, _, errno := unix.Syscall(trap, uintptr(op.Sys), uintptr(unsafe.Pointer(unsafe.SliceData(op.Iov))), uintptr(len(op.Iov)))
	op.N, op.Errno = max(int(n), 0), errno
}
