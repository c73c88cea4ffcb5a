package web

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/h2"
)

const (
	// requestsPerPoll bounds the requests that run before other tasks get their turn.
	requestsPerPoll = 128
	// goAwayGrace is how long a client has to answer the PING of a drain.
	goAwayGrace = 2 * time.Second
	// pingTimeout is how long a client has to answer when it is asked for a sign of life.
	pingTimeout = time.Minute
)

const errPingTimeout = timeoutError("the client does not answer a PING")

// h2Opening is the part of HTTP/2's preface that looks like a head of HTTP/1.1.
const h2Opening = "PRI * HTTP/2.0\r\n\r\n"

// errPriorKnowledge ends an HTTP/1.1 session whose client speaks HTTP/2. The
// connection is left open, with all its input.
var errPriorKnowledge = errors.New("the client speaks HTTP/2")

// An h2Server is the session of an HTTP/2 connection. Its requests have no tasks
// of their own: each has a waker that puts it in a list, which the session polls.
type h2Server struct {
	h2Wire
	peer *peer

	ready  list.Queue[*h2Request]
	newest *h2Request // of those that are not released

	inHead                   uint32 // the stream whose head headBy is for
	headBy, idleBy, goAwayBy instant
	pinged                   instant // when the latest PING was sent
	draining, aborted        bool
}

func newH2Server(cx *future.Context, conn *net.Conn, p *peer) *h2Server {
	s := &h2Server{peer: p}
	s.open(cx, conn, p.server.bodyTimeout())
	config := h2.Config{MaxStreams: max(p.server.MaxStreams, 0), MaxHeaderList: p.server.maxHeadBytes(), Scratch: &s.shared.scratch}
	s.proto = h2.NewServer(config, s)
	s.checkTLS(p.TLS)
	return s
}

func (s *h2Server) drain() {
	if !s.draining && !s.finishing && !s.closed {
		s.draining = true
		s.frames().Drain()
	}
}

func (s *h2Server) abort() {
	for r := s.newest; r != nil && !s.aborted; r = r.older {
		if r.x != nil {
			r.x.abort()
		}
		r.Wake()
	}
	s.aborted = true
	s.fail(context.Canceled)
}

// Accept implements h2.Acceptor.
func (s *h2Server) Accept() *h2.Stream {
	r := s.shared.requests.get()
	if r == nil {
		r = newH2Request(s.wire.alarm.home)
	}
	r.server, r.wire = s, &s.h2Wire
	r.older, s.newest = s.newest, r
	if r.older != nil {
		r.older.newer = r
	}
	s.idleBy = unset
	return &r.Stream
}

// forget releases r, which is not scheduled.
func (s *h2Server) forget(r *h2Request) {
	if r.older != nil {
		r.older.newer = r.newer
	}
	if r.newer != nil {
		r.newer.older = r.older
	} else {
		s.newest = r.older
	}
	r.release()
	r.h2Progress = h2Progress{}
	s.shared.requests.put(r)
}

func (s *h2Server) poll(cx *future.Context) error {
	s.wire.owner = cx.WakerFor("HTTP/2 frames")
	s.polling = true
	if !s.closed && !s.finishing {
		s.resume()
	}
	if !s.closed && !s.finishing {
		s.receive()
		s.admit()
	}
	s.runRequests(cx)
	if !s.closed && !s.finishing {
		s.abandon() // only now, so that what came before the end has its answer
		s.watchClient()
		s.send()
		s.admit()
	}
	if !s.closed && s.proto.Spent() && s.proto.Streams() == 0 {
		s.finish()
	}
	s.polling = false
	if !s.ready.Empty() {
		s.wire.owner.Wake()
	}
	if !s.closed || s.newest != nil {
		return errWait
	}
	if err := s.proto.Err(); err != io.ErrUnexpectedEOF {
		return err
	}
	return nil
}

// schedule has r polled.
func (s *h2Server) schedule(r *h2Request) {
	r.inLine.Value, r.scheduled = r, true
	s.ready.Push(&r.inLine)
	s.rouse()
}

// runRequests polls the requests that are ready now. Like the branches of a
// Select, each has the whole budget of a poll.
func (s *h2Server) runRequests(cx *future.Context) {
	if s.ready.Empty() {
		return
	}
	thread := s.wire.alarm.home.Thread()
	budget, last := thread.Budget, s.ready.Last()
	for n := 0; n < requestsPerPoll && !s.ready.Empty(); n++ {
		r := s.ready.Pop()
		r.scheduled = false
		thread.Budget = budget
		r.poll(cx)
		if r == last {
			break
		}
	}
	thread.Budget = budget
}

// watchClient applies the timeouts of the connection. Those of bodies are the streams'.
func (s *h2Server) watchClient() {
	server, alarm := s.peer.server, &s.wire.alarm
	if id := s.proto.InHead(); id != s.inHead {
		s.inHead, s.headBy = id, unset
	}
	if s.inHead == 0 && s.proto.Greeted() {
		s.headBy = unset
	} else if !s.backlogged() && alarm.overdue(&s.headBy, server.headTimeout()) {
		s.frames().Fail(h2.EnhanceYourCalm, errHeadTimeout.Error())
	}
	switch {
	case s.newest != nil:
		s.probe()
	case s.wire.flushed() && alarm.overdue(&s.idleBy, server.idleTimeout()):
		s.drain()
	}
	if s.draining && !s.proto.Spent() && alarm.overdue(&s.goAwayBy, goAwayGrace) {
		s.frames().GoAway()
	}
	s.tidy()
}

// probe finds out that a silent client has vanished, since its streams may be
// ones that are allowed to be quiet for ever.
func (s *h2Server) probe() {
	limit, alarm := s.peer.server.idleTimeout(), &s.wire.alarm
	if limit < 0 {
		return
	}
	if s.pinged <= s.heard {
		due := reactor.Add(s.heard, limit)
		if !alarm.overdue(&due, limit) {
			return
		}
		s.pinged = alarm.now()
		s.frames().Ping()
	}
	due := reactor.Add(s.pinged, pingTimeout)
	if alarm.overdue(&due, pingTimeout) && s.wire.flushed() {
		s.fail(errPingTimeout)
	}
}
