package proxy

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/snapshot"
)

// status implements [snapshot.ProxyFunc].
func (p *Proxy) status(ctx context.Context, limit int) *snapshot.Proxy {
	plan := p.plan.Load()
	byCore := make([]atomic.Pointer[[]snapshot.Connection], len(p.rolls))
	_ = p.onEachCore(ctx, func(t *core.Task) error { // a stalled core is left out
		i := t.Core().Index()
		plan.publishTallies(i)
		listed := mapSlice(p.rolls[i].heaviest(limit), (*connection).status)
		byCore[i].Store(&listed)
		return nil
	})
	s := &snapshot.Proxy{ListenerCount: len(plan.listeners), ConnectionCount: int(p.open.Load())}
	now := p.uptime()
	for i := range byCore {
		if listed := byCore[i].Load(); listed != nil {
			s.Connections = append(s.Connections, *listed...)
		}
	}
	slices.SortStableFunc(s.Connections, func(a, b snapshot.Connection) int {
		return cmp.Or(cmp.Compare(b.BytesIn+b.BytesOut, a.BytesIn+a.BytesOut), cmp.Compare(a.Began, b.Began))
	})
	s.Connections = firstOf(s.Connections, limit)
	for i := range s.Connections {
		s.Connections[i].Age = now - s.Connections[i].Began
	}
	for _, l := range firstOf(plan.listeners, snapshot.MaxRows) {
		s.Listeners = append(s.Listeners, l.status(plan))
	}
	var well []snapshot.Upstream
	for _, pool := range plan.pools {
		for _, u := range pool.status() {
			s.UpstreamCount++
			if u.Health == snapshot.Up {
				well = firstOf(append(well, u), snapshot.MaxRows)
			} else {
				s.Upstreams = firstOf(append(s.Upstreams, u), snapshot.MaxRows)
			}
		}
	}
	s.Upstreams = firstOf(append(s.Upstreams, well...), snapshot.MaxRows)
	return s
}

func firstOf[T any](items []T, n int) []T { return items[:min(len(items), n)] }

// heaviest returns the n connections that have moved the most bytes, in one pass.
func (r *roll) heaviest(n int) (best []*connection) {
	order := func(a, b *connection) int {
		return cmp.Or(cmp.Compare(b.relayed.AToB+b.relayed.BToA, a.relayed.AToB+a.relayed.BToA), cmp.Compare(a.began, b.began))
	}
	var last *connection // of the best n so far
	for _, c := range r.open {
		if last != nil && order(c, last) >= 0 {
			continue
		}
		best = append(best, c)
		if len(best) == 2*n {
			slices.SortFunc(best, order)
			best, last = best[:n], best[n-1]
		}
	}
	slices.SortFunc(best, order)
	return firstOf(best, n)
}

func (c *connection) status() snapshot.Connection {
	s := snapshot.Connection{
		Core: int(c.home), Began: c.began, Listener: c.front.name, Client: c.clientName(), ServerName: c.serverName,
		BytesIn: uint64(c.relayed.AToB), BytesOut: uint64(c.relayed.BToA),
	}
	if c.server != nil {
		s.Upstream = c.server.upstream.label
		if c.server.resolved().IsValid() {
			s.Upstream = c.server.address
		}
	}
	return s
}

func (l *listener) status(plan *plan) snapshot.Listener {
	s := snapshot.Listener{
		Name: l.Name, Address: l.socket.addr().String(), Protocol: l.protocol(),
		Open: uint64(l.usage.open.Load()), Limit: uint64(l.MaxConnections),
	}
	for i := range l.tallies {
		t := &l.tallies[i]
		s.Accepted += uint64(t.accepted.Load())
		s.BytesIn += uint64(t.bytesIn.Load())
		s.BytesOut += uint64(t.bytesOut.Load())
		for _, reason := range refusals {
			s.Refused += uint64(t.closed[reason].Load())
		}
	}
	for _, reason := range refusals {
		s.Refused += uint64(l.usage.refusedRequests[reason].Load() + l.usage.dropped[reason].Load())
	}
	for _, route := range append(mapSlice(l.Routes, Route.name), "") {
		meters := plan.meters[routeKey{l.Name, route}]
		for i := range meters {
			for class := range statusClasses {
				s.Requests += uint64(meters[i].byClass[class].Load())
			}
		}
	}
	return s
}

// refusals are the reasons that a list or a limit gives.
var refusals = []closeReason{untrusted, denied, overLimit, overSourceLimit, overRate}

func (l *listener) protocol() string {
	switch {
	case l.UDP:
		return "udp"
	case l.HTTP && l.tls != nil:
		return "https"
	case l.HTTP:
		return "http"
	case l.tls != nil:
		return "tls"
	}
	return "tcp"
}

func (p *pool) status() (all []snapshot.Upstream) {
	members := p.roster.Load().members
	for i, u := range p.upstreams {
		config := p.Upstreams[i]
		entry := snapshot.Upstream{
			Listener: u.listener, Route: u.route, Name: u.label, Health: snapshot.Unresolved,
			Backup: config.Backup, Weight: config.Weight, Limit: uint64(config.MaxConnections),
			Connects: uint64(u.attempts.sum()), Failures: uint64(u.failures.Load()),
		}
		if len(members) == 0 || members[0].entry != i {
			all = append(all, entry)
		}
		for ; len(members) > 0 && members[0].entry == i; members = members[1:] {
			m := &members[0]
			entry.Health, entry.Open = m.verdict(p.HealthCheck.Mode), uint64(m.load.now())
			if m.resolved().IsValid() {
				entry.Resolved = m.address
			}
			all = append(all, entry)
		}
	}
	return all
}

func (m *member) verdict(mode HealthMode) snapshot.Health {
	switch {
	case m.drain:
		return snapshot.Draining
	case !m.up(mode):
		return snapshot.Down
	case m.ejected.holds(&m.upstream.clock):
		return snapshot.Ejected
	}
	return snapshot.Up
}
