package web

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/field"
	"github.com/percore/percore/web/internal/h1"
)

const (
	// maxSkipped is how much of a body that its handler left is read to reach the next request.
	maxSkipped = 256 << 10
	// drainGrace is how long a draining connection waits for a request that may be on its way.
	drainGrace = 500 * time.Millisecond
	// A client that may still be sending is read until it has been silent for
	// lingerQuiet, or for lingerLimit in all. Closing earlier would reset it, and
	// destroy the response.
	lingerQuiet = 2 * time.Second
	lingerLimit = 30 * time.Second
)

// An h1State is what an HTTP/1.1 connection is doing. In every state but closed
// it also sends whatever output it holds.
//
//	idle → inHead → answering → skipping → idle …
//
// Each of these may go to flushing, which ends in lingering or closed. A failure
// of the socket goes to closed at once; a handler that is running is then
// cancelled, and awaited.
type h1State uint8

const (
	idle      h1State = iota // no byte of the next request has come
	inHead                   // part of its head has
	answering                // x is set
	skipping                 // the rest of a body is dropped
	flushing                 // the last output is sent
	lingering                // the stream to the client has ended
	closed                   // or hijacked
)

// An h1Server is the session of an HTTP/1.0 or 1.1 connection, and the
// serverStream of its current request.
type h1Server struct {
	wire
	peer    *peer
	x       *exchange
	watch   clientWatch
	ending  future.Future[struct{}] // the CloseWrite before lingering
	err     error                   // why the connection broke
	scanner h1.Scanner

	since    instant // when the connection became idle
	deadline instant // of the state
	// allowance is how many more bytes of the body are read, while answering or skipping.
	allowance int64

	state     h1State
	served    bool // a request has come
	draining  bool
	last      bool // no request follows this one
	silent    bool // the client has said that it will send no more
	endless   bool // only the end of the stream ends the response
	prefixOut bool // the next status line's prefix has been sent
}

func (s *h1Server) open(cx *future.Context, conn *net.Conn, p *peer) {
	s.wire.open(cx, conn, p.server.bodyTimeout())
	s.peer, s.since = p, s.alarm.now()
}

func (s *h1Server) drain() {
	s.draining = true
	if s.state == idle {
		s.deadline = unset
	}
}

func (s *h1Server) abort() {
	if s.x != nil {
		s.x.abort()
	}
	s.fail(context.Canceled)
}

func (s *h1Server) enter(state h1State) { s.state, s.deadline = state, unset }

// fail ends a connection on which nothing more can be delivered.
func (s *h1Server) fail(err error) {
	if s.x != nil {
		s.x.abandon(err)
	}
	if s.state != closed {
		s.err, s.state = err, closed
		s.watch.stop(&s.wire)
		s.close(false)
	}
}

func (s *h1Server) poll(cx *future.Context) error {
	s.owner = cx.Waker()
	if s.sending != nil {
		s.sendOutput() // first, so that a busy handler cannot use up the budget for it
	}
	for {
		for s.step(cx) {
		}
		if s.state == closed && s.x == nil {
			return s.err
		}
		// Only now, so that responses that are ready together leave together.
		s.unhurried = s.state == idle && !s.draining
		if s.state == closed || s.flushed() || !s.sendOutput() {
			return errWait
		}
	}
}

// sendOutput reports whether sending has ended, so that another step may be possible.
func (s *h1Server) sendOutput() bool {
	if s.outLent {
		return false
	}
	err := s.send()
	if err != nil && err != errWait {
		s.fail(err)
	}
	return err != errWait
}

// step does what the state calls for, and reports whether to go on.
func (s *h1Server) step(cx *future.Context) bool {
	switch {
	case s.x != nil:
		return s.answer(cx)
	case s.state == idle:
		return s.awaitRequest()
	case s.state == inHead:
		return s.readHead()
	case s.state == skipping:
		return s.skipBody(cx)
	case s.state == flushing:
		return s.finishOutput()
	case s.state == lingering:
		return s.linger()
	}
	return false
}

// endInput reacts to an error of more between requests.
func (s *h1Server) endInput(err error) {
	if err == io.EOF {
		s.enter(flushing)
	} else {
		s.fail(err)
	}
}

