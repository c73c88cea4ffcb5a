package proxy

var (
	ejectionsDesc = newDesc("upstream_ejections_total", "Times that an address of the upstream was ejected for failing clients.", upstreamLabels...)
	drainingDesc  = newDesc("upstream_draining", "1 if the upstream gets no new clients.", upstreamLabels...)
	queuedDesc    = newDesc("queue_length", "Clients that wait for an upstream to have room.", "listener", "route")
	unqueuedDesc  = newDesc("queue_refused_total", "Clients refused because no upstream had room.", "listener", "route", "reason")
	expiryDesc    = newDesc("certificate_expiry_timestamp_seconds", "When a certificate file stops being valid, in Unix time.", "listener", "usage", "file")
)

// poolControls reports what keeps clients from p's upstreams.
func (s sampler) poolControls(p *pool) {
	for i, u := range p.upstreams {
		var draining int64
		if p.Upstreams[i].Drain {
			draining = 1
		}
		s.gauge(drainingDesc, draining, u.listener, u.route, u.label)
		s.counter(ejectionsDesc, u.ejections.Load(), u.listener, u.route, u.label)
	}
	if p.roster.Load().limited {
		listener := p.upstreams[0].listener
		s.gauge(queuedDesc, p.queue.waiting.Load(), listener, p.route)
		s.counter(unqueuedDesc, p.queue.full.Load(), listener, p.route, "full")
		s.counter(unqueuedDesc, p.queue.timedOut.Load(), listener, p.route, "timeout")
	}
}

func (s sampler) certificates(plan *plan) {
	for _, l := range plan.listeners {
		for _, e := range l.expiries {
			s.gauge(expiryDesc, e.cert.NotAfter.Unix(), l.Name, e.usage, e.file)
		}
	}
}
