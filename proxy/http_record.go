package proxy

import (
	"log/slog"
	"strings"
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
	host, target, userAgent, referer string
	server                           *server
	status                           int
	bytesIn, bytesOut                int64
	duration                         time.Duration
	err                              error
}

// addRequest logs q, or counts it as dropped.
func (a *accessLog) addRequest(q *request, done web.Record) {
	if !a.enabled.Load() {
		return
	}
	r, h := done.Request, done.Request.Header()
	record := &requestRecord{
		route: q.route.name, method: clip(r.Method()), proto: r.Proto(), server: q.server,
		host: q.host, target: q.asked, userAgent: clip(h.Get("User-Agent")), referer: clip(h.Get("Referer")),
		status: done.Status, bytesIn: done.BytesIn, bytesOut: done.BytesOut, duration: done.Duration, err: done.Err,
	}
	if q.asked == "" {
		record.host, record.target = r.Host(), r.Target()
	}
	record.host, record.target = clip(record.host), clip(record.target)
	if !a.offer(accessRecord{connection: q.visitor.connection, ended: a.clock.world.Now(), request: record}) {
		a.lose(1, errBehind)
	}
}

func clip(text string) string {
	if len(text) > maxLogged {
		return strings.Clone(text[:maxLogged]) + "…"
	}
	return text
}

func (r *requestRecord) addTo(record *slog.Record) {
	record.AddAttrs(
		slog.String("method", r.method),
		slog.String("host", r.host),
		slog.String("target", r.target),
		slog.String("protocol", r.proto),
		slog.Int("status", r.status),
		slog.Int64("bytes_in", r.bytesIn),
		slog.Int64("bytes_out", r.bytesOut),
		slog.Float64("duration_ms", float64(r.duration.Microseconds())/1000),
	)
	if r.userAgent != "" {
		record.AddAttrs(slog.String("user_agent", r.userAgent))
	}
	if r.referer != "" {
		record.AddAttrs(slog.String("referer", r.referer))
	}
	if r.err != nil {
		record.AddAttrs(slog.String("error", r.err.Error()))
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
