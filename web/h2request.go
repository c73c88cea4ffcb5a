package web

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/field"
	"github.com/percore/percore/web/internal/h1"
	"github.com/percore/percore/web/internal/h2"
)

// stopGrace is how long a client that has its response may go on sending before
// it is told to stop. Most are about to end anyway, and some take a reset badly.
const stopGrace = time.Second

var (
	errH2HeadTooLarge = &h1.Error{Status: http.StatusRequestHeaderFieldsTooLarge, Cause: "the fields are too large"}
	errH2PathTooLong  = &h1.Error{Status: http.StatusRequestURITooLong, Cause: "the path is too long"}
	errH2NoHost       = &h1.Error{Status: http.StatusBadRequest, Cause: "the request names no host"}
	errH2Hijack       = errors.New("an HTTP/2 connection cannot be taken over")
)

// An h2Request is the serverStream of an HTTP/2 request, and the waker of its
// exchange. It stays on its core for good, so a late wake-up is harmless.
type h2Request struct {
	h2Stream
	cx     future.Context        // hands out the request as its waker
	inLine list.Node[*h2Request] // among the ready
	h2Progress
}

// h2Progress is the part of an h2Request that is cleared for the next.
type h2Progress struct {
	server       *h2Server
	older, newer *h2Request
	x            *exchange // nil once it is over
	refusal      error     // why the handler is not to be called
	stated       int64     // the request's Content-Length, or unknownLength
	maxBody      int64     // or negative
	deadline     instant

	started   bool
	scheduled bool
	grpc      bool // the request is a gRPC call
	grpcReply bool // and the response is in its form
	muted     bool // the body of the response is dropped
}

func newH2Request(home *reactor.Reactor) *h2Request {
	r := new(h2Request)
	r.Receiver, r.alarm.home, r.alarm.timer.Waker = r, home, (*h2RequestAlarm)(r)
	return r
}

// Wake implements future.Waker.
func (r *h2Request) Wake() {
	if home := r.alarm.home; !home.OnCore() {
		home.Post(r.Wake)
	} else if r.server != nil && !r.scheduled {
		r.server.schedule(r)
	}
}

type h2RequestAlarm h2Request

func (a *h2RequestAlarm) Wake() {
	a.wakeBoth()
	(*h2Request)(a).Wake()
}

// Head implements h2.Receiver. The handler starts only when all the input has
// been read, and so not at all for a request that is reset at once.
func (r *h2Request) Head(h *h2.Head, end bool) {
	server := r.server.peer.server
	r.x = newExchange(r.server.peer, r, r)
	req := &r.x.req
	swapFields(&req.header, &h.Fields)
	req.version, req.method, req.length = http2, h.Method, h.Length
	req.target = field.Keep(&req.header, h.Path)
	if h.Method == http.MethodConnect {
		req.target = req.host()
	}
	r.into, r.ended, r.stated = req, end, h.Length
	r.patience, r.maxBody = server.bodyTimeout(), server.maxBodyBytes()
	hasHost := false
	for i := range req.header.Fields {
		switch f := &req.header.Fields[i]; f.Kind {
		case field.Host:
			hasHost = true
		case field.Expect:
			req.expects = !end && field.EqualFold(f.Value, "100-continue")
		case field.ContentType:
			r.grpc = h.Method == http.MethodPost && isGRPCType(f.Value)
		}
	}
	if r.grpc { // a call may be quiet, or go on, for as long as both its ends like
		r.patience = -1
		if server.MaxBodyBytes == 0 {
			r.maxBody = -1
		}
	}
	switch {
	case h.TooLarge:
		r.refusal = errH2HeadTooLarge
	case len(h.Path) > h1.MaxLine:
		r.refusal = errH2PathTooLong
	case !hasHost:
		r.refusal = errH2NoHost
	}
	r.Wake()
}

// Reset implements h2.Receiver.
func (r *h2Request) Reset(err error) {
	r.dropInput()
	r.ended = false
	r.h2Stream.Reset(err)
	r.Wake()
	if r.x != nil {
		r.x.abandon(err)
	}
}

func (r *h2Request) poll(cx *future.Context) {
	if r.x != nil {
		r.cx = cx.WithWaker(r)
		if !r.advance() {
			return
		}
		r.conclude()
	}
	if r.Receiving() && !r.stopSender() {
		return
	}
	if !r.scheduled { // or else it has woken itself, and comes here again
		r.server.forget(r)
	}
}

// advance reports whether the exchange is over.
func (r *h2Request) advance() (over bool) {
	if !r.started {
		if r.reset != nil {
			return true
		}
		// A head that promises no body would be a whole request in HTTP/1.1.
		if r.stated == 0 && !r.ended && r.refusal == nil {
			r.x.req.expects = false
			err := r.awaitInput(&r.cx)
			if err == errWait {
				return false
			}
			r.refusal = err
		}
		r.start()
	}
	return r.x.poll(&r.cx)
}

