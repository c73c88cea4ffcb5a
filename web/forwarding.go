package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/h1"
)

// A forwarding is a call that is made for an exchange.
type forwarding struct {
	call
	x *exchange
}

var forwardings = sync.Pool{New: func() any { return new(forwarding) }}

func (f *forwarding) release(t *core.Task) {
	f.settle(t)
	f.end()
	f.x = nil
	if f.h1.sending == nil { // or else the socket may yet wake the wire
		forwardings.Put(f)
	}
}

// blame gives a failure the status that it deserves.
func (f *forwarding) blame(err error) error {
	switch {
	case err == nil, err == f.upload.readErr, f.x.sendErr != nil, isCancellation(err):
		return err
	case err == errHeadOverPeer:
		return &Error{http.StatusRequestHeaderFieldsTooLarge, fmt.Errorf("%s: %w", f.upstream, err)}
	case errors.Is(err, errResponseTimeout), errors.Is(err, errWriteTimeout):
		return &Error{http.StatusGatewayTimeout, fmt.Errorf("%s: %w", f.upstream, err)}
	}
	return &Error{http.StatusBadGateway, fmt.Errorf("%s: %w", f.upstream, err)}
}

func (f *forwarding) passInterims(t *core.Task) error {
	for f.resp.status < 200 && f.resp.status != http.StatusSwitchingProtocols {
		f.x.sendInterim(&f.resp)
		if _, err := future.AwaitFunc(t, f.pollFlush, f.cancel); err != nil {
			return err
		}
		if err := f.nextHead(t); err != nil {
			return err
		}
	}
	return nil
}

func (f *forwarding) pollFlush(cx *future.Context) future.Poll[struct{}] {
	if f.cancelled {
		return future.Fail[struct{}](context.Canceled)
	}
	return outcome(f.x.noteSend(f.x.stream.flush(cx)))
}

// outcome makes a Poll of an error that may be errWait.
func outcome(err error) future.Poll[struct{}] {
	if err == errWait {
		return future.Pending[struct{}]()
	}
	return future.Done(struct{}{}, err)
}

// respond passes the final response on, while the rest of the request goes the other way.
func (f *forwarding) respond(t *core.Task) error {
	x, resp := f.x, &f.resp
	switch {
	case resp.taken > 0:
		return errResponseTaken
	case x.stage != open:
		return errBegun
	case !h1.HasBody(x.req.method, resp.status):
		resp.bodiless = true
	case resp.bodiless:
		resp.length = 0 // a hook may have changed the status
	}
	f.download.begin(resp, 0, true)
	f.download.restart(x.stream)
	x.stream.sendHead(resp)
	x.resp.status, x.resp.header.Frozen, x.stage = resp.status, true, sending
	_, err := future.AwaitFunc(t, f.pollBodies, f.cancel)
	return f.blame(err)
}

func (f *forwarding) pollBodies(cx *future.Context) future.Poll[struct{}] {
	if f.cancelled {
		return future.Fail[struct{}](context.Canceled)
	}
	x, down := f.x, &f.download
	uploadErr := f.sendMore(cx)
	down.advance(cx)
	x.written = f.resp.taken
	x.rouse()
	switch {
	case down.writeErr != nil:
		return outcome(x.noteSend(down.writeErr))
	case down.readErr != nil:
		return outcome(down.readErr)
	case !down.ended && uploadErr != nil:
		return outcome(uploadErr)
	case !down.ended:
		return outcome(errWait)
	}
	x.stage = complete
	// An upstream that has said yes early may still want the rest.
	if f.uploading() && f.resp.status < 300 && !x.req.expects {
		return outcome(errWait)
	}
	return outcome(nil)
}

// tunnel passes a 101 on, and relays the two connections.
func (f *forwarding) tunnel(t *core.Task, idle time.Duration) error {
	x := f.x
	upstream, err := future.AwaitFunc(t, f.pollHijack, f.cancel)
	if err != nil {
		return f.blame(err)
	}
	x.switchProtocols(&f.resp)
	client, err := x.takeConn().Await(t)
	if err != nil {
		_ = upstream.Reset() // it is open
		return err
	}
	relayed, err := net.Relay(client, upstream).WithIdleTimeout(idle).Await(t)
	x.req.taken, x.written = relayed.AToB, relayed.BToA
	if err != nil && !isCancellation(err) {
		return &Error{http.StatusBadGateway, err}
	}
	return err
}

func (f *forwarding) pollHijack(cx *future.Context) future.Poll[*net.Conn] {
	if f.cancelled {
		return future.Fail[*net.Conn](context.Canceled)
	}
	conn, err := f.stream.hijack(cx)
	if err == errWait {
		return future.Pending[*net.Conn]()
	}
	return future.Done(conn, err)
}
