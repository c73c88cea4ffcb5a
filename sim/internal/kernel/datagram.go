package kernel

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

const (
	maxDatagram4, maxDatagram6 = 65507, 65527
	// datagramOverhead is what a datagram takes of a buffer, beside its bytes.
	datagramOverhead = 768
	// maxUnixQueue is the sysctl net.unix.max_dgram_qlen, as most systems set it.
	maxUnixQueue = 512
)

type datagram struct {
	data     []byte
	from, to netip.AddrPort
	fromPath string
}

func (s *socket) full() bool {
	size := 0
	for _, d := range s.datagrams {
		size += len(d.data) + datagramOverhead
	}
	return size >= s.receiveLimit || len(s.datagrams) >= maxUnixQueue
}

func (s *socket) datagramEvents() (events int16) {
	if len(s.datagrams) > 0 {
		events = unix.POLLIN
	}
	if s.peer == nil || s.peer.closed || !s.peer.full() {
		events |= unix.POLLOUT
	}
	return events
}

// SendBatch implements world.Sockets.
func (p *Process) SendBatch(fd int, batch []world.Message) (int, unix.Errno) {
	s, errno := p.socket(fd)
	if errno != 0 {
		return 0, errno
	}
	for i := range batch {
		m := &batch[i]
		data, name := slices.Clone(gather(unsafe.Slice(m.Iov, m.Iovlen))), unsafe.Slice(m.Name, m.Namelen)
		if s.family == unix.AF_UNIX {
			errno = s.sendToPath(data, world.DecodePath(name))
		} else {
			errno = s.sendToIP(data, name, sourceOf(m))
		}
		if errno != 0 && i == 0 {
			return 0, errno
		} else if errno != 0 {
			return i, 0
		}
		m.Size = uint32(len(data))
	}
	return len(batch), 0
}

func (s *socket) sendToPath(data []byte, path string) (errno unix.Errno) {
	to := s.peer
	if path != "" {
		to, errno = s.host.atPath(path, s.kind)
	}
	switch {
	case errno != 0:
		return errno
	case to == nil:
		return unix.ENOTCONN
	case to.closed:
		return unix.ECONNREFUSED
	case to.peer != nil && to.peer != s:
		return unix.EPERM
	case len(data) > s.sendLimit:
		return unix.EMSGSIZE
	case to.full():
		return unix.EAGAIN
	}
	s.host.trace(Event, "%v sends %s", s, excerpt(data))
	to.datagrams = append(to.datagrams, datagram{data: data, fromPath: s.path})
	to.touch()
	return 0
}

func (s *socket) sendToIP(data, name []byte, source netip.Addr) unix.Errno {
	h, to := s.host, s.remote
	if len(name) > 0 {
		var raw world.IPName
		copy(raw[:], name)
		to = concrete(raw.AddrPort())
	}
	switch {
	case !to.IsValid():
		return unix.EDESTADDRREQ
	case to.Port() == 0:
		return unix.EINVAL
	case len(data) > maxDatagram6 || len(data) > maxDatagram4 && to.Addr().Is4():
		return unix.EMSGSIZE
	case s.err != 0:
		return s.takeError()
	case !s.local.IsValid() && s.bind(netip.AddrPortFrom(s.wildcard(), 0)) != 0:
		return unix.EAGAIN
	}
	target, from := h.route(to.Addr())
	if source.IsValid() {
		from = source
	} else if !s.local.Addr().IsUnspecified() {
		from = s.local.Addr()
	}
	if h.k.Tracing {
		h.trace(Event, "%v sends %s to %s", s, excerpt(data), h.k.nameOf(to))
	}
	if target != nil {
		s.post(target, datagram{data: data, from: netip.AddrPortFrom(from, s.local.Port()), to: to})
	}
	h.tempt()
	return 0
}

