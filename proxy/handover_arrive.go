package proxy

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/succession"
	"github.com/percore/percore/net"
)

// inherit asks for the sockets of the predecessor, if there is one. With those of
// Options.Sockets, they are then there for listeners to find. It returns the one
// for the admin endpoint, or nil.
func (p *Proxy) inherit(config Config) (admin *os.File, err error) {
	l := &p.lineage
	l.seat, err = succession.Take(p.serving, config.Handover)
	if err != nil {
		return nil, err
	}
	sockets := l.seat.Sockets
	e, _ := parseEndpoint(config.Admin.Address)
	at := -1
	if _, address := e.dialArgs(); l.seat.Offer != nil && l.seat.Offer.Admin == address {
		at = len(sockets) - 1
	}
	for _, file := range p.options.Sockets {
		if l.seat.Offer != nil { // which has them already
			break
		}
		err = succession.WithDescriptor(file, func(fd int) error {
			copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
			if err == nil {
				sockets = append(sockets, copied)
			}
			return os.NewSyscallError("fcntl", err)
		})
		if err != nil {
			for _, fd := range sockets {
				unix.Close(fd)
			}
			return nil, err
		}
	}
	if at < 0 {
		at = slices.IndexFunc(sockets, e.isListener)
	}
	if at >= 0 && config.Admin.Address != "" {
		admin = os.NewFile(uintptr(sockets[at]), "admin")
		sockets = slices.Delete(slices.Clone(sockets), at, at+1)
	}
	l.estate, err = net.NewEstate(p.runtime, sockets)
	return admin, err
}

// endpointFor returns where the socket of key is to listen. A listener that leaves
// its port to the kernel keeps the one that its namesake had in the predecessor.
func (p *Proxy) endpointFor(key socketKey) endpoint {
	if offer := p.lineage.seat.Offer; offer != nil && key.name != "" && !p.running {
		key.endpoint.port = offer.Ports[key.name]
	}
	return key.endpoint
}

// takeOver makes the inherited sockets this proxy's, and begins to take the
// predecessor's connections. It is called with mu held.
func (p *Proxy) takeOver() {
	l := &p.lineage
	if err := l.seat.TakeOver(p.serving); err != nil {
		l.failure = err
		close(l.over)
		return
	}
	if offer := l.seat.Offer; offer != nil {
		p.log.Info("taking over", "predecessor", offer.PID)
		p.inheritHealth(offer.Down)
	}
	if p.admin != nil {
		p.admin.start()
	}
	for _, addr := range l.estate.Open() {
		p.log.Info("closing an inherited socket that no listener has the address of", "address", addr.String())
	}
	l.inheriting.Go(func() {
		h := &heir{proxy: p, strays: map[string]*listener{}}
		err := l.seat.Inherit(p.serving, h)
		if err != nil {
			l.failure = err
			l.estate.Yield(p.serving)
			close(l.over)
		}
		if err != nil || p.serving.Err() != nil {
			return
		}
		if l.seat.Offer != nil {
			p.log.Info("took over", "predecessor", l.seat.Offer.PID, "connections", h.arrived)
		}
		l.settled.Store(true)
		if p.options.Ready != nil {
			p.options.Ready()
		}
		p.background.Go(p.awaitSuccessors)
		l.seat.InheritRest(p.serving, h)
	})
}

// An heir serves the connections of a predecessor. Relays go on as they were, also
// those whose listener or upstream this proxy's config does not have.
type heir struct {
	proxy    *Proxy
	arrived  int
	reserved []*listener          // for each connection of the batch that is in hand
	strays   map[string]*listener // stand-ins, by name
}

// Reserve implements [succession.Heir].
func (h *heir) Reserve(r succession.Connection) bool {
	var l *listener
	switch {
	case r.Kind == succession.Relay && len(r.Sockets) == 2:
		l = h.listener(r.Listener)
	case r.Kind == succession.IdleHTTP && len(r.Sockets) == 1:
		l = h.proxy.plan.Load().httpListenerAt(r.Sockets[0])
	}
	if l == nil || !h.proxy.descriptors.claimAny(l.descriptorsHeld(), l.cost) {
		return false
	}
	if l.share != nil {
		l.share.lent.Add(l.cost)
	}
	h.reserved = append(h.reserved, l)
	return true
}

// Forgo implements [succession.Heir].
func (h *heir) Forgo() {
	for _, l := range h.reserved {
		l.giveRoom()
	}
	h.reserved = nil
}

// Serve implements [succession.Heir]. It deals the connections out to the cores,
// and waits for those, so that the next batch does not just queue behind this one.
func (h *heir) Serve(batch []succession.Connection) {
	p := h.proxy
	starts := make([][]func(*core.Task), len(p.runtime.Cores()))
	for n, r := range batch {
		l, i := h.reserved[n], h.arrived%len(starts)
		h.arrived++
		c := &connection{
			Client: Client{Source: r.Source, Destination: r.Destination, serverName: r.ServerName, helloSeen: true, home: uint16(i)},
			front:  l.front, tally: &l.tallies[i], began: p.uptime() - r.Age,
		}
		c.tally.accepted.Add(1)
		p.open.Add(1)
		start := func(t *core.Task) {
			c.Conn = parcelOf(r.Sockets[0]).Unpack(t)
			c.resumeHTTP(t, l, r.Used)
		}
		if r.Kind == succession.Relay {
			c.server = h.server(r)
			start = func(t *core.Task) { c.resumeRelay(t, r) }
		}
		starts[i] = append(starts[i], func(t *core.Task) {
			l.socket.start(t.Core(), func(t *core.Task) error {
				start(t)
				c.adopt(t, l)
				return nil
			})
		})
	}
	h.reserved = nil
	_ = p.onEachCore(p.serving, func(t *core.Task) error { // which runs even if nobody waits
		for _, start := range starts[t.Core().Index()] {
			start(t)
		}
		return nil
	})
}

func (h *heir) listener(name string) *listener {
	p := h.proxy
	listeners := p.plan.Load().listeners
	if i := slices.IndexFunc(listeners, func(l *listener) bool { return l.Name == name && !l.HTTP && !l.UDP }); i >= 0 {
		return listeners[i]
	}
	if h.strays[name] == nil {
		h.strays[name] = &listener{front: &front{proxy: p, name: name, usage: new(usage), cost: relayCost}, tallies: make([]tally, len(p.runtime.Cores()))}
	}
	return h.strays[name]
}

// server returns the one that a relay leads to, or a stand-in that is in no pool.
func (h *heir) server(r succession.Connection) *server {
	p := h.proxy
	key := upstreamKey{listener: r.Listener, route: r.Route}
	key.endpoint, _ = parseEndpoint(r.Upstream)
	u := p.plan.Load().upstreams[key]
	if u == nil {
		u = newUpstream(key, 1, p.log, p.clock)
		u.queue = new(waitingLine)
	}
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	if i := slices.IndexFunc(u.servers, func(s *server) bool { return s.address == r.Server }); i >= 0 {
		return u.servers[i]
	}
	return u.newServer(r.Sockets[1].Network, r.Server)
}
