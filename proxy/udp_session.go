package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

const (
	// trialTime is how long an upstream that says nothing has to refuse a session.
	trialTime = time.Second
	// Sessions keep at most so many bytes of datagrams: each, and all of a switchboard.
	maxHeldBySession = 256 << 10
	maxHeldByBoard   = 4 << 20
	// heldOverhead is counted for each, so that empty ones are bounded too.
	heldOverhead = 64
)

var (
	errUpstreamDown = errors.New("the upstream is down")
	errBacklogFull  = &refusal{noResources, "the upstream's socket is not taking datagrams"}
)

// A session is the datagrams between one client and one of this host's addresses.
// It has a socket of its own to its upstream, and a task that reads the answers.
//
// It begins on trial. Until the upstream has answered or trialTime has passed, the
// session keeps what it has sent, and takes that to another if the upstream refuses.
type session struct {
	connection
	board    *switchboard
	peer     net.Peer
	upstream *net.PacketConn // nil while there is none

	search   *search // nil once the trial is over
	trialEnd time.Time
	check    *HealthCheck // a copy, for the time of the trial and after
	wasUp    bool         // when the server was chosen

	// kept holds datagrams for the upstream. The first sent of them have gone, on trial.
	kept       [][]byte
	sent, held int
	flushing   bool // a task is sending the rest
	closed     bool

	idleTimeout                time.Duration
	active                     time.Time
	responses, asked, answered int
}

// connect gives s the next upstream of its search.
func (s *session) connect(t *core.Task) error {
	failure, check := errNoServer, s.search.pool.HealthCheck
	for {
		server := s.search.next(&s.Client)
		if server == nil && s.search.crowded {
			return errors.New("every upstream is at its max_connections")
		}
		if server == nil {
			return failure
		}
		server.upstream.attempts.of(s.core()).Add(1)
		conn, err := net.DialPacket("udp", server.address).Await(t) // an IP address takes no wait
		if err == nil && s.board.leadsBack(conn) {
			conn.Close()
			err = errLoop
		}
		if err == nil {
			s.server, s.upstream, s.check, s.wasUp = server, conn, &check, !server.down.Load()
			s.active = t.Core().Now()
			s.trialEnd = s.active.Add(trialTime)
			return nil
		}
		server.observe(check, err)
		server.release(s.core())
		failure = err
	}
}

// stranded reports whether s's upstream has been found down since it was chosen. A
// client that keeps sending would otherwise stay with it for ever.
func (s *session) stranded() bool {
	return s.wasUp && s.search == nil && !s.server.up(s.check.Mode)
}

// send passes on a client's datagram, and does not wait: other sessions are next.
func (s *session) send(t *core.Task, data []byte) error {
	s.active = t.Core().Now()
	err := errWouldWait
	if s.sent == len(s.kept) && s.upstream != nil {
		err = sendNow(t, s.upstream.Write(data))
	}
	switch {
	case err == nil && s.search != nil && s.keep(data):
		s.sent++
	case err == nil:
	case err == errWouldWait, s.search != nil && unreachable(err):
		if !s.keep(data) {
			return errBacklogFull
		}
		if err == errWouldWait {
			s.startFlushing(t)
		} else {
			s.refused(t, err)
		}
	case unreachable(err): // which is news of an earlier datagram
		s.refused(t, err)
		return s.board.relay(t, s.board.socket.listener.Load(), &net.Message{Data: data, Peer: s.peer})
	default:
		return &refusal{upstreamFailed, err.Error()}
	}
	if s.closed { // every upstream has refused, and the access log may be reading s
		return nil
	}
	s.asked++
	s.relayed.AToB += int64(len(data))
	s.tally.bytes.AToB += int64(len(data))
	s.tally.datagrams.AToB++
	return nil
}

// unreachable reports whether err says that the upstream takes no datagrams, rather than not this one.
func unreachable(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.ECONNREFUSED || errno == syscall.EHOSTUNREACH || errno == syscall.ENETUNREACH || errno == syscall.EHOSTDOWN
}

func (s *session) keep(data []byte) bool {
	size := len(data) + heldOverhead
	if s.held+size > maxHeldBySession || s.board.held+size > maxHeldByBoard {
		return false
	}
	s.kept = append(s.kept, bytes.Clone(data))
	s.held += size
	s.board.held += size
	return true
}

