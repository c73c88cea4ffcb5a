package proxy

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/percore/percore/web"
)

// maxLogged is how much of a target or a field's value goes into the access log.
const maxLogged = 1024

// A requestRecord is an HTTP request that has ended.
type requestRecord struct {
	route, method, proto             string
	host, target, userAgent, referer []byte // their room serves the next record
	server                           *server
	status                           int
	bytesIn, bytesOut                int64
	duration                         time.Duration
	err                              error
}

var requestRecords = sync.Pool{New: func() any { return new(requestRecord) }}

func (r *requestRecord) free() {
	r.server, r.err = nil, nil
	requestRecords.Put(r)
}

// addRequest logs q, or counts it as dropped.
func (a *accessLog) addRequest(q *request, done web.Record) {
	if !a.enabled.Load() {
		return
	}
	r, h := done.Request, done.Request.Header()
	record := requestRecords.Get().(*requestRecord)
	record.route, record.method, record.proto, record.server = q.route.name, r.Method(), r.Proto(), q.server
	record.status, record.duration, record.err = done.Status, done.Duration, done.Err
	record.bytesIn, record.bytesOut = done.BytesIn, done.BytesOut
	if len(record.method) > maxLogged {
		record.method = string(clip(nil, record.method))
	}
	if q.asked != "" {
		record.host, record.target = clip(record.host, q.host), clip(record.target, q.asked)
	} else {
		q.scratch = r.AppendHost(q.scratch[:0])
		record.host = clip(record.host, q.scratch)
		q.scratch = r.AppendTarget(q.scratch[:0])
		record.target = clip(record.target, q.scratch)
	}
	q.scratch = h.AppendValue(q.scratch[:0], "User-Agent")
	record.userAgent = clip(record.userAgent, q.scratch)
	q.scratch = h.AppendValue(q.scratch[:0], "Referer")
	record.referer = clip(record.referer, q.scratch)
	if !a.offer(accessRecord{connection: q.visitor.connection, ended: a.clock.world.Now(), request: record}) {
		record.free()
		a.lose(1, errBehind)
	}
}

// clip copies to room as much of text as is logged.
func clip[T string | []byte](room []byte, text T) []byte {
	if len(text) > maxLogged {
		return append(append(room[:0], text[:maxLogged]...), "…"...)
	}
	return append(room[:0], text...)
}

func (r *requestRecord) fill(f form) {
	optional(f, "route", r.route)
	if r.server != nil {
		r.server.fill(f)
	}
	f.text("method", r.method)
	f.bytes("host", r.host)
	f.bytes("target", r.target)
	f.text("protocol", r.proto)
	f.number("status", int64(r.status))
	f.number("bytes_in", r.bytesIn)
	f.number("bytes_out", r.bytesOut)
	f.duration("duration_ms", r.duration)
	if len(r.userAgent) > 0 {
		f.bytes("user_agent", r.userAgent)
	}
	if len(r.referer) > 0 {
		f.bytes("referer", r.referer)
	}
	if r.err != nil {
		f.text("error", r.err.Error())
	}
}

// latencyBounds are the upper bounds of the histogram's buckets.
var latencyBounds = [...]time.Duration{
	250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, time.Minute,
}

var statusClasses = [...]string{"1xx", "2xx", "3xx", "4xx", "5xx"}

// A routeKey names a route. A listener's own pool, and no route at all, are "".
type routeKey struct{ listener, route string }

// A meter is what one core has counted for one route. It outlives reloads.
type meter struct {
	byClass   [len(statusClasses)]atomic.Int64
	byLatency [len(latencyBounds) + 1]atomic.Uint64
	micros    atomic.Int64
	_         cacheLine
}

// meterOf gives next the meters of a route, which old may have had.
func (p *Proxy) meterOf(key routeKey, next, old *plan) []meter {
	if next.meters == nil {
		next.meters = map[routeKey][]meter{}
	}
	next.meters[key] = old.meters[key]
	if next.meters[key] == nil {
		next.meters[key] = make([]meter, len(p.runtime.Cores()))
	}
	return next.meters[key]
}

func (m *meter) observe(status int, latency time.Duration) {
	m.byClass[min(status/100, len(statusClasses))-1].Add(1)
	bucket := 0
	for bucket < len(latencyBounds) && latency > latencyBounds[bucket] {
		bucket++
	}
	m.byLatency[bucket].Add(1)
	m.micros.Add(latency.Microseconds())
}

var (
	requestsDesc = newDesc("http_requests_total", "HTTP requests that have ended, by the class of their status.", "listener", "route", "class")
	latencyDesc  = newDesc("http_request_duration_seconds", "Time from a request's head to the end of its response.", "listener", "route")
)

func (s sampler) route(key routeKey, meters []meter) {
	var byClass [len(statusClasses)]int64
	var count uint64
	var micros int64
	buckets := make(map[float64]uint64, len(latencyBounds))
	for i := range meters {
		m := &meters[i]
		for class := range byClass {
			byClass[class] += m.byClass[class].Load()
		}
		var within uint64
		for bucket, bound := range latencyBounds {
			within += m.byLatency[bucket].Load()
			buckets[bound.Seconds()] += within
		}
		count += within + m.byLatency[len(latencyBounds)].Load()
		micros += m.micros.Load()
	}
	for class, name := range statusClasses {
		s.counter(requestsDesc, byClass[class], key.listener, key.route, name)
	}
	listener := strings.ToValidUTF8(key.listener, "\uFFFD") // a socket's path may hold any bytes
	s <- prometheus.MustNewConstHistogram(latencyDesc, count, float64(micros)/1e6, buckets, listener, key.route)
}
