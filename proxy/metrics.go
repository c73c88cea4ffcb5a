package proxy

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

// gatherTimeout is how long a scrape waits for a core's byte counts, before it
// makes do with those of the last scrape.
const gatherTimeout = 250 * time.Millisecond

type cacheLine [64]byte

// A tally is what one core has counted for one listener. It outlives reloads.
type tally struct {
	// bytes changes with every message, so it is plain and the core's own. At a
	// scrape, the core copies it to bytesIn and bytesOut.
	bytes             net.Relayed
	bytesIn, bytesOut atomic.Int64
	// So it is with these.
	datagrams                 net.Relayed
	datagramsIn, datagramsOut atomic.Int64

	accepted, acceptWaits atomic.Int64
	closed                [len(reasonNames)]atomic.Int64
	_                     cacheLine
}

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("percore_proxy_"+name, help, labels, nil)
}

var (
	upstreamLabels = []string{"listener", "route", "upstream"}

	acceptedDesc     = newDesc("connections_total", "Client connections accepted.", "listener")
	openDesc         = newDesc("connections_open", "Client connections that are open.", "listener")
	closedDesc       = newDesc("connections_closed_total", "Client connections that have ended, by reason.", "listener", "reason")
	bytesDesc        = newDesc("bytes_total", "Bytes relayed in from clients and out to them.", "listener", "direction")
	acceptErrorsDesc = newDesc("accept_errors_total", "Times that accepting failed, or had to wait for descriptors.", "listener")
	upDesc           = newDesc("upstream_up", "1 if any address of the upstream counts as healthy.", upstreamLabels...)
	addressesDesc    = newDesc("upstream_addresses", "Addresses of the upstream, by health.", "listener", "route", "upstream", "state")
	upstreamOpenDesc = newDesc("upstream_connections_open", "Connections to the upstream, open or being opened.", upstreamLabels...)
	attemptsDesc     = newDesc("upstream_connects_total", "Attempts to connect a client to the upstream.", upstreamLabels...)
	failuresDesc     = newDesc("upstream_connect_failures_total", "Attempts that failed through the upstream's fault.", upstreamLabels...)
	refusedDesc      = newDesc("http_requests_refused_total", "HTTP requests that a list or a limit kept out, by reason.", "listener", "reason")
	datagramsDesc    = newDesc("datagrams_total", "Datagrams relayed in from clients and out to them.", "listener", "direction")
	lostDesc         = newDesc("datagrams_dropped_total", "Datagrams that the proxy read and did not relay, by reason.", "listener", "reason")
	droppedDesc      = newDesc("log_dropped_total", "Log records lost to a slow or failing output.", "log")
)

// A collector reports the listeners and upstreams of the plan in force.
type collector struct{ proxy *Proxy }

// Describe implements [prometheus.Collector]. It lists nothing, since the
// collector has its registry to itself.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (c collector) Collect(out chan<- prometheus.Metric) {
	plan := c.proxy.plan.Load()
	ctx, cancel := context.WithTimeout(context.Background(), gatherTimeout)
	defer cancel()
	_ = c.proxy.onEachCore(ctx, func(t *core.Task) error { // a stalled core must not fail the scrape
		plan.publishTallies(t.Core().Index())
		return nil
	})
	s := sampler(out)
	for _, l := range plan.listeners {
		s.listener(l)
		for _, pool := range l.pools {
			s.pool(pool)
		}
	}
	s.certificates(plan)
	for key, meters := range plan.meters {
		s.route(key, meters)
	}
	s.counter(droppedDesc, c.proxy.access.dropped.Load(), "access")
	s.counter(droppedDesc, c.proxy.events.dropped.Load(), "events")
}

// publishTallies is called on a core, and lets others see what it has counted.
func (p *plan) publishTallies(core int) {
	for _, l := range p.listeners {
		own := &l.tallies[core]
		own.bytesIn.Store(own.bytes.AToB)
		own.bytesOut.Store(own.bytes.BToA)
		own.datagramsIn.Store(own.datagrams.AToB)
		own.datagramsOut.Store(own.datagrams.BToA)
	}
}