func (s *h1Server) awaitRequest() bool {
	if s.room() <= 0 {
		return false // a client that takes no responses gets no more
	}
	held := s.conn.Buffered()
	// Old clients follow a body with an empty line.
	if bytes.HasPrefix(held, []byte("\r\n")) && s.allowance >= 0 {
		s.conn.Discard(2)
		s.allowance -= 2
		return true
	}
	if len(held) > 0 && string(held) != "\r" {
		s.enter(inHead)
		return true
	}
	switch err := s.more(len(held)); {
	case err == nil:
	case err != errWait:
		s.endInput(err)
	case !s.flushed() || !s.idleTooLong():
		return false
	default:
		s.silent = len(held) == 0
		s.enter(flushing)
	}
	return true
}

func (s *h1Server) idleTooLong() bool {
	limit := s.peer.server.idleTimeout()
	switch {
	case s.draining:
		limit = max(drainGrace-time.Duration(s.alarm.now()-s.since), 0)
	case !s.served:
		limit = s.peer.server.headTimeout()
	}
	return s.alarm.overdue(&s.deadline, limit)
}

func (s *h1Server) readHead() bool {
	server := s.peer.server
	held := s.conn.Buffered()
	size, err := s.scanner.Scan(held, server.maxHeadBytes())
	if size == 0 && err == nil {
		switch err = s.more(len(held)); {
		case err == nil:
			return true
		case err == io.EOF:
			err = io.ErrUnexpectedEOF
		case err != errWait:
			s.fail(err)
			return true
		case s.alarm.overdue(&s.deadline, server.headTimeout()):
			err = errHeadTimeout
		default:
			return false
		}
	}
	if !s.served && s.peer.TLS == nil && string(held[:size]) == h2Opening {
		s.release()
		s.err, s.state = errPriorKnowledge, closed
		return false
	}
	s.x, s.served, s.state = newExchange(s.peer, s, (*ownerWaker)(&s.wire)), true, answering
	if err == nil {
		err = s.takeHead(held[:size])
	}
	if err != nil {
		s.bodyErr, s.x.req.bodiless = err, true
		s.x.refuse(err)
	} else {
		s.x.start()
	}
	return true
}

func (s *h1Server) takeHead(p []byte) error {
	req := &s.x.req
	var head h1.Head
	err := head.ParseRequest(p, &req.header)
	s.conn.Discard(len(p))
	req.method, req.target = methodName(head.Method), head.Target
	if head.Old {
		req.version = http10
	}
	if err != nil {
		return err
	}
	req.length, req.bodiless, req.expects = head.Stated, head.Length == 0, head.Continue
	req.upgrade, req.last = head.Upgrade && req.bodiless, head.Close
	s.expect(req, head.Length)
	s.allowance = s.peer.server.maxBodyBytes()
	s.last, s.silent = head.Close, head.Close && req.bodiless
	return nil
}

func (s *h1Server) answer(cx *future.Context) bool {
	x := s.x
	if !x.poll(cx) {
		if s.state == closed {
			return false
		}
		err := s.watch.check(s)
		if err != nil {
			s.fail(err)
		}
		return err != nil
	}
	whole, unsent := x.stage == complete, x.req.expects
	s.watch.stop(&s.wire)
	x.release()
	s.x, s.trailer = nil, nil
	switch {
	case s.state == closed:
	case s.outErr != nil:
		s.fail(s.outErr)
	case !whole:
		s.err, s.chunked = io.ErrUnexpectedEOF, false
		s.enter(flushing)
	case s.last || s.bodyErr != nil || unsent:
		s.enter(flushing)
	case s.body.Ended():
		s.becomeIdle()
	default:
		s.allowance = maxSkipped
		if s.body.Left() < 0 {
			s.trailer = new(field.List)
		}
		s.enter(skipping)
	}
	return true
}

func (s *h1Server) becomeIdle() {
	s.since, s.allowance, s.trailer = s.alarm.now(), 8, nil
	s.enter(idle)
}

func (s *h1Server) skipBody(cx *future.Context) bool {
	data, err := s.wire.peek(cx)
	switch {
	case err == errWait:
		return false
	case err == io.EOF:
		s.becomeIdle()
	case err != nil || int64(len(data)) > s.allowance:
		s.enter(flushing)
	default:
		s.consume(len(data))
	}
	return true
}

func (s *h1Server) finishOutput() bool {
	if !s.flushed() {
		return false
	}
	switch {
	case s.err != nil && s.endless: // a clean end would make a cut response look whole
		s.fail(s.err)
	case s.inErr == nil && (!s.silent || len(s.conn.Buffered()) > 0):
		s.ending, s.readBy = s.conn.CloseWrite(), unset
		s.enter(lingering)
	default:
		s.finish()
	}
	return true
}

