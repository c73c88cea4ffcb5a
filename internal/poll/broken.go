package poll

import "golang.org/x/sys/unix"

// Breakage returns the error that is known to have ended the connection, or
// zero. Unread bytes may come before it. EPIPE says that the peer had ended its
// stream first.
func (fd *FD) Breakage() unix.Errno {
	if fd.end != 0 && fd.end != endOfStream {
		return unix.Errno(fd.end)
	}
	return unix.Errno(fd.broken)
}

// Broken is like Breakage, but finds out, without reading or writing. Its error
// is an errno, or else ErrWait, and BreakWaiter is then the one to be woken.
func (fd *FD) Broken() error {
	if fd.Breakage() == 0 && fd.ready[Break] {
		fd.ready[Break] = false
		if fd.events(0)&unix.POLLERR != 0 { // SO_ERROR alone would also tell of passing trouble
			fd.noteBreak(fd.takeError())
		}
	}
	if fd.Breakage() == 0 {
		fd.table.Driver.Watch(fd, Break)
	}
	if errno := fd.Breakage(); errno != 0 {
		return errno
	}
	return ErrWait
}

// noteBreak keeps the error that ended the connection. The kernel tells it once,
// and from then on claims a clean end to readers and EPIPE to writers.
func (fd *FD) noteBreak(errno unix.Errno) {
	if fd.broken == 0 || fd.broken == uint8(unix.EPIPE) && errno != 0 {
		fd.broken = uint8(errno)
	}
	fd.wake(Break)
}

// events returns which of the wanted poll(2) events hold, with POLLERR and POLLHUP.
func (fd *FD) events(wanted int16) int16 {
	fd.table.CountCall()
	return fd.table.World.Events(fd.Sys(), wanted)
}

func (fd *FD) takeError() unix.Errno {
	fd.table.CountCall()
	errno, _ := fd.table.World.Option(fd.Sys(), unix.SOL_SOCKET, unix.SO_ERROR) // cannot fail on a socket
	return unix.Errno(errno)
}
