// Package epoll is a binding for Linux's epoll, with timeouts finer than a
// millisecond on every kernel that Go supports. It knows nothing of tasks and
// can be used by itself. A Poller is not safe for concurrent use.
package epoll

import (
	"math"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Poller is one epoll instance.
type Poller struct {
	fd int
	// coarse is set once epoll_pwait2 (5.11) turns out missing or forbidden.
	coarse bool
}

// New returns a Poller that watches nothing.
func New() (*Poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	return &Poller{fd: fd}, nil
}

// Add watches fd for events, a set of unix.EPOLL bits, and always for
// EPOLLERR and EPOLLHUP. Regular files and directories give EPERM.
func (p *Poller) Add(fd int, events uint32) error { return p.AddTagged(fd, events, int32(fd)) }

// AddTagged is like Add, but the events carry tag in their Fd field.
func (p *Poller) AddTagged(fd int, events uint32, tag int32) error {
	event := unix.EpollEvent{Events: events, Fd: tag}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &event))
}

// Remove stops watching fd. Closing fd does the same unless it has duplicates.
func (p *Poller) Remove(fd int) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, unix.EPOLL_CTL_DEL, fd, nil))
}

// Wait fills buf with events and returns that part of it. It waits for the
// first at most timeout, or without limit if that is negative. It may return
// early with none, as when a signal arrives. The kernel may extend a timeout by
// its timer slack: by default 50 µs, or 0.1% if that is more.
func (p *Poller) Wait(buf []unix.EpollEvent, timeout time.Duration) ([]unix.EpollEvent, error) {
	n, errno := p.wait(buf, timeout)
	switch errno {
	case 0:
		return buf[:n], nil
	case unix.EINTR:
		return buf[:0], nil
	}
	return buf[:0], os.NewSyscallError("epoll_wait", errno)
}

func (p *Poller) wait(buf []unix.EpollEvent, timeout time.Duration) (n uintptr, errno unix.Errno) {
	fd, events, size := uintptr(p.fd), unsafe.Pointer(unsafe.SliceData(buf)), uintptr(len(buf))
	if timeout == 0 || size == 0 || p.fd < 0 { // ppoll, below, would not report those mistakes
		n, _, errno = unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(events), size, 0, 0, 0)
		return n, errno
	}
	fine := unix.NsecToTimespec(int64(timeout))
	if timeout > 0 && !p.coarse {
		n, _, errno = unix.Syscall6(unix.SYS_EPOLL_PWAIT2, fd, uintptr(events), size, uintptr(unsafe.Pointer(&fine)), 0, 0)
		if errno != unix.ENOSYS && errno != unix.EPERM {
			return n, errno
		}
		p.coarse = true
	}
	if timeout > 0 && timeout < time.Millisecond {
		// An epoll descriptor is itself pollable, and ppoll counts nanoseconds.
		self := unix.PollFd{Fd: int32(p.fd), Events: unix.POLLIN}
		n, _, errno = unix.Syscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&self)), 1, uintptr(unsafe.Pointer(&fine)), 0, 0, 0)
		if errno != 0 || n == 0 {
			return 0, errno
		}
		return p.wait(buf, 0)
	}
	millis := min(timeout.Milliseconds(), math.MaxInt32) // rounded down: early is allowed
	if timeout < 0 {
		millis = -1
	}
	n, _, errno = unix.Syscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(events), size, uintptr(millis), 0, 0)
	return n, errno
}

// Close releases the Poller.
func (p *Poller) Close() error {
	fd := p.fd
	if fd < 0 {
		return os.ErrClosed
	}
	p.fd = -1
	return os.NewSyscallError("close", unix.Close(fd))
}
