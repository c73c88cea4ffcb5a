package kernel

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/sim/internal/disk"
)

type socketState uint8

const (
	idle socketState = iota // and every datagram socket
	listening
	connecting
	established
	ended // both streams are over, or it was reset
)

// A socket is of any family and type. The fields that do not apply stay zero.
type socket struct {
	host         *Host
	family, kind int
	state        socketState
	options      []option
	err          unix.Errno // is told once
	closed       bool       // no descriptor names it any more

	// An IPv4 address is never mapped, whatever the family.
	local, remote  netip.AddrPort
	path, peerPath string
	file           *disk.Node // that binding to path has made
	peer           *socket

	backlog   int
	clients   []*socket
	datagrams []datagram
	stream
}

type option struct{ level, name, value int }

const (
	firstEphemeral, lastEphemeral = 32768, 60999
	maxBacklog                    = 4096
	minBuffer                     = 4608 // as Linux rounds up what a program asks for
)

// smallBuffers are the sizes that a seed may give to a socket's buffers.
var smallBuffers = []int{32 << 10, 16 << 10, 4 << 10, 1 << 10}

func (h *Host) newSocket(family, kind int) *socket {
	s := &socket{host: h, family: family, kind: kind}
	s.sendLimit, s.receiveLimit = h.bufferSize, h.bufferSize
	return s
}

// squeeze lets the seed shrink the buffers of a socket that is about to carry data.
func (s *socket) squeeze() {
	if i := s.host.inject(smallBuffer, len(smallBuffers)); i > 0 {
		size := smallBuffers[i-1]
		s.host.trace(Fault, "%v has buffers of %d bytes", s, size)
		s.sendLimit, s.receiveLimit = min(s.sendLimit, size), min(s.receiveLimit, size)
	}
}

func (s *socket) isTCP() bool { return s.kind == unix.SOCK_STREAM && s.family != unix.AF_UNIX }

func (s *socket) String() string {
	network, local, remote := "udp", s.local.String(), s.host.k.nameOf(s.remote)
	switch {
	case s.family == unix.AF_UNIX:
		network, local, remote = "unix", fmt.Sprintf("%q", s.path), fmt.Sprintf("%q", s.peerPath)
	case !s.local.IsValid():
		return "an unbound socket"
	case s.isTCP():
		network = "tcp"
	}
	if s.peer == nil && !s.remote.IsValid() {
		return network + " " + local
	}
	if s.local.IsValid() {
		local = fmt.Sprint(":", s.local.Port())
	}
	return network + " " + local + "-" + remote
}

func (k *Kernel) nameOf(at netip.AddrPort) string {
	for _, h := range k.hosts {
		if h.ipv4 == at.Addr() {
			return fmt.Sprint(h.Name, ":", at.Port())
		}
	}
	return at.String()
}

func (s *socket) touch() { s.host.changes++ }

func (s *socket) events() (events int16) {
	if s.err != 0 {
		events = unix.POLLERR
	}
	switch {
	case s.kind == unix.SOCK_DGRAM:
		return events | s.datagramEvents()
	case s.state == listening && len(s.clients) > 0:
		return unix.POLLIN
	case s.state == listening || s.state == connecting:
		return 0
	case s.state == idle:
		return events | unix.POLLOUT | unix.POLLHUP
	}
	return events | s.streamEvents()
}

func (s *socket) release() {
	if s.state != idle || s.kind == unix.SOCK_DGRAM {
		s.host.trace(Event, "closes %v", s)
	}
	s.closed = true
	if s.state == established {
		s.closeStream()
		return
	}
	s.stopListening()
	s.end(0)
}

func (s *socket) stopListening() {
	clients := s.clients
	s.clients = nil
	for _, c := range clients {
		c.closed = true
		c.abort()
	}
}

// unlist frees s's address.
func (s *socket) unlist() {
	s.host.sockets = slices.DeleteFunc(s.host.sockets, func(other *socket) bool { return other == s })
}

func (s *socket) takeError() unix.Errno {
	errno := s.err
	s.err = 0
	return errno
}

// socket enters the kernel and finds fd.
func (p *Process) socket(fd int) (*socket, unix.Errno) {
	d := p.use(fd)
	if d == nil {
		return nil, unix.EBADF
	}
	if s, ok := d.object.(*socket); ok {
		return s, 0
	}
	return nil, unix.ENOTSOCK
}

// inspect is like socket, for calls that cannot fail.
func (p *Process) inspect(fd int) *socket {
	if s, errno := p.socket(fd); errno == 0 {
		return s
	}
	return &socket{host: p.host}
}

func (p *Process) installSocket(s *socket) int {
	return p.install(&description{object: s, flags: unix.O_RDWR | unix.O_NONBLOCK})
}

