package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"maps"
	"slices"
	"time"
)

// A probeKey is all that decides what a probe does.
type probeKey struct {
	network, address  string
	interval, timeout time.Duration
	sendProxy         HeaderVersion
	dialogue
}

// A probe checks one address for every server that has it and wants that check.
type probe struct {
	probeKey
	tls     *tls.Config // of the pool that asked first; the key says that the others' are alike
	stop    context.CancelFunc
	servers map[*server]HealthCheck // guarded by monitor.mu
}

// watch gives s the probe that its pool asks for, if any.
func (m *monitor) watch(s *server, pool *pool) {
	check := pool.HealthCheck
	key := probeKey{s.network, s.address, check.Interval, check.Timeout, pool.SendProxy, pool.dialogueWith(s)}
	if pool.udp {
		key.network = "udp"
	}
	if !check.Mode.active() || s.probe != nil && s.probe.probeKey != key {
		m.unwatch(s)
	}
	if !check.Mode.active() {
		return
	}
	p := m.probes[key]
	if p == nil {
		ctx, stop := context.WithCancel(m.proxy.alive)
		p = &probe{key, pool.tlsFor(s), stop, map[*server]HealthCheck{}}
		m.probes[key] = p
		m.proxy.background.Go(func() { m.keepProbing(ctx, p) })
	}
	s.probe = p
	p.servers[s] = check
}

func (m *monitor) unwatch(s *server) {
	p := s.probe
	if p == nil {
		return
	}
	s.probe = nil
	delete(p.servers, s)
	if len(p.servers) == 0 {
		p.stop()
		delete(m.probes, p.probeKey)
	}
}

func (m *monitor) keepProbing(ctx context.Context, p *probe) {
	clock := m.proxy.clock
	for due := clock.uptime() + p.interval; clock.sleep(ctx, due-clock.uptime()); due = max(due+p.interval, clock.uptime()) {
		if !m.probeSlots.take(ctx) {
			return
		}
		err := p.converse(ctx, m.proxy.runtime)
		m.probeSlots.give()
		if err != nil && !upstreamsFault(err) {
			continue
		}
		m.mu.Lock()
		for _, s := range slices.SortedFunc(maps.Keys(p.servers), compareServers) {
			s.judge(p.servers[s], err)
		}
		m.mu.Unlock()
	}
}

// compareServers orders the servers of one address.
func compareServers(a, b *server) int {
	x, y := a.upstream, b.upstream
	return cmp.Or(cmp.Compare(x.listener, y.listener), cmp.Compare(x.route, y.route), cmp.Compare(x.label, y.label))
}
