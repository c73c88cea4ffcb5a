package kernel

import (
	"bytes"
	"time"

	"golang.org/x/sys/unix"
)

// A stream is one end of a TCP or Unix connection.
//
// TCP is modelled by its effects. A sender knows its peer's window, a segment is
// acknowledged as it arrives, and one that cannot arrive waits until it can, which
// stands for being sent again. A Unix socket writes straight into its peer's queue.
type stream struct {
	sendLimit, receiveLimit int

	in         bytes.Buffer
	inputEnded bool // by the peer's own wish

	out         bytes.Buffer // not yet acknowledged
	inFlight    int          // the bytes of out that are in wire
	outputEnded bool
	endSent     bool
	endAcked    bool
	lingerZero  bool
	lastSent    time.Duration
	sentAny     bool
	secret      bool // it carries TLS, whose bytes no seed fixes

	wire        []segment // on their way to the peer, oldest first
	arrived     int       // how many of them would be there, if there were a path
	lastArrival time.Duration
	delivering  bool

	vanished bool   // nothing gets through any more
	timer    *event // the next SYN or probe
}

type segmentKind uint8

const (
	payload segmentKind = iota
	welcome             // SYN and ACK
	finish              // FIN
	refusal             // RST
)

type segment struct {
	kind segmentKind
	size int
}

const (
	// retransmitLimit is how long Linux tries to get bytes through, by default.
	retransmitLimit = 924 * time.Second
	// probeInterval stands for the pauses between those attempts.
	probeInterval = 15 * time.Second
)

func (s *socket) room() int {
	if s.isTCP() {
		return s.sendLimit - s.out.Len()
	}
	return s.sendLimit - s.peer.in.Len()
}

func (s *socket) streamEvents() (events int16) {
	over := s.state == ended
	if s.in.Len() > 0 || s.inputEnded || over {
		events |= unix.POLLIN
	}
	// Like Linux, it asks for more only when a good part of the buffer is free.
	if over || s.outputEnded || s.room() > s.sendLimit/3 {
		events |= unix.POLLOUT
	}
	if over || s.inputEnded && s.outputEnded {
		events |= unix.POLLHUP
	}
	return events
}

// Recv implements world.Sockets, as do the other methods of Process in this file.
func (p *Process) Recv(fd int, b []byte) (int, unix.Errno) {
	s, errno := p.socket(fd)
	switch {
	case errno != 0:
		return 0, errno
	case s.in.Len() > 0:
		return s.receive(b), 0
	case s.err != 0 && (!s.inputEnded || !s.isTCP()):
		s.host.trace(Event, "%v reads: %v", s, s.err)
		return 0, s.takeError()
	case s.inputEnded || s.state == ended:
		s.host.trace(Event, "%v reads the end", s)
		return 0, 0
	case s.state == idle || s.state == listening:
		return 0, unix.ENOTCONN
	}
	return 0, unix.EAGAIN
}

func (s *socket) receive(b []byte) int {
	n := copy(b, s.in.Next(s.host.shorten(shortRead, min(len(b), s.in.Len()))))
	if s.host.k.Tracing {
		s.host.trace(Event, "%v reads %d bytes", s, n)
	}
	s.peer.touch()
	s.peer.flush()
	return n
}

// RecvVector is Recv for several parts.
func (p *Process) RecvVector(fd int, parts []unix.Iovec) (int, unix.Errno) {
	return scatter(parts, func(b []byte) (int, unix.Errno) { return p.Recv(fd, b) })
}

// SendVector is Send for several parts.
func (p *Process) SendVector(fd int, parts []unix.Iovec) (int, unix.Errno) {
	// Gathering more than a buffer can take would make a long write quadratic.
	count := 0
	for left := p.inspect(fd).sendLimit; count < len(parts) && left >= 0; count++ {
		left -= int(parts[count].Len)
	}
	return p.Send(fd, gather(parts[:count]))
}