func (r *h2Request) start() {
	req := &r.x.req
	r.started = true
	req.bodiless = r.ended && r.received == 0 && len(r.trailer.Fields) == 0
	req.expects = req.expects && !r.ended
	if m := req.method; req.bodiless && (m == http.MethodPost || m == http.MethodPut || m == http.MethodPatch) {
		req.length = 0 // which servers of HTTP/1.1 ask for
	}
	if req.length >= 0 && !req.bodiless && r.hasTrailer(&req.header) {
		req.length = unknownLength
	}
	if r.refusal != nil {
		req.bodiless = true
		r.x.refuse(r.refusal)
	} else {
		r.x.start()
	}
}

// conclude ends an exchange that is over, and makes a response that is cut look so.
func (r *h2Request) conclude() {
	x := r.x
	if r.Sending() {
		code, passed := passedReset(x.err)
		if r.grpcReply && !passed {
			x.resp.trailer.Reset()
			addGRPCStatus(&x.resp.trailer, x.err)
			r.frames().SendTrailers(&r.Stream, &x.resp.trailer)
		} else {
			r.frames().Reset(&r.Stream, code)
		}
	}
	if r.grpc || x.req.expects || r.readErr == errReadTimeout {
		r.deadline = unset + 1 // its client will not end the request by itself
	}
	r.x, r.into = nil, nil
	x.release()
	r.dropInput()
}

// passedReset returns the code with which to reset a stream that failed with err,
// and whether that is an upstream's own.
func passedReset(err error) (code h2.Code, passed bool) {
	if e, ok := errors.AsType[h2.Error](err); ok && e.Remote {
		switch e.Code {
		case h2.Cancel, h2.EnhanceYourCalm, h2.InternalError:
			return e.Code, true
		}
	}
	return h2.InternalError, false
}

// stopSender reports whether a client that has its response was told to stop sending.
func (r *h2Request) stopSender() bool {
	if !r.Starved() && !r.alarm.overdue(&r.deadline, stopGrace) {
		r.reader = r
		return false
	}
	r.frames().Reset(&r.Stream, h2.NoError)
	return true
}

// The methods below are those of a serverStream.

func (r *h2Request) peek(cx *future.Context) ([]byte, error) {
	data, err := r.h2Stream.peek(cx)
	req := &r.x.req
	if r.maxBody >= 0 && int64(len(data)) > r.maxBody-req.taken {
		r.readErr = errBodyTooLarge
		return nil, refusal(r.readErr)
	}
	// The last byte waits for the end of the stream, until which the request can
	// still turn out malformed. Passed on, it would look whole.
	if !r.ended && err == nil && req.taken+int64(len(data)) == r.stated {
		data = data[:len(data)-1]
		if len(data) == 0 {
			err = r.awaitInput(cx)
		}
	}
	if err != nil && err != errWait && err != io.EOF {
		return nil, refusal(err)
	}
	return data, err
}

func (r *h2Request) sendInterim(resp *message) {
	// A client that takes no output gets no hints, which could be endless.
	if r.Sending() && resp.status != http.StatusSwitchingProtocols && !r.wire.backlogged() {
		r.frames().Respond(&r.Stream, resp.status, &resp.header, unknownLength, false)
	}
}

func (r *h2Request) sendHead(resp *message) {
	switch {
	case !r.Sending():
		return
	case r.grpc && r.x.replaced:
		r.failCall(resp)
		return
	case !r.x.replaced && asksToClose(&resp.header):
		r.server.drain()
	}
	length := resp.length
	if r.grpc {
		r.grpcReply = resp.status == http.StatusOK && isGRPC(&resp.header)
		if r.grpcReply && resp.header.First(field.ContentLength) == nil {
			length = unknownLength // which would show as metadata, and bar a status of ours
		}
	}
	r.frames().Respond(&r.Stream, resp.status, &resp.header, length, resp.bodiless)
}

// failCall answers a gRPC call with a status, in place of a page of text.
func (r *h2Request) failCall(resp *message) {
	r.muted = true
	if code, passed := passedReset(r.x.err); passed {
		r.frames().Reset(&r.Stream, code)
		return
	}
	resp.header.Remove(func(f *field.Field) bool { return f.Kind == field.ContentType })
	field.Add(&resp.header, "content-type", grpcType)
	addGRPCStatus(&resp.header, r.x.err)
	r.frames().Respond(&r.Stream, http.StatusOK, &resp.header, unknownLength, true)
}

func (r *h2Request) write(cx *future.Context, p []byte) (int, error) {
	if r.muted {
		return len(p), nil
	}
	return r.h2Stream.write(cx, p)
}

func (r *h2Request) flush(cx *future.Context) error {
	w := r.wire
	switch {
	case r.reset != nil:
		return r.reset
	case r.batch <= w.written:
		return nil
	case w.closed:
		return net.ErrClosed
	case !r.inFlushing:
		r.inFlushing = true
		w.flushing = append(w.flushing, &r.h2Stream)
	}
	r.writer = cx.WakerFor("flush")
	return errWait
}

func (r *h2Request) hijack(*future.Context) (*net.Conn, error) { return nil, errH2Hijack }
