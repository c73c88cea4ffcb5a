package web

import (
	"context"
	"errors"
	"net/http"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

var (
	errBodyTaken  = errors.New("some of the request's body has been read: give it back with SetBody")
	errBadUpgrade = errors.New("the server switched protocols without being asked")
)

// A call is a request on its way to upstreams, one attempt at a time, and the
// response to it. The request's body advances whenever the response is awaited.
type call struct {
	req      *message
	resp     message
	upstream *Upstream    // of the attempt
	stream   clientStream // nil between attempts
	h1       h1Client     // what stream points to, in HTTP/1.1
	h2       *h2Call      // stream, in HTTP/2
	upload   transfer
	download transfer // of a ReverseProxy
	alarm    alarm
	answerBy instant

	reused    bool // the attempt is on a connection that had been idle
	flushed   bool // all of the request has left
	cancelled bool
}

// begin readies c for req. Only a caller who awaits settle may allow a splice.
func (c *call) begin(req *message, maySplice bool) error {
	c.req, c.cancelled = req, false
	c.upload.begin(req, maxReplay, maySplice)
	if !c.upload.canRestart() {
		return errBodyTaken
	}
	return nil
}

// attempt sends the request to up, and returns when resp is its first head.
func (c *call) attempt(t *core.Task, up *Upstream) error {
	c.upstream = up
	err := c.send(t, false)
	// The server may have tired of an idle connection just as it was taken.
	if err != nil && c.reused && c.mayRetry(err) {
		err = c.send(t, true)
	}
	for patience := refusalPatience; err != nil && c.mayRetry(err); {
		patience -= refusalCost(err)
		if patience < 0 {
			break
		}
		err = c.send(t, false)
	}
	return err
}

func (c *call) send(t *core.Task, fresh bool) error {
	c.settle(t)
	c.reused, c.flushed, c.answerBy = false, false, unset
	if err := c.upstream.open(t, c, fresh); err != nil {
		return err
	}
	if c.h2 != nil {
		c.upload.keepUpTo(maxH2Replay)
	}
	c.upload.restart(c.stream)
	return c.nextHead(t)
}

// mayRetry reports whether it is safe to send the request again after err.
func (c *call) mayRetry(err error) bool {
	safe := errors.Is(err, errUnprocessed) || errors.Is(err, errUnanswered) && idempotent(c.req.method)
	return safe && !isCancellation(err) && c.upload.canRestart()
}

// nextHead waits for a head, interim or final.
func (c *call) nextHead(t *core.Task) error {
	c.resp.reset()
	defer c.stopAlarm() // also in a panic, since another core may be the next to use c
	_, err := future.AwaitFunc(t, c.pollHead, c.cancel)
	switch {
	case err != nil:
	case c.resp.status == http.StatusSwitchingProtocols && (!c.req.upgrade || !c.resp.upgrade):
		err = errBadUpgrade
	case c.resp.status == http.StatusContinue:
		c.answerBy = unset
	}
	return err
}

func (c *call) stopAlarm() {
	if c.alarm.home != nil {
		c.alarm.stop()
	}
}

func (c *call) cancel() { c.cancelled = true }

func (c *call) pollHead(cx *future.Context) future.Poll[struct{}] {
	if c.cancelled {
		return future.Fail[struct{}](context.Canceled)
	}
	if err := c.sendMore(cx); err != nil {
		return future.Fail[struct{}](err)
	}
	err := c.stream.response(cx, &c.resp)
	switch {
	case err != errWait:
		return future.Done(struct{}{}, err)
	case c.upload.writeErr == error(errWriteTimeout):
		return future.Fail[struct{}](errWriteTimeout)
	case !c.flushed && c.upload.writeErr == nil && !c.req.expects:
		c.answerBy = unset // the body's own timeouts watch over it
		return future.Pending[struct{}]()
	}
	c.alarm.bind(cx, cx.WakerFor("a response"))
	if c.alarm.overdue(&c.answerBy, c.upstream.client.responseTimeout(c.h2 != nil && c.h2.grpc)) {
		return future.Fail[struct{}](errResponseTimeout)
	}
	return future.Pending[struct{}]()
}

// sendMore advances the request's body, and returns why that cannot be read. A
// failure to send it is no error: the server may have answered early.
func (c *call) sendMore(cx *future.Context) error {
	u := &c.upload
	if len(u.kept) > maxReplay && c.h2 != nil && !c.h2.mayKeep(len(u.kept)) {
		u.keepUpTo(maxReplay)
	}
	if c.flushed {
		return nil
	}
	u.advance(cx)
	if u.ended && u.writeErr == nil {
		err := c.stream.flush(cx)
		c.flushed = !u.failed(err) && err == nil
	}
	return u.readErr
}

// uploading reports whether some of the request has yet to leave, and can.
func (c *call) uploading() bool {
	return !c.flushed && c.upload.readErr == nil && c.upload.writeErr == nil
}

// settle ends the attempt, if there is one, once the kernel has let go of its bytes.
func (c *call) settle(t *core.Task) {
	if c.upload.src != nil || c.download.src != nil {
		_, _ = future.AwaitFunc(t, c.pollStop, func() {})
	}
	c.closeStream()
}

func (c *call) pollStop(cx *future.Context) future.Poll[struct{}] {
	up, down := c.upload.stop(cx), c.download.stop(cx)
	return future.Poll[struct{}]{Ready: up && down}
}

func (c *call) closeStream() {
	if c.stream != nil {
		c.stream.close()
		c.stream, c.h2 = nil, nil
	}
}

// end invalidates the response, after the last attempt has been settled.
func (c *call) end() {
	if produced, ok := c.req.body.(*producedBody); ok {
		produced.stop()
	}
	c.resp.reset()
	if cap(c.upload.kept) > 2*maxReplay {
		c.upload.kept = nil
	}
	c.req, c.upstream, c.upload.from, c.upload.to, c.download = nil, nil, nil, nil, transfer{}
}