// Send takes as much of b as there is room for.
func (p *Process) Send(fd int, b []byte) (int, unix.Errno) {
	s, errno := p.socket(fd)
	switch {
	case errno != 0:
		return 0, errno
	case s.state == connecting:
		return 0, unix.EAGAIN
	case s.err != 0 && s.isTCP():
		s.host.trace(Event, "%v writes: %v", s, s.err)
		return 0, s.takeError()
	case s.state != established || s.outputEnded:
		s.host.trace(Event, "%v writes: %v", s, unix.EPIPE)
		return 0, unix.EPIPE
	case s.room() <= 0:
		return 0, unix.EAGAIN
	}
	h := s.host
	s.secret = s.secret || !s.sentAny && bytes.HasPrefix(b, []byte("\x16\x03"))
	s.sentAny = true
	b = b[:h.shorten(shortWrite, min(len(b), s.room()))]
	if h.k.Tracing && s.secret {
		h.trace(Event, "%v writes %d bytes of TLS", s, len(b))
	} else if h.k.Tracing {
		h.trace(Event, "%v writes %s", s, excerpt(b))
	}
	if s.isTCP() {
		s.out.Write(b)
		s.endanger()
		s.flush()
	} else {
		s.peer.in.Write(b)
		s.peer.touch()
	}
	h.tempt()
	return len(b), 0
}

// endanger lets the seed break s's connection as bytes are about to leave.
func (s *socket) endanger() {
	h, other := s.host, s.peer.host
	if other == h {
		return
	}
	h.maybeCut(other)
	if other.faults&VanishedPeers != 0 && !s.vanished && h.inject(vanish, 1) > 0 {
		h.trace(Fault, "%v carries nothing from now on, and neither end is told", s)
		s.vanished, s.peer.vanished = true, true
		s.suspect()
		s.peer.suspect()
	}
	if other.faults&Resets == 0 {
		return
	}
	switch h.inject(reset, 2) {
	case 1:
		s.sever()
	case 2: // the bytes may get there first
		h.k.after(h.k.link(h, other).latency+time.Microsecond, s.sever)
	}
}

// sever resets both ends at once, as a firewall may.
func (s *socket) sever() {
	if s.state != established {
		return
	}
	s.host.trace(Fault, "%v is reset", s)
	for _, end := range [...]*socket{s, s.peer} {
		end.wire, end.arrived = nil, 0
		end.refused()
	}
}

// flush sends what the peer's window has room for, and then the end.
func (s *socket) flush() {
	if s.state != established || !s.isTCP() {
		return
	}
	peer := s.peer
	n := s.out.Len() - s.inFlight
	if peer.state != ended { // or else the bytes will find that out
		n = min(n, peer.receiveLimit-peer.in.Len()-s.inFlight)
	}
	if n > 0 {
		s.inFlight += n
		s.transmit(segment{payload, n})
	}
	if s.state == established && s.outputEnded && !s.endSent && s.inFlight == s.out.Len() {
		s.endSent = true
		s.transmit(segment{kind: finish})
	}
}

func (s *socket) transmit(seg segment) {
	s.wire = append(s.wire, seg)
	s.lastArrival = s.host.travel(s.peer.host, s.lastArrival, func() {
		s.arrived = min(s.arrived+1, len(s.wire))
		s.deliver()
	})
}

func (s *socket) hasPath() bool { return !s.vanished && s.host.reaches(s.peer.host) }

// deliver hands the peer the segments that have arrived.
func (s *socket) deliver() {
	if s.delivering { // on one host, an answer comes within the call
		return
	}
	s.delivering = true
	for s.arrived > 0 && s.hasPath() {
		seg := s.wire[0]
		s.wire = s.wire[1:]
		s.arrived--
		s.peer.take(seg)
	}
	s.delivering = false
	if s.arrived > 0 {
		s.suspect()
	}
}

// take is the arrival of seg at s.
func (s *socket) take(seg segment) {
	from := s.peer
	s.touch()
	from.touch()
	switch {
	case seg.kind == refusal:
		s.refused()
	case s.state == ended || s.closed && seg.kind == payload:
		if seg.kind == payload {
			from.out.Next(seg.size)
			from.inFlight -= seg.size
		}
		s.end(0)
		s.transmit(segment{kind: refusal})
	case seg.kind == welcome:
		s.host.k.cancel(s.timer)
		s.state = established
	case seg.kind == payload:
		s.in.Write(from.out.Next(seg.size))
		from.inFlight -= seg.size
		from.lastSent = s.host.k.now()
	default:
		s.inputEnded, from.endAcked = true, true
		s.endIfDone()
		from.endIfDone()
	}
}

func (s *socket) endIfDone() {
	if s.state == established && s.inputEnded && s.endAcked {
		s.end(0)
	}
}

// refused is the arrival of a reset. Bytes that came before it can still be read.
func (s *socket) refused() {
	switch {
	case s.state == ended:
	case s.inputEnded && !s.outputEnded:
		s.end(unix.EPIPE)
	default:
		s.end(unix.ECONNRESET)
	}
}

