package proxy

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

const (
	// maxSends is how many upstreams may get one request. It may be what kills them.
	maxSends = 2
	// hopField counts a request's passes through this proxy's own listeners.
	hopField = "Percore-Hops"
	maxHops  = 8
)

var (
	errNoRoute  = &web.Error{Status: http.StatusNotFound, Cause: errors.New("no route matches")}
	errHTTPLoop = &web.Error{Status: http.StatusLoopDetected, Cause: errLoop}
)

// A request is the proxy's part of one HTTP request, from its handler to its record.
type request struct {
	proxy   web.ReverseProxy // whose hooks are this request's methods
	scratch []byte           // room for a text that is hashed or logged
	requestState

	_ [56]byte // pads it to whole cache lines, which no other core then shares
}

// requestState is the part of a request that is cleared for the next.
type requestState struct {
	visitor  *visitor
	listener *listener
	route    *httpRoute
	search   search
	server   *server // the last one chosen
	origin   *origin // of server; nil unless that is acquired
	status   int     // of the server's response, if it gave one
	sends    int     // attempts that failed after connecting
	source   source  // of the client behind a trusted proxy, if counted
	counted  bool
	// A shortage of ours is waited out, in pauses that double, for the connect timeout.
	pause, waited time.Duration
	// These are the target and host as they came, if a rule may change them and they are logged.
	asked, host string
}

var requests = sync.Pool{New: func() any {
	q := new(request)
	q.proxy = web.ReverseProxy{OnRequest: q.onRequest, Choose: q.choose, OnResponse: q.onResponse, MaxAttempts: math.MaxInt}
	return q
}}

func newRequest(v *visitor) *request {
	q := requests.Get().(*request)
	q.visitor, q.listener = v, v.socket.lastHTTP.Load()
	q.route = q.listener.site.fallback
	return q
}

func serveRequest(t *core.Task, w web.ResponseWriter, r web.Request) error {
	v := r.Tag().(*visitor)
	q := newRequest(v)
	r.SetTag(q)
	if mux := q.listener.site.mux; mux != nil {
		_ = mux.Serve(t, w, r) // without a match, the fallback stays
	}
	route := q.route
	if (route.strip != "" || route.redirect != nil || len(route.requestChanges) > 0) && v.front.proxy.access.enabled.Load() {
		q.asked, q.host = r.Target(), r.Host()
	}
	if route.strip != "" {
		r.StripPrefix(route.strip)
	}
	var err error
	if q.listener.guarded {
		err = q.screen(t, w, r)
	}
	switch {
	case err != nil:
	case route.redirect != nil:
		err = route.redirect.answer(w, r)
	case route.pool != nil:
		q.search = route.pool.search(v.core())
		q.search.later, v.balanced = v.balanced, true
		if name := route.pool.HashHeader; name != "" {
			q.hashOn(r, name)
		}
		q.proxy.TrustedSources, q.proxy.TunnelTimeout = q.listener.TrustedProxies, q.listener.IdleTimeout
		err = q.proxy.Serve(t, w, r)
	default:
		err = errNoRoute
	}
	if !w.Begun() { // the answer is the proxy's own
		route.responseChanges.applyTo(w.Header())
	}
	return err
}

func (q *request) hashOn(r web.Request, name string) {
	if strings.EqualFold(name, "Host") {
		q.scratch = r.AppendHost(q.scratch[:0]) // the target may hold it
	} else {
		q.scratch = r.Header().AppendValue(q.scratch[:0], name)
	}
	if len(q.scratch) > 0 {
		q.search.key = hashOf(q.scratch)
	}
}

func (q *request) onRequest(_ *core.Task, _ web.ResponseWriter, r web.Request) error {
	q.route.requestChanges.applyTo(r.Header())
	return nil
}

func (q *request) onResponse(_ *core.Task, _ web.Request, resp web.Response) error {
	q.status = resp.Status()
	if q.origin.client.TLS != nil {
		q.server.observe(q.origin.pool.HealthCheck, nil)
	}
	q.route.responseChanges.applyTo(resp.Header())
	return nil
}

// choose yields each server of the route's pool once, and one that a shortage of
// ours kept it from again.
func (q *request) choose(t *core.Task, r web.Request, failed error) (*web.Upstream, error) {
	if failed != nil {
		again, err := q.afterFailure(t, failed)
		if again && err == nil {
			q.origin = nil // it keeps its place at the server
			return q.use(q.server, r)
		}
		q.release()
		if err != nil || q.sends == maxSends {
			return nil, err
		}
	}
	s, err := q.search.take(t, &q.visitor.Client)
	switch {
	case err == nil:
		return q.use(s, r)
	case stopping(err):
		return nil, err
	case failed != nil:
		return nil, nil
	}
	return nil, &web.Error{Status: http.StatusServiceUnavailable, Cause: err}
}