// finish closes the connection so that all that was sent is delivered.
func (s *h1Server) finish() {
	s.conn.Discard(len(s.conn.Buffered()))
	s.state = closed
	s.close(true)
}

func (s *h1Server) linger() bool {
	if s.ending != nil && s.ending.Poll(&s.cx).Ready {
		s.ending = nil
	}
	s.conn.Discard(len(s.conn.Buffered()))
	err := s.more(0)
	if err == nil {
		s.readBy = unset
	}
	switch {
	case err != nil && err != errWait:
		s.finish()
	case !s.alarm.overdue(&s.deadline, lingerLimit) && !s.alarm.overdue(&s.readBy, lingerQuiet):
		return err == nil
	case s.delivering():
		s.deadline, s.readBy = unset, unset
	default:
		s.finish()
	}
	return true
}

// delivering reports whether the kernel still holds output for a client that has
// not stalled. A further byte from it would make a closed socket drop that.
func (s *h1Server) delivering() bool {
	if s.conn.Undelivered() <= 1 { // the end of the stream counts as one
		return false
	}
	idle, known := s.conn.SendIdle()
	return known && (s.patience < 0 || idle < s.patience)
}

// The methods below are those of a serverStream.

func (s *h1Server) peek(cx *future.Context) ([]byte, error) {
	peek := s.wire.peek
	if s.x.req.expects { // the client is waiting too, for a proxy's upstream
		peek = s.next
	}
	data, err := peek(cx)
	if s.allowance >= 0 && int64(len(data)) > s.allowance {
		s.bodyErr = errBodyTooLarge
		return nil, refusal(s.bodyErr)
	}
	if err != nil && err != errWait && err != io.EOF {
		return nil, refusal(err)
	}
	return data, err
}

func (s *h1Server) consume(n int) {
	s.allowance -= int64(n)
	s.wire.consume(n)
}

// appendStatus begins a head.
func (s *h1Server) appendStatus(resp *message, length int64) *output {
	out := s.output()
	if !s.prefixOut {
		out.bytes = append(out.bytes, h1.StatusPrefix...)
	}
	s.prefixOut = false
	out.bytes = h1.AppendFields(h1.AppendStatus(out.bytes, resp.status, resp.reason), &resp.header, length)
	return out
}

func (s *h1Server) sendInterim(resp *message) {
	if s.x.req.version == http10 && resp.status < 200 {
		return
	}
	out := s.appendStatus(resp, unknownLength)
	if resp.status == http.StatusSwitchingProtocols {
		out.bytes = appendUpgrade(out.bytes, &resp.header)
	}
	s.endHead(false)
}

// appendUpgrade appends the fields that announce an upgrade, except for those of
// l that AppendFields has sent.
func appendUpgrade(p []byte, l *field.List) []byte {
	for _, f := range l.Fields {
		if f.Kind == field.Upgrade && f.Hop {
			p = h1.AppendField(p, f.Name, f.Value)
		}
	}
	return append(p, "Connection: Upgrade\r\n"...)
}

func (s *h1Server) sendHead(resp *message) {
	req := &s.x.req
	streamed := !resp.bodiless && resp.length == unknownLength
	s.endless = streamed && req.version == http10
	abandoned := req.expects || (resp.status >= 300 || !s.x.running) && s.body.Left() > maxSkipped
	s.last = s.last || s.draining || s.endless || abandoned || s.bodyErr != nil || asksToClose(&resp.header)
	out := s.appendStatus(resp, resp.length)
	switch {
	case s.last:
		out.bytes = append(out.bytes, "Connection: close\r\n"...)
	case req.version == http10:
		out.bytes = append(out.bytes, "Connection: keep-alive\r\n"...)
	}
	s.endHead(streamed && !s.endless)
}

// asksToClose reports whether a handler or hook has set Connection: close.
func asksToClose(l *field.List) bool {
	for i := range l.Fields {
		if f := &l.Fields[i]; f.Kind == field.Connection && !f.Hop && field.HasItem(f.Value, "close") {
			return true
		}
	}
	return false
}

var errHalfClosed = errors.New("the client has ended its stream")

func (s *h1Server) hijack(cx *future.Context) (*net.Conn, error) {
	if s.prefixOut {
		return nil, errHalfClosed
	}
	if err := s.flush(cx); err != nil {
		return nil, err
	}
	s.watch.stop(&s.wire)
	s.state = closed
	return s.release(), nil
}
