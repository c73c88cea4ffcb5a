package kernel

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A SYN that gets no answer is repeated after a second, then two, and so on.
const (
	firstSYNPause = time.Second
	lastSYNPause  = 64 * time.Second
)

// Listen implements world.Sockets.
func (p *Process) Listen(fd, backlog int) error {
	s, errno := p.socket(fd)
	switch {
	case errno != 0:
		return errno
	case s.kind != unix.SOCK_STREAM:
		return unix.EOPNOTSUPP
	case s.state != idle && s.state != listening || !s.local.IsValid() && s.path == "":
		return unix.EINVAL
	case s.isTCP() && slices.ContainsFunc(s.host.sockets, s.conflicts):
		return unix.EADDRINUSE
	}
	s.state, s.backlog = listening, min(backlog, maxBacklog)
	s.host.trace(Event, "listens on %v", s)
	return nil
}

// Accept implements world.Sockets.
func (p *Process) Accept(fd int) (int, netip.AddrPort, unix.Errno) {
	s, errno := p.socket(fd)
	switch {
	case errno != 0:
	case s.state != listening:
		errno = unix.EINVAL
	case len(s.clients) == 0 && p.outOfDescriptors(): // Linux takes a number first
		errno = unix.EMFILE
	case len(s.clients) == 0:
		errno = unix.EAGAIN
	default:
		errno = p.reserve()
	}
	if errno != 0 {
		return -1, netip.AddrPort{}, errno
	}
	c := s.clients[0]
	s.clients, p.working = s.clients[1:], true
	s.host.trace(Event, "accepts %v", c)
	return p.installSocket(c), c.remote, 0
}

// Connect implements world.Sockets.
func (p *Process) Connect(fd int, name unix.Sockaddr) error {
	s, errno := p.socket(fd)
	switch {
	case errno != 0:
		return errno
	case s.state == connecting:
		return unix.EALREADY
	case s.state == ended && s.err != 0:
		return s.takeError()
	case s.state == ended && s.isTCP():
		return unix.ECONNABORTED
	case s.state != idle:
		return unix.EISCONN
	case s.family == unix.AF_UNIX:
		return asError(s.connectPath(name.(*unix.SockaddrUnix).Name))
	}
	to := concrete(ipOf(name))
	target, from := s.host.route(to.Addr())
	if !s.local.IsValid() && s.bind(netip.AddrPortFrom(from, 0)) != 0 {
		return unix.EADDRNOTAVAIL
	}
	if s.local.Addr().IsUnspecified() {
		s.local = netip.AddrPortFrom(from, s.local.Port())
	}
	s.remote, p.working = to, true
	if s.kind == unix.SOCK_DGRAM {
		return nil
	}
	s.state = connecting
	s.host.trace(Event, "connects %v", s)
	s.squeeze()
	s.host.maybeCut(target)
	s.knock(target, firstSYNPause)
	return unix.EINPROGRESS
}

// concrete replaces a wildcard, which as a destination means this host.
func concrete(to netip.AddrPort) netip.AddrPort {
	switch to.Addr() {
	case netip.IPv4Unspecified():
		return netip.AddrPortFrom(loopback4, to.Port())
	case netip.IPv6Unspecified():
		return netip.AddrPortFrom(netip.IPv6Loopback(), to.Port())
	}
	return to
}

// knock sends a SYN to target, which is nil if no host has the address.
func (s *socket) knock(target *Host, pause time.Duration) {
	h := s.host
	s.timer = h.k.after(pause, func() {
		if pause == lastSYNPause {
			h.trace(Event, "%v times out", s)
			s.end(unix.ETIMEDOUT)
			return
		}
		s.knock(target, 2*pause)
	})
	h.travel(target, 0, func() {
		if s.state != connecting || s.peer != nil || !h.reaches(target) {
			return
		}
		switch l := target.receiver(unix.SOCK_STREAM, s.local, s.remote); {
		case l == nil:
			target.travel(h, 0, func() {
				if s.state == connecting && s.peer == nil {
					h.trace(Event, "%v is refused", s)
					s.end(unix.ECONNREFUSED)
				}
			})
		case len(l.clients) <= l.backlog:
			c := l.adopt(s)
			c.local, c.remote = s.remote, s.local
			target.sockets = append(target.sockets, c)
			c.squeeze()
			c.transmit(segment{kind: welcome})
		}
	})
}

// adopt returns the other end of client's connection, which waits to be accepted.
func (s *socket) adopt(client *socket) *socket {
	c := &socket{host: s.host, family: s.family, kind: s.kind, state: established, options: slices.Clone(s.options), peer: client}
	c.sendLimit, c.receiveLimit, c.lastSent = s.sendLimit, s.receiveLimit, s.host.k.now()
	client.peer, client.lastSent = c, c.lastSent
	s.clients = append(s.clients, c)
	s.touch()
	return c
}

func (s *socket) connectPath(path string) unix.Errno {
	l, errno := s.host.atPath(path, s.kind)
	switch {
	case errno != 0:
		return errno
	case s.kind == unix.SOCK_DGRAM:
		s.peer, s.peerPath = l, l.path
		return 0
	case l.state != listening:
		return unix.ECONNREFUSED
	case len(l.clients) > l.backlog:
		return unix.EAGAIN
	}
	c := l.adopt(s)
	c.path, c.peerPath = l.path, s.path
	s.state, s.peerPath = established, l.path
	s.host.trace(Event, "connects %v", s)
	s.squeeze()
	return 0
}
