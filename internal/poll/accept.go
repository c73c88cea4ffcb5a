package poll

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// Refuse resets and closes a connection that nobody will serve, as the kernel
// does with its own backlog when a listener closes.
func Refuse(w world.World, sys int) {
	w.ResetOnClose(sys)
	w.Close(sys)
}

// Accept returns the descriptor of the next connection, ErrWait or an errno. If
// fd is an IP socket, it also returns the client's address.
//
// No driver accepts ahead. A client stays in the kernel's backlog until this call
// takes it, so it costs no descriptor and is there for other holders of the socket.
func (fd *FD) Accept() (sys int, peer netip.AddrPort, err error) {
	w := fd.table.World
	for fd.Ready(In) {
		if err := fd.Failure(); err != nil {
			// The driver was short of something. The next call asks it again.
			fd.end, fd.failed = 0, false
			fd.table.Driver.Forget(fd)
			return -1, peer, err
		}
		fd.table.CountCall()
		sys, peer, errno := w.Accept(fd.Sys())
		switch {
		case errno == 0:
			return sys, peer, nil
		case errno == unix.EINTR, errno == unix.ECONNABORTED:
			// One client's misfortune is not the listener's.
		case errno == unix.EAGAIN, w.Events(fd.Sys(), unix.POLLIN) == 0:
			// The kernel reports a shortage before it looks for a client.
			fd.Blocked(In)
		default:
			return -1, peer, errno
		}
	}
	return -1, peer, ErrWait
}
