package poll

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// A Flight is what may yet reach a core's descriptors without the core's doing.
type Flight struct {
	// Outsider says that somebody awaits a pipe, or a peer that is not on this core.
	Outsider bool
	// Visitor says that somebody awaits a client or a datagram, at an address that
	// no socket of this core is connected to.
	Visitor bool
	// Undelivered counts the bytes that TCP has yet to get through.
	Undelivered int
}

// An end is the name of one end of a socket.
type end struct {
	ip   netip.AddrPort
	path string
}

// port leaves out the host, which is a wildcard for many a listener.
func (e end) port() end { return end{netip.AddrPortFrom(netip.Addr{}, e.ip.Port()), e.path} }

// Flight asks the kernel about every descriptor, so it is only for a paused clock.
// It passes over own, which is the core's.
func (t *Table) Flight(own *FD) (f Flight) {
	type socket struct {
		fd          *FD
		local, peer end
		connected   bool
	}
	var awaited []socket
	pairs, dialled, bound := map[[2]end]bool{}, map[end]bool{}, map[end]bool{}
	for _, fd := range t.fds {
		if fd == nil || fd == own || fd.closed {
			continue
		}
		w, sys := t.World, fd.Sys()
		s := socket{fd: fd, connected: w.Connected(sys)}
		if family, _ := w.Option(sys, unix.SOL_SOCKET, unix.SO_DOMAIN); family == unix.AF_UNIX {
			s.local.path, s.peer.path = w.LocalPath(sys), w.PeerPath(sys)
		} else if fd.Kind != Pollable {
			s.local.ip, s.peer.ip = w.LocalName(sys), w.PeerName(sys, family)
		}
		if fd.Kind == TCP && s.connected {
			f.Undelivered += w.Undelivered(sys)
		}
		pairs[[2]end{s.local, s.peer}], dialled[s.peer.port()], bound[s.local.port()] = true, true, true
		// With input or an end at hand, a reader does not depend on the peer.
		reads := (fd.Waiter[In] != nil || fd.BreakWaiter != nil) && w.Events(sys, unix.POLLIN) == 0
		if reads || fd.Waiter[Out] != nil && !fd.ready[Out] {
			awaited = append(awaited, s)
		}
	}
	for _, s := range awaited {
		switch kind := s.fd.Kind; {
		case kind == Pollable:
			f.Outsider = true
		case kind == Listener, kind == Datagram && !s.connected:
			f.Visitor = f.Visitor || !dialled[s.local.port()]
		case !s.connected:
			f.Outsider = f.Outsider || kind == TCP // it is connecting
		case pairs[[2]end{s.peer, s.local}]:
		case !bound[s.peer.port()] || s.peer.ip.Addr() != s.local.ip.Addr(): // or else it is in our own backlog
			f.Outsider = true
		}
	}
	return f
}