// afterFailure judges the server that has failed, and reports whether to try it again.
func (q *request) afterFailure(t *core.Task, failed error) (again bool, err error) {
	o := q.origin
	_, dialing := errors.AsType[dialError](failed)
	switch {
	case o.closed.Load() && errors.Is(failed, net.ErrClosed): // a reload came between
		return true, nil
	case !dialing && errors.Is(failed, web.ErrNotConnected): // a handshake
		q.server.observe(o.pool.HealthCheck, failed)
	case !dialing:
		q.sends++
		q.server.failed(failed)
	case shortage(failed) && q.waited >= q.route.pool.ConnectTimeout:
		return false, &web.Error{Status: http.StatusServiceUnavailable, Cause: failed}
	case shortage(failed):
		if q.pause > 0 {
			q.listener.proxy.origins.reclaim()
		}
		q.pause = min(max(2*q.pause, minShortagePause), maxShortagePause)
		q.waited += q.pause
		_, err := core.Sleep(q.pause).Await(t)
		return true, err
	}
	return false, t.YieldIfNeeded() // an attempt can fail without ever waiting
}

// use makes s, which has been acquired, the request's server.
func (q *request) use(s *server, r web.Request) (*web.Upstream, error) {
	q.server, q.visitor.server = s, s
	o, err := s.originFor(q.listener, q.route, &q.search)
	if err == nil {
		err = q.countHop(o, r.Header())
	}
	if err != nil {
		s.release(q.visitor.core())
		return nil, err
	}
	q.origin = o
	return o.upstream, nil
}

func (q *request) release() {
	if q.origin != nil {
		q.origin = nil
		q.server.release(q.visitor.core())
	}
}

// countHop cuts a loop through the proxy's own listeners. Connections are shared,
// so the request has to carry the count.
func (q *request) countHop(o *origin, h web.Header) error {
	v := q.visitor
	var next *socket
	if o.atOurDoor {
		next = v.ownSocketAt(q.server.place())
	}
	if next == nil {
		if v.socket.fed.Load() {
			h.Del(hopField)
		}
		return nil
	}
	hops, _ := strconv.Atoi(h.Get(hopField))
	if hops < 0 || hops >= maxHops {
		if p := v.front.proxy; p.loopWarning.allow(p.clock) {
			p.log.Error("cutting a loop", "listener", v.front.name, "upstream", q.server.upstream.label, "error", errLoop)
		}
		return errHTTPLoop
	}
	next.fed.Store(true)
	h.Set(hopField, strconv.Itoa(hops+1))
	return nil
}

// statusClientGone stands in logs and metrics for a request whose client left
// before an answer, as it does in nginx's.
const statusClientGone = 499

// finishRequest accounts for a request, which may have been too malformed to reach serveRequest.
func finishRequest(record web.Record) {
	q, served := record.Request.Tag().(*request)
	if !served {
		q = newRequest(record.Request.Tag().(*visitor))
	}
	q.judge(record.Err)
	q.release()
	q.unscreen()
	v := q.visitor
	record.Status = cmp.Or(record.Status, statusClientGone)
	q.route.meters[v.core()].observe(record.Status, record.Duration)
	v.tally.bytes.AToB += record.BytesIn
	v.tally.bytes.BToA += record.BytesOut
	v.relayed.AToB += record.BytesIn
	v.relayed.BToA += record.BytesOut
	if record.Err != nil {
		q.warn(record.Err)
	}
	v.front.proxy.access.addRequest(q, record)
	q.requestState, q.proxy.TrustedSources = requestState{}, nil
	requests.Put(q)
}

// A statusError is a response by which a server says that it has failed.
type statusError uint8 // less 500, so that it needs no allocation

func (e statusError) Error() string { return "it answered with status " + strconv.Itoa(500+int(e)) }

// judge tells the request's last server how it did. What a client can bring about
// on any server counts for nothing.
func (q *request) judge(err error) {
	if q.origin == nil {
		return
	}
	var own int
	if answer, ok := errors.AsType[*web.Error](err); ok && q.status != http.StatusSwitchingProtocols {
		own = answer.Status
	}
	switch {
	case own == http.StatusBadGateway, own == http.StatusGatewayTimeout:
		q.server.failed(err)
	case q.status == 0, q.status == http.StatusNotImplemented, q.status == http.StatusHTTPVersionNotSupported:
	case q.status/100 == 5:
		q.server.failed(statusError(q.status - 500))
	default:
		q.server.served()
	}
}

// warn tells the operator who keeps no access log that upstreams are failing.
func (q *request) warn(err error) {
	p := q.listener.proxy
	answer, ok := errors.AsType[*web.Error](err)
	if ok && answer.Status >= http.StatusBadGateway && answer.Status <= http.StatusGatewayTimeout && p.refusalWarning[noUpstream].allow(p.clock) {
		p.log.Warn("cannot get a response from an upstream", "listener", q.listener.Name, "route", q.route.name, "error", err)
	}
}
