package web

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/web/internal/field"
)

const (
	defaultAttempts      = 3
	defaultTunnelTimeout = time.Hour
)

var (
	errNoUpstream    = &Error{http.StatusServiceUnavailable, errors.New("there is no upstream")}
	errConnect       = &Error{http.StatusMethodNotAllowed, errors.New("a reverse proxy does not serve CONNECT")}
	errResponseTaken = errors.New("some of the response's body has been read: give it back with SetBody")
)

// A ReverseProxy is a [Handler] that forwards requests, and streams both bodies
// at once. It keeps the target, the Host and the order and case of the fields,
// passes interim responses and trailers, and relays a connection that is upgraded.
//
// A request goes to another upstream only if nothing of it was sent, or if it is
// idempotent, got no answer at all, and can be replayed as a [Client]'s can. If
// no upstream answers the client gets 502, and if one stays silent 504.
//
// The hooks run in the request's task, and may await. An error from one ends the
// request as a Handler's does. Fields that are set on the ResponseWriter are added
// to the response.
type ReverseProxy struct {
	// Upstream gets every request, unless Choose is set.
	Upstream *Upstream
	// Choose picks an upstream. It is asked again, with the failure, whenever it
	// is safe to try another. By returning nil it gives up: with 503 the first time.
	Choose func(t *core.Task, r Request, failed error) (*Upstream, error)
	// MaxAttempts limits the calls of Choose for one request. The default is 3.
	MaxAttempts int

	// OnRequest may change the request, which has its X-Forwarded fields. If it
	// writes to w, or sets a status but 200, that is the answer instead.
	OnRequest func(t *core.Task, w ResponseWriter, r Request) error
	// OnResponse may change the final response, before the client has any of it.
	OnResponse func(t *core.Task, r Request, resp Response) error
	// Log is called as each request ends. The connection's next request waits for it.
	Log func(t *core.Task, record Record)

	// TrustedSources are the clients whose Forwarded, X-Real-IP and X-Forwarded-For,
	// -Host, -Port and -Proto fields are believed. Those of others are removed.
	TrustedSources []netip.Prefix
	// TunnelTimeout is how long an upgraded connection may be idle. The default is
	// an hour, and a negative value means for ever.
	TunnelTimeout time.Duration
}

// Serve implements [Handler].
func (p *ReverseProxy) Serve(t *core.Task, w ResponseWriter, r Request) error {
	x := w.exchange()
	err := p.serve(t, x)
	if p.Log != nil {
		record := x.record()
		record.Err = cmp.Or(x.sendErr, err)
		switch {
		case x.stage >= sending || x.sendErr != nil:
		case err != nil:
			record.Status, record.BytesOut = statusOf(err), 0
		default:
			record.Status = x.resp.status
		}
		p.Log(t, record)
	}
	return err
}

func (p *ReverseProxy) serve(t *core.Task, x *exchange) error {
	switch {
	case x.stage != open:
		return errBegun
	case x.req.method == http.MethodConnect:
		return errConnect
	}
	p.addForwarded(x)
	if p.OnRequest != nil {
		err := p.OnRequest(t, writerOf(x), requestOf(&x.req))
		if err != nil || x.stage != open || x.resp.status != http.StatusOK {
			return err
		}
	}
	x.req.upgrade = x.req.upgrade && mayTunnel(&x.req.header)
	f := forwardings.Get().(*forwarding)
	f.x = x
	defer f.release(t)
	if err := f.begin(&x.req, true); err != nil {
		return err
	}
	if err := p.exchangeHeads(t, f); err != nil {
		return err
	}
	if p.OnResponse != nil {
		if err := p.OnResponse(t, requestOf(&x.req), Response{m: &f.resp, epoch: f.resp.header.Epoch}); err != nil {
			return err
		}
	}
	for _, own := range x.resp.header.Fields {
		field.Add(&f.resp.header, own.Name, own.Value)
	}
	if f.resp.status == http.StatusSwitchingProtocols {
		return f.tunnel(t, max(cmp.Or(p.TunnelTimeout, defaultTunnelTimeout), 0))
	}
	return f.respond(t)
}

// mayTunnel reports whether an upgrade names a protocol, and not one by which
// further HTTP requests would pass unseen.
func mayTunnel(l *field.List) (ok bool) {
	for _, f := range l.Fields {
		if f.Kind != field.Upgrade {
			continue
		}
		for protocol := range field.Items(f.Value) {
			name := protocol[:field.TokenLen(protocol)]
			if field.EqualFold(name, "h2c") || field.EqualFold(name, "h2") || field.EqualFold(name, "http") || field.EqualFold(name, "tls") {
				return false
			}
			ok = true
		}
	}
	return ok
}

// exchangeHeads tries upstreams until one has sent the head of a final response,
// or of a switch.
func (p *ReverseProxy) exchangeHeads(t *core.Task, f *forwarding) error {
	var failed error
	for attempt := 1; ; attempt++ {
		up, err := p.choose(t, f.x, failed)
		switch {
		case err != nil:
			return err
		case up == nil && failed == nil:
			return errNoUpstream
		case up == nil:
			return f.blame(failed)
		}
		f.x.upstream = up
		failed = f.attempt(t, up)
		if failed == nil {
			return f.blame(f.passInterims(t))
		}
		if attempt >= cmp.Or(p.MaxAttempts, defaultAttempts) || !f.mayRetry(failed) {
			return f.blame(failed)
		}
		f.settle(t)
	}
}

func (p *ReverseProxy) choose(t *core.Task, x *exchange, failed error) (*Upstream, error) {
	switch {
	case p.Choose != nil:
		return p.Choose(t, requestOf(&x.req), failed)
	case failed != nil:
		return nil, nil
	}
	return p.Upstream, nil
}