type sampler chan<- prometheus.Metric

func (s sampler) counter(desc *prometheus.Desc, n int64, labels ...string) {
	s.sample(desc, prometheus.CounterValue, n, labels)
}

func (s sampler) gauge(desc *prometheus.Desc, n int64, labels ...string) {
	s.sample(desc, prometheus.GaugeValue, n, labels)
}

func (s sampler) sample(desc *prometheus.Desc, kind prometheus.ValueType, n int64, labels []string) {
	// A socket's path may hold any bytes.
	labels = mapSlice(labels, func(label string) string { return strings.ToValidUTF8(label, "\uFFFD") })
	s <- prometheus.MustNewConstMetric(desc, kind, float64(n), labels...)
}

func (s sampler) listener(l *listener) {
	sum := func(field func(*tally) *atomic.Int64) (n int64) {
		for i := range l.tallies {
			n += field(&l.tallies[i]).Load()
		}
		return n
	}
	var closed int64
	for reason, name := range reasonNames {
		n := sum(func(t *tally) *atomic.Int64 { return &t.closed[reason] })
		s.counter(closedDesc, n, l.Name, name)
		closed += n
	}
	accepted := sum(func(t *tally) *atomic.Int64 { return &t.accepted }) // read last, so that it is not the smaller
	s.counter(acceptedDesc, accepted, l.Name)
	s.gauge(openDesc, accepted-closed, l.Name)
	s.counter(bytesDesc, sum(func(t *tally) *atomic.Int64 { return &t.bytesIn }), l.Name, "in")
	s.counter(bytesDesc, sum(func(t *tally) *atomic.Int64 { return &t.bytesOut }), l.Name, "out")
	setbacks := sum(func(t *tally) *atomic.Int64 { return &t.acceptWaits })
	for _, ln := range l.socket.perCore {
		setbacks += ln.AcceptErrors()
	}
	s.counter(acceptErrorsDesc, setbacks, l.Name)
	if l.HTTP {
		for _, reason := range []closeReason{denied, overSourceLimit, overRate} {
			s.counter(refusedDesc, l.usage.refusedRequests[reason].Load(), l.Name, reasonNames[reason])
		}
	}
	if l.UDP {
		s.counter(datagramsDesc, sum(func(t *tally) *atomic.Int64 { return &t.datagramsIn }), l.Name, "in")
		s.counter(datagramsDesc, sum(func(t *tally) *atomic.Int64 { return &t.datagramsOut }), l.Name, "out")
		for _, reason := range []closeReason{denied, overLimit, overSourceLimit, overRate, noUpstream, noResources, upstreamFailed, clientFailed} {
			s.counter(lostDesc, l.usage.dropped[reason].Load(), l.Name, reasonNames[reason])
		}
	}
}

func (s sampler) pool(p *pool) {
	up, down := make([]int64, len(p.upstreams)), make([]int64, len(p.upstreams))
	for _, m := range p.roster.Load().members {
		if m.up(p.HealthCheck.Mode) && !m.ejected.holds(&m.upstream.clock) {
			up[m.entry]++
		} else {
			down[m.entry]++
		}
	}
	for i, u := range p.upstreams {
		labels := []string{u.listener, u.route, u.label}
		s.gauge(upDesc, min(up[i], 1), labels...)
		s.gauge(addressesDesc, up[i], append(labels, "up")...)
		s.gauge(addressesDesc, down[i], append(labels, "down")...)
		s.gauge(upstreamOpenDesc, max(u.open.sum(), 0), labels...)
		s.counter(attemptsDesc, u.attempts.sum(), labels...)
		s.counter(failuresDesc, u.failures.Load(), labels...)
	}
	s.poolControls(p)
}