// Socket implements world.Sockets, as do the other methods of Process in this file.
func (p *Process) Socket(family, kind int) (int, error) {
	p.enter()
	if errno := p.reserve(); errno != 0 {
		return -1, errno
	}
	return p.installSocket(p.host.newSocket(family, kind)), nil
}

func ipOf(name unix.Sockaddr) netip.AddrPort {
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(name.Addr).Unmap(), uint16(name.Port))
	}
	return netip.AddrPort{}
}

// Bind gives fd a name.
func (p *Process) Bind(fd int, name unix.Sockaddr) error {
	s, errno := p.socket(fd)
	switch {
	case errno != 0:
		return errno
	case s.local.IsValid() || s.path != "":
		return unix.EINVAL
	case s.family == unix.AF_UNIX:
		return asError(s.bindPath(name.(*unix.SockaddrUnix).Name))
	}
	return asError(s.bind(ipOf(name)))
}

func (s *socket) bind(at netip.AddrPort) unix.Errno {
	h, ip := s.host, at.Addr()
	if !ip.IsUnspecified() && !h.owns(ip) {
		return unix.EADDRNOTAVAIL
	}
	if at.Port() == 0 {
		at = netip.AddrPortFrom(ip, h.vacantPort())
	}
	s.local = at
	if at.Port() == 0 || slices.ContainsFunc(h.sockets, s.conflicts) {
		s.local = netip.AddrPort{}
		return unix.EADDRINUSE
	}
	h.sockets = append(h.sockets, s)
	return 0
}

// vacantPort returns zero if there is none.
func (h *Host) vacantPort() uint16 {
	for range lastEphemeral - firstEphemeral + 1 {
		port := h.nextPort
		h.nextPort++
		if h.nextPort > lastEphemeral {
			h.nextPort = firstEphemeral
		}
		if !slices.ContainsFunc(h.sockets, func(s *socket) bool { return s.local.Port() == port }) {
			return port
		}
	}
	return 0
}

// covers reports whether what is sent to ip may be for s.
func (s *socket) covers(ip netip.Addr) bool {
	own := s.local.Addr()
	return own == ip || own.IsUnspecified() && (own.Is4() == ip.Is4() || own.Is6() && !s.isOn(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY))
}

func (s *socket) conflicts(other *socket) bool {
	both := func(name int) bool { return s.isOn(unix.SOL_SOCKET, name) && other.isOn(unix.SOL_SOCKET, name) }
	switch {
	case other == s || other.kind != s.kind || other.local.Port() != s.local.Port():
		return false
	case !s.covers(other.local.Addr()) && !other.covers(s.local.Addr()):
		return false
	}
	return !both(unix.SO_REUSEPORT) && (!both(unix.SO_REUSEADDR) || other.state == listening)
}

// receiver returns the socket of h that takes what comes to an address, or nil.
// The narrowest binding wins, and the sender's port chooses among equals.
func (h *Host) receiver(kind int, from, to netip.AddrPort) *socket {
	var best []*socket
	bestRank := 0
	for _, s := range h.sockets {
		if s.kind != kind || s.local.Port() != to.Port() || !s.covers(to.Addr()) ||
			kind == unix.SOCK_STREAM && s.state != listening || s.remote.IsValid() && s.remote != from {
			continue
		}
		rank := 1
		switch own := s.local.Addr(); {
		case s.remote.IsValid():
			rank = 4
		case !own.IsUnspecified():
			rank = 3
		case own.Is4():
			rank = 2
		}
		if rank > bestRank {
			best, bestRank = nil, rank
		}
		if rank == bestRank {
			best = append(best, s)
		}
	}
	if best == nil {
		return nil
	}
	hash := uint32(from.Port()) * 0x9e3779b1 >> 16
	return best[int(hash)%len(best)]
}

func isAbstract(path string) bool { return strings.HasPrefix(path, "@") }

func (s *socket) bindPath(path string) unix.Errno {
	h := s.host
	if path == "" {
		path = fmt.Sprintf("@%05x", h.vacantPort())
	}
	if isAbstract(path) {
		if other, _ := h.atPath(path, s.kind); other != nil {
			return unix.EADDRINUSE
		}
	} else {
		file, errno := h.disk.MakeSocket(path)
		if errno == unix.EEXIST {
			return unix.EADDRINUSE
		} else if errno != 0 {
			return errno
		}
		s.file = file
	}
	s.path = path
	h.sockets = append(h.sockets, s)
	return 0
}

// atPath returns the Unix socket that is bound to path.
func (h *Host) atPath(path string, kind int) (*socket, unix.Errno) {
	matches := func(s *socket) bool { return s.path == path && s.kind == kind }
	if !isAbstract(path) {
		file, errno := h.disk.Find(path, true)
		if errno != 0 {
			return nil, errno
		}
		matches = func(s *socket) bool { return s.file == file }
	}
	switch i := slices.IndexFunc(h.sockets, matches); {
	case i < 0:
		return nil, unix.ECONNREFUSED
	case h.sockets[i].kind != kind:
		return nil, unix.EPROTOTYPE
	default:
		return h.sockets[i], 0
	}
}

