package proxy

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/percore/percore/internal/world"
)

// A monitor keeps the pools of the plan in force up to date, on ordinary
// goroutines: it looks each name up once and runs each probe once, however many
// pools share them.
type monitor struct {
	proxy                   *Proxy
	probeSlots, lookupSlots slots

	// mu is never held across anything that waits, and no core takes it.
	mu     sync.Mutex
	names  map[string]*name
	probes map[probeKey]*probe
}

func newMonitor(p *Proxy) *monitor {
	return &monitor{
		proxy:       p,
		probeSlots:  newSlots(p.world, p.allowance.probes),
		lookupSlots: newSlots(p.world, p.allowance.lookups),
		probes:      map[probeKey]*probe{},
	}
}

// slots keep background work within the descriptors that are reserved for it.
type slots struct {
	threads world.Threads
	free    chan struct{} // has a token for each
}

// maxSlots keeps a huge descriptor limit from costing time.
const maxSlots = 1 << 14

func newSlots(threads world.Threads, n int64) slots {
	s := slots{threads, make(chan struct{}, min(n, maxSlots))}
	for range cap(s.free) {
		s.give()
	}
	return s
}

// take reports whether it got a slot before ctx was done.
func (s slots) take(ctx context.Context) bool {
	return s.threads.Wait(world.Forever, ctx.Done(), s.free) == 1
}

func (s slots) give() { s.free <- struct{}{} }

// follow turns from the pools of old to those of next, whose names lookUp gave.
func (m *monitor) follow(next, old *plan, names map[string]*name) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for host, n := range m.names { // in any order
		n.pools = nil
		if names[host] == nil {
			n.stop()
		}
	}
	m.names = names
	for _, p := range next.pools {
		for _, u := range p.upstreams {
			if n := names[u.endpoint.host]; n != nil && (len(n.pools) == 0 || n.pools[len(n.pools)-1] != p) {
				n.pools = append(n.pools, p)
			}
		}
		m.refresh(p)
	}
	for _, host := range slices.Sorted(maps.Keys(names)) {
		m.schedule(names[host])
	}
	for key, u := range old.upstreams { // in any order
		if next.upstreams[key] == nil {
			u.pool.Store(nil)
			for _, s := range u.servers {
				m.unwatch(s)
			}
		}
	}
}

// refresh gives p a server for each address that it has, and each its probe.
func (m *monitor) refresh(p *pool) {
	for _, u := range p.upstreams {
		if n := m.names[u.endpoint.host]; n != nil {
			m.readdress(u, n.addresses)
		}
		for _, s := range u.servers {
			m.watch(s, p)
			if p.OutlierDetection.Enabled == Off {
				s.pardon()
			}
		}
	}
	p.muster()
}

// readdress makes u's servers those at addresses. One that stays keeps its state.
func (m *monitor) readdress(u *upstream, addresses []netip.Addr) {
	old := make(map[netip.Addr]*server, len(u.servers))
	for _, s := range u.servers {
		old[s.ip.Addr()] = s
	}
	u.servers = nil
	for _, ip := range addresses {
		s := old[ip]
		delete(old, ip)
		if s == nil {
			s = u.newServer("tcp", netip.AddrPortFrom(ip, u.endpoint.port).String())
		}
		u.servers = append(u.servers, s)
	}
	for _, s := range old { // in any order
		m.unwatch(s)
	}
}