// end takes s off the network. What it has put on the wire still arrives.
func (s *socket) end(errno unix.Errno) {
	if errno != 0 {
		s.err = errno
	}
	s.state = ended
	s.out.Truncate(s.inFlight)
	s.host.k.cancel(s.timer)
	s.unlist()
	s.touch()
}

// abort ends s, and tells its peer.
func (s *socket) abort() {
	if s.state != established {
		return
	}
	if !s.isTCP() {
		s.peer.err = unix.ECONNRESET
		s.hangUp()
		return
	}
	s.host.trace(Event, "resets %v", s)
	s.end(0)
	s.transmit(segment{kind: refusal})
}

// hangUp ends both ends of a Unix connection.
func (s *socket) hangUp() {
	s.end(0)
	s.peer.end(0)
}

func (s *socket) closeStream() {
	switch {
	case s.in.Len() > 0 || s.lingerZero && s.isTCP():
		s.abort()
	case s.isTCP():
		s.outputEnded = true
		s.flush()
	default:
		s.hangUp()
	}
}

// evaporate is what a crash does to s. Nobody is told.
func (s *socket) evaporate() {
	connected := s.isTCP() && s.peer != nil
	s.closed = true
	s.end(0)
	if connected {
		s.peer.suspect()
	}
}

// suspect is called when s may have lost its peer. It starts the probes by which
// s finds out, if it has keep-alives or bytes to deliver. Healthy connections need
// none, and so leave the scheduler free to see a deadlock.
func (s *socket) suspect() {
	if s.state != established || s.timer != nil && s.timer.index >= 0 {
		return
	}
	first, _, _ := s.patience()
	s.probeAfter(first, first)
}

// patience returns the times until the first probe, between two, and in all.
func (s *socket) patience() (first, interval, limit time.Duration) {
	tcpOption := func(name int) time.Duration { return time.Duration(s.optionOrDefault(unix.IPPROTO_TCP, name)) }
	switch {
	case s.out.Len() > 0 || s.outputEnded && !s.endAcked:
		return probeInterval, probeInterval, retransmitLimit
	case s.isOn(unix.SOL_SOCKET, unix.SO_KEEPALIVE):
		first, interval = tcpOption(unix.TCP_KEEPIDLE)*time.Second, tcpOption(unix.TCP_KEEPINTVL)*time.Second
		return first, interval, first + interval*tcpOption(unix.TCP_KEEPCNT)
	}
	return 0, 0, 0
}

func (s *socket) probeAfter(d, silence time.Duration) {
	if d == 0 {
		return
	}
	s.timer = s.host.k.after(d, func() {
		_, interval, limit := s.patience()
		switch {
		case s.hasPath() && s.peer.state == ended:
			s.refused()
		case s.hasPath() || limit == 0:
		case silence >= limit:
			s.host.trace(Event, "%v times out", s)
			s.wire, s.arrived = nil, 0
			s.end(unix.ETIMEDOUT)
		default:
			s.probeAfter(interval, silence+interval)
		}
	})
}

// Shutdown ends fd's output, its input too, or its listening.
func (p *Process) Shutdown(fd, how int) error {
	s, errno := p.socket(fd)
	switch {
	case errno != 0:
		return errno
	case s.state == listening:
		s.stopListening()
		s.state = idle
		s.touch()
		return nil
	case s.state == ended && s.family == unix.AF_UNIX:
		return nil
	case s.state != established:
		return unix.ENOTCONN
	}
	s.host.trace(Event, "%v ends its stream", s)
	s.inputEnded = s.inputEnded || how != unix.SHUT_WR
	s.outputEnded = s.outputEnded || how != unix.SHUT_RD
	s.touch()
	if s.isTCP() {
		s.flush()
	} else if s.outputEnded {
		s.peer.inputEnded = true
	}
	return nil
}

// ResetOnClose sets a linger of zero.
func (p *Process) ResetOnClose(fd int) { p.inspect(fd).lingerZero = true }

// Disconnect resets fd's peer.
func (p *Process) Disconnect(fd int) {
	if s := p.inspect(fd); s.isTCP() && s.state == established {
		s.in.Reset()
		s.abort()
		s.err = unix.ECONNRESET
	}
}

// Undelivered counts what fd's peer has not acknowledged, the end included.
func (p *Process) Undelivered(fd int) int {
	switch s := p.inspect(fd); {
	case s.state != established:
		return 0
	case !s.isTCP():
		return s.peer.in.Len()
	case s.outputEnded && !s.endAcked:
		return s.out.Len() + 1
	default:
		return s.out.Len()
	}
}
