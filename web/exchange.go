package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/web/internal/field"
	"github.com/percore/percore/web/internal/h1"
)

// maxStaged is how much of a response waits in its exchange. A body that is
// complete within it gets a Content-Length.
const maxStaged = 16 << 10

// A stage is how far a response has come. It only moves forward, except that a
// failed handler's response goes back from begun to open, to be replaced.
type stage uint8

const (
	open     stage = iota // the head may change
	begun                 // the head is fixed, and waits to learn the length
	sending               // the stream has the head
	complete              // the stream has the end
	hijacked              // the handler has the connection
)

// An exchange is one request on a server, of any version, with its handler and
// its response. A connection fills req, calls start, polls the exchange until it
// is over, and releases it.
type exchange struct {
	req, resp message
	routine   core.Routine
	serve     func(*core.Task) error // callHandler, bound once
	staged    []byte                 // written by the handler, and not yet to the stream
	progress
}

// progress is the part of an exchange that is cleared for the next request.
type progress struct {
	peer    *peer
	stream  serverStream
	owner   future.Waker // has the connection poll the exchange
	began   instant
	written int64 // bytes of the response's body
	err     error // the handler's, or why it was cancelled
	sendErr error
	// upstream is the last that a ReverseProxy tried.
	upstream *Upstream

	stage    stage
	running  bool // the handler has not returned
	polling  bool // the handler is being polled
	writing  bool // a write is pending, and pushes for itself
	replaced bool // the response is the answer to err
}

var exchanges = sync.Pool{New: func() any {
	x := new(exchange)
	x.serve = x.callHandler
	x.req.reset()
	x.resp.reset()
	return x
}}

// newExchange returns an exchange whose request is empty. Owner is woken when
// it needs a poll.
func newExchange(p *peer, stream serverStream, owner future.Waker) *exchange {
	x := exchanges.Get().(*exchange)
	x.peer, x.stream, x.owner, x.began = p, stream, owner, p.clock.home.Recent()
	x.req.exchange, x.req.body, x.req.tag = x, stream, p.Tag
	x.resp.status = http.StatusOK
	return x
}

// release ends the life of x and of every value that refers to it.
func (x *exchange) release() {
	if done := x.peer.server.Done; done != nil {
		done(x.record())
	}
	x.req.reset()
	x.resp.reset()
	x.staged, x.progress = x.staged[:0], progress{}
	exchanges.Put(x)
}

// start begins to answer the request, which has been filled in.
func (x *exchange) start() {
	if limit := x.peer.server.maxBodyBytes(); limit >= 0 && x.req.length > limit {
		x.refuse(errBodyTooLarge)
		return
	}
	x.running = true
	x.routine.Start(x.serve)
}

// refuse is called in place of start, to answer a request that could not be
// read. The connection then takes no more.
func (x *exchange) refuse(cause error) {
	err := refusal(cause)
	x.fail(err)
	if _, ours := errors.AsType[*h1.Error](cause); ours && x.req.method != http.MethodHead {
		x.staged = append(append(x.staged, cause.Error()...), '\n')
	}
	field.Add(&x.resp.header, "Connection", "close")
}

func (x *exchange) callHandler(t *core.Task) error {
	return x.peer.server.Handler.Serve(t, writerOf(x), requestOf(&x.req))
}

// abandon cancels the handler if the client, for cause, will not get a response
// that is still being made. A poll must follow.
func (x *exchange) abandon(cause error) {
	if x.stage < complete && x.sendErr == nil {
		x.sendErr = fmt.Errorf("%w: %w", ErrClientGone, cause)
		x.routine.Cancel()
	}
}

// abort cancels the handler because the server is stopping. A poll must follow.
func (x *exchange) abort() {
	if x.stage < complete && x.sendErr == nil {
		x.sendErr = context.Canceled
	}
	x.routine.Cancel()
}

// poll advances x and reports whether it is over. If its stage is then below
// complete, the connection must make the response look cut.
func (x *exchange) poll(cx *future.Context) (over bool) {
	if x.running {
		x.resume(cx)
	}
	if x.running {
		if x.stage != open && !x.writing {
			_ = x.push(cx) // what a waiting handler has written must not wait too
		}
		return false
	}
	if x.stage >= complete {
		return true
	}
	if x.stage < sending && x.sendErr == nil {
		x.sendWholeHead()
	}
	switch err := x.push(cx); {
	case err == errWait:
		return false
	case err == nil && (x.err == nil || x.replaced):
		x.end(&x.resp.trailer)
	}
	return true
}

func (x *exchange) end(trailer *field.List) {
	x.stream.end(trailer)
	x.stage = complete
}

