package web

import (
	"context"
	"errors"
	"net/http"

	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

var errNoUpgrade = &Error{http.StatusBadRequest, errors.New("the request does not ask for an upgrade")}

// Upgrade returns a future that answers 101 Switching Protocols, with the header
// as it is and protocol in its Upgrade field, and yields the connection. Bytes
// that the client sent early are the first to be read from it, and the caller
// must close it. Upgrade fails unless [Request.Upgrade] is set and the response
// has not begun. If it is cancelled, the connection ends with the handler.
func (w ResponseWriter) Upgrade(protocol string) future.Awaitable[*net.Conn] {
	return future.Async(func(a future.Awaiter) (*net.Conn, error) {
		x := w.exchange()
		switch {
		case !x.req.upgrade:
			return nil, errNoUpgrade
		case x.stage != open:
			return nil, errBegun
		}
		w.Header().Set("Upgrade", protocol)
		x.resp.status = http.StatusSwitchingProtocols
		x.switchProtocols(&x.resp)
		return x.takeConn().Await(a)
	})
}

// switchProtocols sends resp, a 101. Unless takeConn follows, the response is cut.
func (x *exchange) switchProtocols(resp *message) {
	x.stream.sendInterim(resp)
	x.resp.status, x.resp.header.Frozen = resp.status, true
	x.stage, x.err = sending, errBegun
}

// takeConn returns a future that takes the connection from the server.
func (x *exchange) takeConn() future.Awaitable[*net.Conn] {
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[*net.Conn] {
		if cancelled {
			return future.Fail[*net.Conn](context.Canceled)
		}
		conn, err := x.stream.hijack(cx)
		switch err {
		case errWait:
			return future.Pending[*net.Conn]()
		case nil:
			x.stage, x.err, x.req.bodiless = hijacked, nil, true
		}
		return future.Done(conn, err)
	})
}
