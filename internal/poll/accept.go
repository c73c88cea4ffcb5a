package poll

import (
	"golang.org/x/sys/unix"
)

// maxAccepted is how many connections may wait in an FD before the rest are
// left in the kernel's backlog.
const maxAccepted = 32

// AcceptFlags are the accept4 flags of every connection.
const AcceptFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

// A backlog holds connections that were accepted ahead.
type backlog struct {
	sys  []int
	next int

	onClose func()
}

// OnClose has f called as fd closes, even if that is its core's doing.
func (fd *FD) OnClose(f func()) {
	if fd.backlog == nil {
		fd.backlog = new(backlog)
	}
	fd.backlog.onClose = f
}

func (b *backlog) close() {
	if b.onClose != nil {
		b.onClose()
	}
	for _, sys := range b.sys[b.next:] {
		Refuse(sys)
	}
	*b = backlog{}
}

// Refuse resets and closes a connection that nobody will serve, as the kernel
// does with its own backlog when a listener closes.
func Refuse(sys int) {
	(&FD{sys: int32(sys)}).SetLingerZero()
	_ = unix.Close(sys) // nobody is left to tell
}

// Accept returns the descriptor of the next connection, ErrWait or an errno.
func (fd *FD) Accept() (int, error) {
	if b := fd.backlog; b.next < len(b.sys) {
		sys := b.sys[b.next]
		if b.next++; b.next*2 >= len(b.sys) {
			b.sys, b.next = b.sys[:copy(b.sys, b.sys[b.next:])], 0
		}
		return sys, nil
	}
	for fd.mayReadDirectly() {
		fd.table.CountCall()
		sys, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(fd.sys), 0, 0, AcceptFlags, 0, 0)
		switch errno {
		case 0:
			return int(sys), nil
		case unix.EAGAIN:
			fd.drained()
		case unix.EINTR, unix.ECONNABORTED, unix.EPROTO:
			// One client's misfortune is not the listener's.
		default:
			return -1, errno
		}
	}
	if fd.end == 0 {
		fd.awaitInput()
	}
	if fd.end != 0 {
		return -1, unix.Errno(fd.end)
	}
	return -1, ErrWait
}

// Accepted is for drivers: a fetch accepted sys, which now belongs to fd.
func (fd *FD) Accepted(sys int) {
	if fd.closed {
		Refuse(sys)
		return
	}
	b := fd.backlog
	if b.sys = append(b.sys, sys); len(b.sys)-b.next >= maxAccepted {
		fd.congest()
	}
	fd.wake(In)
}
