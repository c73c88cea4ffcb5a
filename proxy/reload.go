package proxy

import (
	"fmt"
	"maps"
	"slices"
)

// A plan is a Config made ready to serve. It never changes once it is in force:
// a reload builds another, which takes over the parts that have state.
type plan struct {
	config    Config
	listeners []*listener
	sockets   map[socketKey]*socket
	tallies   map[string][]tally // by listener name
	upstreams map[upstreamKey]*upstream
	meters    map[routeKey][]meter // by core
	pools     []*pool
	slots     *division // of Config.MaxConnections
	doors     map[door][]*socket
}

// bound returns p's sockets, in the order of their listeners.
func (p *plan) bound() (sockets []*socket) {
	for _, l := range p.listeners {
		if l.socket != nil {
			sockets = append(sockets, l.socket)
		}
	}
	return sockets
}

// A socketKey tells which socket of the last plan a listener can keep.
type socketKey struct {
	endpoint endpoint
	udp      bool
	name     string // of the listener, if the kernel chooses the port
}

// Reload puts config in force for new connections and reads the certificates
// again. Open TCP connections go on as they were, and HTTP ones take it up with their
// next request. A listener whose address is
// unchanged keeps its socket, and an upstream that stays in its pool keeps its
// health. On an error nothing has changed.
//
// Settings that cannot change while the proxy runs keep their old values, and
// their keys are returned in needRestart.
func (p *Proxy) Reload(config Config) (needRestart []string, err error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config = config.withDefaults()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.draining {
		return nil, ErrStopped
	}
	old := p.plan.Load().config
	keep(&needRestart, "backend", &config.Backend, old.Backend)
	keep(&needRestart, "cores", &config.Cores, old.Cores)
	keep(&needRestart, "no_spin", &config.NoSpin, old.NoSpin)
	keep(&needRestart, "handover", &config.Handover, old.Handover)
	keep(&needRestart, "admin.address", &config.Admin.Address, old.Admin.Address)
	keep(&needRestart, "admin.remote_debug", &config.Admin.RemoteDebug, old.Admin.RemoteDebug)
	if err := p.apply(config); err != nil {
		return nil, err
	}
	return needRestart, nil
}

func keep[T comparable](changed *[]string, key string, setting *T, old T) {
	if *setting != old {
		*changed, *setting = append(*changed, key), old
	}
}

// ReopenLog opens the access log's file again, after it has been rotated. On an
// error the old file stays in use.
func (p *Proxy) ReopenLog() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.draining {
		return ErrStopped
	}
	return p.access.open(p.plan.Load().config.AccessLog)
}

// apply does all that can fail, and only then replaces the plan.
func (p *Proxy) apply(config Config) error {
	old := p.plan.Load()
	next, err := p.draft(config, old)
	if err != nil {
		return err
	}
	// Before binding, so that no client waits in a new socket for a slow resolver.
	names := p.monitor.lookUp(p.serving, next.pools)
	if p.serving.Err() != nil {
		return ErrStopped
	}
	err = p.bind(next, old)
	if err == nil && config.AccessLog != old.config.AccessLog {
		err = p.access.open(config.AccessLog)
	}
	if err != nil {
		p.closeSockets(next, old)
		return err
	}
	p.monitor.follow(next, old, names)
	p.commit(next, old)
	p.watchExpiry(next)
	return nil
}

func (p *Proxy) draft(config Config, old *plan) (*plan, error) {
	next := &plan{config: config, sockets: map[socketKey]*socket{}, tallies: map[string][]tally{}, upstreams: map[upstreamKey]*upstream{}}
	keys := newKeyring()
	for _, c := range config.Listeners {
		// Listeners on port 0 can have the same default name.
		for n, base := 2, c.Name; next.tallies[c.Name] != nil; n++ {
			c.Name = fmt.Sprintf("%s#%d", base, n)
		}
		next.tallies[c.Name] = old.tallies[c.Name]
		if next.tallies[c.Name] == nil {
			next.tallies[c.Name] = make([]tally, len(p.runtime.Cores()))
		}
		l, err := newListener(p, c, next.tallies[c.Name], keys, func(key upstreamKey) *upstream {
			next.upstreams[key] = old.upstreams[key]
			if next.upstreams[key] == nil {
				next.upstreams[key] = newUpstream(key, len(p.runtime.Cores()), p.log, p.clock)
			}
			return next.upstreams[key]
		})
		if err != nil {
			return nil, fmt.Errorf("listener %s: %w", c.Name, err)
		}
		if l.HTTP {
			l.serveHTTP(func(route string) []meter { return p.meterOf(routeKey{l.Name, route}, next, old) })
		}
		next.listeners = append(next.listeners, l)
		for _, route := range slices.Sorted(maps.Keys(l.pools)) {
			next.pools = append(next.pools, l.pools[route])
		}
	}
	return next, nil
}

func (p *Proxy) bind(next, old *plan) (err error) {
	for _, l := range next.listeners {
		key := socketKey{udp: l.UDP}
		key.endpoint, _ = parseEndpoint(l.Address)
		if key.endpoint.path == "" && key.endpoint.port == 0 {
			key.name = l.Name
		}
		l.socket = old.sockets[key]
		if l.socket == nil {
			l.socket, err = p.listen(p.endpointFor(key), l.UDP)
			if err != nil {
				return fmt.Errorf("listener %s: %w", l.Name, err)
			}
		}
		next.sockets[key] = l.socket
	}
	return nil
}

func (p *Proxy) commit(next, old *plan) {
	next.indexDoors()
	room := p.origins.reserve(p.allowance.forClients(next), next)
	p.isolate(next, old, room)
	p.allotQueues(next)
	if fit := room / next.leastCost(); int64(next.config.MaxConnections) > fit {
		p.log.Warn("the descriptor limit allows fewer connections than max_connections; more will wait",
			"connections", fit, "descriptor_limit", p.allowance.limit)
	}
	feeders := next.feeders()
	for _, l := range feeders {
		l.share = new(budget)
		if before := l.socket.listener.Load(); before != nil && before.share != nil {
			l.share = before.share
		}
		l.share.redivide(&division{size: max(room/int64(len(feeders)+1), relayCost)})
	}
	p.plan.Store(next)
	for _, l := range next.listeners {
		if l.HTTP {
			l.socket.lastHTTP.Store(l)
		}
		if l.socket.listener.Swap(l) != nil {
			continue
		}
		p.log.Info("listening", "listener", l.Name, "address", l.socket.addr().String())
		if p.running {
			p.startAccepting(l.socket)
		}
	}
	p.closeSockets(old, next)
	p.retireHTTP(old)
	p.recountSources(next, old)
}

// closeSockets closes the sockets of from that are not in except, and waits
// until their addresses are free.
func (p *Proxy) closeSockets(from, except *plan) {
	kept := map[*socket]bool{}
	for _, s := range except.bound() {
		kept[s] = true
	}
	for _, s := range from.bound() {
		if kept[s] {
			continue
		}
		if l := s.listener.Load(); l != nil {
			p.log.Info("no longer listening", "listener", l.Name, "address", s.addr().String())
		}
		p.closeSocket(p.alive, s)
	}
}
