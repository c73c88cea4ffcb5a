package poll

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Refuse resets and closes a connection that nobody will serve, as the kernel
// does with its own backlog when a listener closes.
func Refuse(sys int) {
	_ = unix.SetsockoptLinger(sys, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // cannot fail on a socket
	_ = unix.Close(sys)                                                                     // nobody is left to tell
}

// Accept returns the descriptor of the next connection, ErrWait or an errno. If
// fd is an IP socket, it stores the client's address in peer.
//
// No driver accepts ahead. A client stays in the kernel's backlog until this call
// takes it, so it costs no descriptor and is there for other holders of the socket.
func (fd *FD) Accept(peer *IPName) (int, error) {
	for fd.Ready(In) {
		if err := fd.Failure(); err != nil {
			// The driver was short of something. The next call asks it again.
			fd.end, fd.failed = 0, false
			fd.table.Driver.Forget(fd)
			return -1, err
		}
		fd.table.CountCall()
		sys, errno := accept(fd.Sys(), peer)
		switch {
		case errno == 0:
			return sys, nil
		case errno == unix.EINTR, errno == unix.ECONNABORTED:
			// One client's misfortune is not the listener's.
		case errno == unix.EAGAIN, !readable(fd.Sys()):
			// The kernel reports a shortage before it looks for a client.
			fd.Blocked(In)
		default:
			return -1, errno
		}
	}
	return -1, ErrWait
}

func accept(listener int, peer *IPName) (int, unix.Errno) {
	size := uint32(len(peer))
	sys, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(peer)), uintptr(unsafe.Pointer(&size)), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	return int(sys), errno
}

// readable reports whether sys may have input or an error.
func readable(sys int) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(sys), Events: unix.POLLIN}}, 0)
	return n > 0 || err != nil
}