// post puts d on its way, for the seed to lose, repeat or hold back.
func (s *socket) post(target *Host, d datagram) {
	h := s.host
	arrive := func() { s.arrive(target, d) }
	h.maybeCut(target)
	if target != h && target.faults&BadDatagrams != 0 {
		if h.inject(lostDatagram, 1) > 0 {
			h.trace(Fault, "the datagram is lost")
			return
		}
		if after := h.injectFor(repeatedDatagram, delays, "the datagram is repeated after"); after > 0 {
			h.k.after(h.k.link(h, target).latency+after, arrive)
		}
		if after := h.injectFor(lateDatagram, delays, "later datagrams may overtake this one for"); after > 0 {
			h.k.after(h.k.link(h, target).latency+after, arrive)
			return
		}
	}
	s.lastArrival = h.travel(target, s.lastArrival, arrive)
}

func (s *socket) arrive(target *Host, d datagram) {
	if !s.host.reaches(target) {
		return
	}
	switch r := target.receiver(unix.SOCK_DGRAM, d.from, d.to); {
	case r == nil && s.remote == d.to:
		target.travel(s.host, 0, func() {
			s.err = unix.ECONNREFUSED
			s.touch()
		})
	case r == nil:
	case r.full():
		target.trace(Event, "%v has no room for a datagram", r)
	default:
		r.datagrams = append(r.datagrams, d)
		r.touch()
	}
}

// RecvBatch implements world.Sockets.
func (p *Process) RecvBatch(fd int, batch []world.Message) (int, unix.Errno) {
	s, errno := p.socket(fd)
	switch {
	case errno != 0:
		return 0, errno
	case s.err != 0:
		return 0, s.takeError()
	case len(s.datagrams) == 0:
		return 0, unix.EAGAIN
	}
	n := min(len(batch), len(s.datagrams))
	for i, d := range s.datagrams[:n] {
		m := &batch[i]
		size, _ := scatter(unsafe.Slice(m.Iov, m.Iovlen), func(b []byte) (int, unix.Errno) { return copy(b, d.data), 0 })
		m.Size, m.Flags = uint32(size), 0
		if size < len(d.data) {
			m.Flags = unix.MSG_TRUNC
		}
		m.Namelen = uint32(copy(unsafe.Slice(m.Name, m.Namelen), d.sender()))
		m.SetControllen(copy(unsafe.Slice(m.Control, m.Controllen), s.packetInfo(d)))
		s.host.trace(Event, "%v receives %d bytes", s, size)
	}
	s.datagrams = s.datagrams[n:]
	s.touch()
	return n, 0
}

// sender returns the socket address that d came from.
func (d datagram) sender() []byte {
	family := func(af uint16) []byte { return binary.NativeEndian.AppendUint16(nil, af) }
	switch ip := d.from.Addr(); {
	case ip.Is4():
		return append(binary.BigEndian.AppendUint16(family(unix.AF_INET), d.from.Port()), ip.AsSlice()...)
	case ip.Is6():
		var flow, zone [4]byte
		return slices.Concat(binary.BigEndian.AppendUint16(family(unix.AF_INET6), d.from.Port()), flow[:], ip.AsSlice(), zone[:])
	case isAbstract(d.fromPath):
		return append(append(family(unix.AF_UNIX), 0), d.fromPath[1:]...)
	}
	return append(family(unix.AF_UNIX), d.fromPath...)
}

// packetInfo returns the control message that says where d was sent, if s asks for it.
func (s *socket) packetInfo(d datagram) []byte {
	switch ip := d.to.Addr(); {
	case ip.Is4() && s.isOn(unix.IPPROTO_IP, unix.IP_PKTINFO):
		return unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: ip.As4(), Addr: ip.As4()})
	case ip.Is6() && s.isOn(unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO):
		return unix.PktInfo6(&unix.Inet6Pktinfo{Addr: ip.As16()})
	}
	return nil
}

// sourceOf returns the address from which m asks to be sent, if it does.
func sourceOf(m *world.Message) (source netip.Addr) {
	controls, _ := unix.ParseSocketControlMessage(unsafe.Slice(m.Control, m.Controllen)) // the runtime has made them
	switch {
	case len(controls) == 0:
		return source
	case controls[0].Header.Level == unix.IPPROTO_IP:
		return netip.AddrFrom4([4]byte(controls[0].Data[4:]))
	}
	return netip.AddrFrom16([16]byte(controls[0].Data)).Unmap()
}