func (s *socket) option(level, name int) (value int, set bool) {
	for _, o := range s.options {
		if o.level == level && o.name == name {
			return o.value, true
		}
	}
	return 0, false
}

func (s *socket) isOn(level, name int) bool {
	value, _ := s.option(level, name)
	return value != 0
}

var defaultOptions = []option{
	{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 7200},
	{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 75},
	{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 9},
}

func (s *socket) optionOrDefault(level, name int) int {
	value, set := s.option(level, name)
	if !set {
		value, _ = (&socket{options: defaultOptions}).option(level, name)
	}
	return value
}

// Option returns what SetOption has set, or what the socket is.
func (p *Process) Option(fd, level, name int) (int, error) {
	s, errno := p.socket(fd)
	switch {
	case errno != 0:
		return 0, errno
	case level == unix.IPPROTO_TCP && !s.isTCP():
		return 0, unix.EOPNOTSUPP
	case level != unix.SOL_SOCKET:
	case name == unix.SO_ERROR:
		return int(s.takeError()), nil
	case name == unix.SO_DOMAIN:
		return s.family, nil
	case name == unix.SO_TYPE:
		return s.kind, nil
	case name == unix.SO_PROTOCOL && s.isTCP():
		return unix.IPPROTO_TCP, nil
	case name == unix.SO_PROTOCOL && s.family != unix.AF_UNIX:
		return unix.IPPROTO_UDP, nil
	case name == unix.SO_ACCEPTCONN && s.state == listening:
		return 1, nil
	case name == unix.SO_SNDBUF:
		return s.sendLimit, nil
	case name == unix.SO_RCVBUF:
		return s.receiveLimit, nil
	}
	return s.optionOrDefault(level, name), nil
}

// SetOption keeps every option, though few have an effect.
func (p *Process) SetOption(fd, level, name, value int) error {
	s, errno := p.socket(fd)
	switch {
	case errno != 0:
		return errno
	case level == unix.IPPROTO_TCP && !s.isTCP():
		return unix.EOPNOTSUPP
	case level == unix.SOL_SOCKET && name == unix.SO_SNDBUF:
		s.sendLimit = max(2*value, minBuffer)
	case level == unix.SOL_SOCKET && name == unix.SO_RCVBUF:
		s.receiveLimit = max(2*value, minBuffer)
	}
	s.options = slices.DeleteFunc(s.options, func(o option) bool { return o.level == level && o.name == name })
	s.options = append(s.options, option{level, name, value})
	s.touch()
	return nil
}

// LocalName returns fd's own address.
func (p *Process) LocalName(fd int) netip.AddrPort {
	s := p.inspect(fd)
	if !s.local.IsValid() {
		return netip.AddrPortFrom(s.wildcard(), 0)
	}
	return s.local
}

func (s *socket) wildcard() netip.Addr {
	if s.family == unix.AF_INET {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// PeerName returns the address of fd's peer.
func (p *Process) PeerName(fd, _ int) netip.AddrPort { return p.inspect(fd).remote }

// LocalPath returns the name of a Unix socket.
func (p *Process) LocalPath(fd int) string { return p.inspect(fd).path }

// PeerPath returns the name of a Unix socket's peer.
func (p *Process) PeerPath(fd int) string { return p.inspect(fd).peerPath }

// Connected reports whether fd has a peer.
func (p *Process) Connected(fd int) bool {
	s := p.inspect(fd)
	if s.isTCP() {
		return s.state == established
	}
	return s.peer != nil || s.remote.IsValid()
}

// SendIdle returns how long ago fd last got bytes through.
func (p *Process) SendIdle(fd int) (time.Duration, bool) {
	s := p.inspect(fd)
	return p.k.now() - s.lastSent, s.isTCP() && s.arrived == 0
}

// SendFile is declined, so the runtime copies.
func (*Process) SendFile(_, _ int, _ int64, _ int) (int, error) { return 0, unix.ENOSYS }

// OpenSplicePipe is declined too.
func (*Process) OpenSplicePipe() (ends [2]int, ok bool) { return ends, false }

// GrowSplicePipe is never called.
func (*Process) GrowSplicePipe([2]int, int) int { return 0 }

// CloseSplicePipe is never called.
func (*Process) CloseSplicePipe([2]int) {}

// Splice is never called.
func (*Process) Splice(_, _, _ int) (int, unix.Errno) { return 0, unix.ENOSYS }

// CopyDevice does nothing: no socket is bound to a device.
func (*Process) CopyDevice(_, _ int) {}

// Steer is declined, as in a sandbox.
func (*Process) Steer(int, []unix.SockFilter) error { return unix.ENOPROTOOPT }