// forget lets go of the first n datagrams that s keeps.
func (s *session) forget(n int) {
	for _, data := range s.kept[:n] {
		s.held -= len(data) + heldOverhead
		s.board.held -= len(data) + heldOverhead
	}
	clear(s.kept[:n])
	s.kept, s.sent = s.kept[n:], 0
	if len(s.kept) == 0 {
		s.kept = nil
	}
}

func (s *session) startFlushing(t *core.Task) {
	if !s.flushing {
		s.flushing = true
		t.Go(s.flush)
	}
}

func (s *session) flush(t *core.Task) error {
	defer func() { s.flushing = false }()
	for s.sent < len(s.kept) && s.upstream != nil {
		conn := s.upstream
		_, err := conn.Write(s.kept[s.sent]).Await(t)
		switch {
		case stopping(err):
			return nil
		case conn != s.upstream: // another has taken its place, or s has ended
			continue
		case unreachable(err):
			s.refused(t, err)
			continue
		case err != nil:
			s.front.drop(s.Source, &refusal{upstreamFailed, err.Error()})
		}
		s.sent++
		if s.search == nil {
			s.forget(s.sent)
		}
	}
	return nil
}

// refused takes the news that the upstream is not there. On trial, s goes to another.
func (s *session) refused(t *core.Task, err error) {
	s.server.observe(*s.check, err)
	if s.search == nil {
		s.close(upstreamFailed, err)
		return
	}
	s.disconnect()
	s.sent = 0
	if s.connect(t) != nil {
		s.close(noUpstream, err)
		return
	}
	s.startFlushing(t)
}

// pass ends the trial in the upstream's favour.
func (s *session) pass() {
	s.search = nil
	s.forget(s.sent)
	s.server.observe(*s.check, nil)
}

// run relays the upstream's answers until s ends.
func (s *session) run(t *core.Task) error {
	defer s.close(shutDown, nil)
	for !s.closed {
		conn, wakeAt := s.upstream, s.active.Add(s.idleTimeout)
		if s.search != nil && s.trialEnd.Before(wakeAt) {
			wakeAt = s.trialEnd
		}
		_ = conn.SetReadDeadline(wakeAt) // if it is closed, the read says so
		n, err := conn.Read(s.board.answer).Await(t)
		switch {
		case stopping(err):
			return nil
		case conn != s.upstream:
		case err == nil:
			s.answer(t, s.board.answer[:n])
		case errors.Is(err, os.ErrDeadlineExceeded):
			s.lookAtClock(t.Core().Now())
		case unreachable(err):
			s.refused(t, err)
		case !errors.Is(err, syscall.EMSGSIZE): // which says only that a datagram was too large for the path
			s.close(upstreamFailed, err)
		}
	}
	return nil
}

func (s *session) lookAtClock(now time.Time) {
	expired := now.Sub(s.active) >= s.idleTimeout
	if s.search != nil && (expired || !now.Before(s.trialEnd)) {
		s.pass()
	}
	if expired {
		s.close(idle, nil)
	}
}

// answer passes on a datagram of the upstream's. While that waits, later ones wait in the kernel.
func (s *session) answer(t *core.Task, data []byte) {
	s.active = t.Core().Now()
	if s.search != nil {
		s.pass()
	}
	err := sendNow(t, s.board.conn.WriteTo(data, s.peer))
	if err == errWouldWait {
		_, err = s.board.conn.WriteTo(bytes.Clone(data), s.peer).Await(t)
	}
	switch {
	case s.closed, stopping(err):
		return
	case err != nil:
		s.front.drop(s.Source, &refusal{clientFailed, fmt.Sprint("an answer: ", err)})
	default:
		s.relayed.BToA += int64(len(data))
		s.tally.bytes.BToA += int64(len(data))
		s.tally.datagrams.BToA++
	}
	s.answered++
	if s.responses > 0 && s.answered/s.responses >= s.asked && s.sent == len(s.kept) {
		s.close(finished, nil)
	}
}

func (s *session) disconnect() {
	if s.upstream != nil {
		s.upstream.Close()
		s.upstream = nil
		s.server.release(s.core())
	}
}

// close ends s, and may be repeated.
func (s *session) close(reason closeReason, err error) {
	if s.closed {
		return
	}
	s.closed, s.search = true, nil
	s.disconnect()
	if reason == noUpstream || reason == upstreamFailed {
		for range s.kept[s.sent:] {
			s.front.drop(s.Source, &refusal{reason, err.Error()})
		}
	}
	s.forget(len(s.kept))
	delete(s.board.sessions, s.peer)
	s.end(reason, err)
}