func (x *exchange) resume(cx *future.Context) {
	var p future.Poll[struct{}]
	x.polling = true
	panicked := coro.Catch(func() { p = x.routine.Poll(cx) })
	x.polling = false
	switch {
	case panicked != nil:
		x.conclude(&core.PanicError{Value: panicked.Value, Stack: panicked.Stack})
	case p.Ready:
		x.conclude(p.Err)
	}
}

// conclude settles the response of a handler that has returned err.
func (x *exchange) conclude(err error) {
	x.running = false
	if err == nil && x.stage < complete {
		err = x.begin()
	}
	if err == nil && x.stage < complete && !x.resp.bodiless && x.written < x.resp.length {
		err = fmt.Errorf("the handler wrote %d bytes, and its Content-Length is %d", x.written, x.resp.length)
	}
	if err == nil {
		return
	}
	x.peer.server.logFailure(x, err)
	x.err = err
	if x.stage < sending && x.sendErr == nil {
		x.fail(err)
	}
}

// fail makes the response, of which nothing has been sent, the answer to err.
func (x *exchange) fail(err error) {
	resp := &x.resp
	x.err = err
	if _, meant := errors.AsType[*Error](err); !meant || x.stage == begun {
		resp.header.Reset()
	}
	resp.header.Remove(func(f *field.Field) bool { return f.Kind == field.ContentLength || f.Kind == field.ContentType })
	resp.trailer.Reset()
	resp.status, resp.length = statusOf(err), unknownLength
	resp.bodiless = x.req.method == http.MethodHead
	field.Add(&resp.header, "Content-Type", "text/plain; charset=utf-8")
	x.staged = x.staged[:0]
	if !resp.bodiless {
		x.staged = append(strconv.AppendInt(x.staged, int64(resp.status), 10), ' ')
		x.staged = append(append(x.staged, http.StatusText(resp.status)...), '\n')
	}
	x.stage, x.replaced = begun, true
}

// begin fixes the head of the response.
func (x *exchange) begin() error {
	if x.stage != open {
		return nil
	}
	resp := &x.resp
	if f := resp.header.First(field.ContentLength); f != nil {
		length, ok := field.ParseLength(f.Value)
		if !ok {
			return fmt.Errorf("the response's Content-Length, %q, is not a number", f.Value)
		}
		resp.length = length
	}
	if resp.status == http.StatusNoContent {
		resp.length = unknownLength
	}
	resp.bodiless = !h1.HasBody(x.req.method, resp.status)
	resp.header.Frozen, x.stage = true, begun
	return nil
}

// sendWholeHead sends the head of a response whose whole body is staged.
func (x *exchange) sendWholeHead() {
	resp := &x.resp
	if !resp.bodiless {
		x.written = int64(len(x.staged))
	}
	measured := !resp.bodiless || x.written > 0 && h1.HasBody(http.MethodGet, resp.status)
	if measured && resp.length == unknownLength && len(resp.trailer.Fields) == 0 {
		resp.length = x.written
	}
	x.sendHead()
}

func (x *exchange) sendHead() {
	if x.resp.header.First(field.Date) == nil {
		field.Add(&x.resp.header, "Date", x.peer.clock.date())
	}
	x.stream.sendHead(&x.resp)
	x.stage = sending
}

// push gives the stream the head, which is fixed, and all that is staged.
func (x *exchange) push(cx *future.Context) error {
	if x.sendErr != nil {
		return x.sendErr
	}
	if x.stage == begun {
		x.sendHead()
	}
	for len(x.staged) > 0 {
		n, err := x.stream.write(cx, x.staged)
		if err != nil {
			return x.noteSend(err)
		}
		x.staged = x.staged[:copy(x.staged, x.staged[n:])]
	}
	return nil
}

// noteSend turns an error of the stream's sink into that of a write.
func (x *exchange) noteSend(err error) error {
	if err == nil || err == errWait {
		return err
	}
	x.abandon(err)
	return cmp.Or(x.sendErr, err)
}

// rouse has the connection look at what another task has done to x.
func (x *exchange) rouse() {
	if !x.polling {
		x.owner.Wake()
	}
}

// continueHead is the whole of a 100 Continue.
var continueHead = message{particulars: particulars{status: http.StatusContinue, length: unknownLength}}

// invite tells a client that waits for it to send its body.
func (x *exchange) invite() {
	if x.req.expects && x.stage < sending {
		x.sendInterim(&continueHead)
	}
	x.req.expects = false
}

func (x *exchange) sendInterim(resp *message) {
	if resp.status == http.StatusContinue {
		x.req.expects = false
	}
	x.stream.sendInterim(resp)
	x.rouse()
}
