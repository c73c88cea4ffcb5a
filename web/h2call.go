package web

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"

	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/field"
	"github.com/percore/percore/web/internal/h1"
	"github.com/percore/percore/web/internal/h2"
)

const (
	// maxInterims bounds the interim responses that wait to be taken. Further ones are dropped.
	maxInterims = 16
	// maxRefusals in a row retire a connection.
	maxRefusals = 2
	// maxKept bounds a core's copies of large bodies whose streams may yet be refused.
	maxKept = 32 << 20
)

var (
	// errRefused and errOvertaken say why a stream was not processed. The second is
	// a GOAWAY that let others through, so that trying again and again gets somewhere.
	errRefused   = fmt.Errorf("%w: it refused the stream", errUnprocessed)
	errOvertaken = fmt.Errorf("%w: it is closing the connection", errUnprocessed)

	errCallOver     = errors.New("the server has ended the call")
	errHeadOverPeer = errors.New("the request's fields are larger than the server allows")
)

// refusalPatience is what a request can spend on being sent again to one upstream.
const refusalPatience = 256

// refusalCost returns how much of that patience a failure uses up.
func refusalCost(err error) int {
	switch {
	case errors.Is(err, errOvertaken):
		return 1
	case errors.Is(err, errRefused):
		return refusalPatience / 4
	}
	return refusalPatience + 1
}

// An h2Call is the clientStream of an HTTP/2 request.
type h2Call struct {
	h2Stream
	header field.List // of the final response, until it is taken
	h2Answer
}

// h2Answer is the part of an h2Call that is cleared for the next.
type h2Answer struct {
	client   *h2Client
	method   string
	opened   uint64 // the batch of output that has the request's head
	interims []interim
	status   int // zero until the final head has come
	length   int64
	kept     int  // its part of h2Shared.kept
	heard    bool // some of an answer has come
	grpc     bool
}

type interim struct {
	status int
	header field.List
}

type h2CallAlarm h2Call

func (a *h2CallAlarm) Wake() { a.wakeBoth() }

// call queues the head of req on c, which has room for it.
func (c *h2Client) call(req *message) (*h2Call, error) {
	// Some servers would end the connection, and with it the requests of others.
	if headSize(req) > c.proto.PeerMaxHeaderList() {
		c.pool.balance()
		return nil, errHeadOverPeer
	}
	s := c.shared.calls.get()
	if s == nil {
		s = new(h2Call)
		s.Receiver, s.alarm.home, s.alarm.timer.Waker = s, c.wire.alarm.home, (*h2CallAlarm)(s)
	}
	u := c.pool.upstream
	s.client, s.wire, s.method, s.opened = c, &c.h2Wire, req.method, c.taken+1
	s.grpc, s.patience = isGRPC(&req.header), u.client.bodyTimeout()
	if s.grpc {
		s.patience = -1
	}
	c.calls++
	c.used = true
	if c.askedAt <= c.heard {
		c.askedAt = c.wire.alarm.now()
	}
	head := h2.RequestHead{Method: req.method, TLS: u.tls != nil, Authority: req.host(), Path: originForm(req)}
	if len(head.Authority) == 0 {
		head.Authority = []byte(u.host)
	}
	s.frames().Request(&s.Stream, head, &req.header, req.length, req.bodiless && len(req.trailer.Fields) == 0)
	return s, nil
}

// headSize returns at least what req counts for against a limit on a header list.
func headSize(req *message) int {
	const perField, pseudoHeaders = 32, 256
	size := pseudoHeaders + len(req.method) + len(req.target)
	for i := range req.header.Fields {
		f := &req.header.Fields[i]
		size += perField + len(f.Name) + len(f.Value)
	}
	return size
}

// originForm returns the target of req without a scheme and host.
func originForm(req *message) []byte {
	_, path, absolute := h1.SplitAbsolute(req.target)
	switch {
	case !absolute || bytes.HasPrefix(path, []byte("/")):
		return path
	case len(path) == 0 && req.method == http.MethodOptions:
		return []byte("*")
	}
	return field.Join(&req.header, "/", "", path)
}

// Head implements h2.Receiver.
func (s *h2Call) Head(h *h2.Head, end bool) {
	s.heard, s.client.refusals = true, 0
	switch {
	case h.Status >= 200:
		s.status, s.length = h.Status, h.Length
		swapFields(&s.header, &h.Fields)
	case len(s.interims) < maxInterims:
		s.interims = append(s.interims, interim{status: h.Status})
		swapFields(&s.interims[len(s.interims)-1].header, &h.Fields)
	}
	s.Data(nil, end)
}

// Reset implements h2.Receiver. It tells whether the request may be sent again.
func (s *h2Call) Reset(err error) {
	c := s.client
	cause, _ := errors.AsType[h2.Error](err)
	switch {
	case s.heard:
	case cause.Unprocessed() && c.proto.LeftOthers():
		err = errOvertaken
	case cause.Unprocessed():
		err = errRefused
		c.refusals++
		c.retired = c.retired || c.refusals >= maxRefusals
	case s.opened > c.taken:
		err = fmt.Errorf("%w: %w", errRefused, err)
	case c.proto.Err() != nil:
		err = fmt.Errorf("%w: %w", errUnanswered, err)
	}
	s.h2Stream.Reset(err)
}

// mayKeep reports whether a copy of size bytes of the body is still to be kept: the
// server has not shown that it takes the stream, and the core can spare the memory.
func (s *h2Call) mayKeep(size int) bool {
	shared := s.client.shared
	shared.kept -= s.kept
	s.kept = 0
	if s.heard || s.Credited() || shared.kept+size > maxKept {
		return false
	}
	s.kept = size
	shared.kept += size
	return true
}

func (s *h2Call) response(cx *future.Context, resp *message) error {
	switch {
	case len(s.interims) > 0:
		resp.status, resp.bodiless = s.interims[0].status, true
		swapFields(&resp.header, &s.interims[0].header)
		s.interims = s.interims[1:]
	case s.status != 0:
		s.takeHead(resp)
	case s.reset != nil:
		return s.reset
	default:
		s.reader = cx.WakerFor("a response")
		return errWait
	}
	resp.version, resp.body, s.into = http2, s, resp
	return nil
}

func (s *h2Call) takeHead(resp *message) {
	swapFields(&resp.header, &s.header)
	resp.status = s.status
	resp.bodiless = !h1.HasBody(s.method, s.status) || s.ended && s.received == 0 && len(s.trailer.Fields) == 0
	if s.status != http.StatusNoContent && (resp.bodiless || !s.hasTrailer(&resp.header)) {
		resp.length = s.length
	}
}

// flush does not wait, since the connection's task sends what it was given. It
// tells a caller who has more to send when there is no point in that.
func (s *h2Call) flush(cx *future.Context) error {
	switch {
	case s.reset != nil:
		return s.reset
	case !s.Sending():
	case s.grpc && s.ended:
		return errCallOver
	default:
		s.writer = cx.Waker()
	}
	return nil
}

func (s *h2Call) hijack(*future.Context) (*net.Conn, error) { return nil, errH2Hijack }

func (s *h2Call) close() {
	c := s.client
	s.release()
	s.header.Reset()
	c.shared.kept -= s.kept
	s.h2Answer = h2Answer{}
	c.shared.calls.put(s)
	c.calls--
	if c.calls == 0 || c.retired || len(c.pool.waiters) > 0 {
		c.rouse()
	}
}
