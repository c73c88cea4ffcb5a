package proxy

import (
	"cmp"
	"errors"
	"math"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/percore/percore/core"
)

// A refusal is the error of a client that a list or a limit keeps out.
type refusal struct {
	reason closeReason
	cause  string
}

func (r *refusal) Error() string { return r.cause }

var (
	errProxyFull    = &refusal{overLimit, "the proxy is at its max_connections, or the rest is reserved for other listeners"}
	errListenerFull = &refusal{overLimit, "the listener is at its max_connections"}
	errSourceFull   = &refusal{overSourceLimit, "the source is at max_connections_per_source"}
	errDenied       = &refusal{denied, "allow or deny keeps the client out"}
	errTooFast      = &refusal{overRate, "the source is over its rate_limit"}
)

// reasonFor returns the reason of err if it is a refusal, and else fallback.
func reasonFor(err error, fallback closeReason) closeReason {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.reason
	}
	return fallback
}

// usage is what one listener's clients hold. It outlives reloads.
type usage struct {
	open atomic.Int64 // connections, as the listener's own limit counts them
	held [resources]atomic.Int64
	// sources is nil until the listener has had a limit for each.
	sources atomic.Pointer[census]
	buckets map[string]*buckets // by route; guarded by Proxy.mu

	// These count the HTTP requests that were refused, and the datagrams that were dropped.
	refusedRequests, dropped [len(reasonNames)]atomic.Int64
}

// A guard is an Access made ready to serve. A nil one admits everybody.
type guard struct {
	ranges    map[netip.Prefix]bool // whether it is allowed
	lengths   []int                 // of ranges, the longest first
	exclusive bool                  // a client in no range is denied

	buckets    *buckets // nil if there is no rate limit
	pace       pace
	ipv6Prefix int
}

// newGuard keeps the tokens that old, which may be nil, holds.
func newGuard(a Access, ipv6Prefix int, old *buckets) *guard {
	if len(a.Allow)+len(a.Deny) == 0 && a.RateLimit.Rate == "" {
		return nil
	}
	g := &guard{ranges: map[netip.Prefix]bool{}, exclusive: len(a.Allow) > 0, ipv6Prefix: ipv6Prefix}
	for i, p := range slices.Concat(a.Allow, a.Deny) {
		g.ranges[p] = i < len(a.Allow)
		g.lengths = append(g.lengths, p.Bits())
	}
	slices.SortFunc(g.lengths, func(a, b int) int { return b - a })
	g.lengths = slices.Clone(slices.Compact(g.lengths))
	if interval, burst, err := a.RateLimit.pace(); err == nil {
		g.pace, g.buckets = pace{interval, interval * time.Duration(burst)}, old
		if old == nil {
			g.buckets = new(buckets)
		}
	}
	return g
}

// denies reports whether the lists keep ip out. A client with no address is in no range.
func (g *guard) denies(ip netip.Addr) bool {
	if g == nil {
		return false
	}
	for _, length := range g.lengths {
		if network, err := ip.Prefix(length); err == nil {
			if allowed, listed := g.ranges[network]; listed {
				return !allowed
			}
		}
	}
	return g.exclusive
}

// check asks the lists, and then takes a token. With errTooFast it says how long to wait.
func (g *guard) check(t *core.Task, p *Proxy, ip netip.Addr) (wait time.Duration, r *refusal) {
	switch {
	case g.denies(ip):
		return 0, errDenied
	case g == nil, g.buckets == nil, !ip.IsValid():
		return 0, nil
	}
	if wait := g.buckets.take(sourceOf(ip, g.ipv6Prefix), g.pace, t.Core().Now().Sub(p.started)); wait > 0 {
		return wait, errTooFast
	}
	return 0, nil
}

// isolate gives next's listeners their guards, their shares of the room, and the
// usage of those that had their name or else their socket.
func (p *Proxy) isolate(next, old *plan, room int64) {
	byName, taken := map[string]*usage{}, map[*usage]bool{}
	for _, l := range old.listeners {
		byName[l.Name] = l.usage
	}
	for _, l := range next.listeners {
		l.usage = byName[l.Name]
		taken[l.usage] = true
	}
	var sites []*listener
	for _, l := range next.listeners {
		if before := l.socket.listener.Load(); l.usage == nil && before != nil && !taken[before.usage] {
			l.usage = before.usage
		}
		l.usage = cmp.Or(l.usage, new(usage))
		l.postGuards()
		if l.HTTP {
			sites = append(sites, l)
		}
	}
	next.slots = &division{size: math.MaxInt64}
	if limit := next.config.MaxConnections; limit > 0 {
		next.slots = divide(connectionSlots, int64(limit), 1, next.listeners)
	}
	p.descriptors.redivide(divide(clientDescriptors, max(room, relayCost), relayCost, next.listeners))
	p.origins.divideAmong(sites)
}

func (l *listener) postGuards() {
	u, old := l.usage, l.usage.buckets
	u.buckets = map[string]*buckets{}
	guardFor := func(route string, a Access) *guard {
		g := newGuard(a, l.IPv6Prefix, old[route])
		if g != nil {
			u.buckets[route] = g.buckets
		}
		return g
	}
	l.guard, l.routeGuards = guardFor("", l.Access), map[string]*guard{}
	for _, r := range l.Routes {
		if g := guardFor(r.Name, r.Access); g != nil {
			l.routeGuards[r.Name] = g
		}
	}
	l.guarded = l.guard != nil || len(l.routeGuards) > 0 || l.MaxConnectionsPerSource > 0
	if l.MaxConnectionsPerSource > 0 && u.sources.Load() == nil {
		u.sources.Store(new(census))
	}
}

// enter counts c, a new client of l, unless a list or a limit keeps it out. One that
// is yet to send its PROXY header is left to identified.
func (c *connection) enter(t *core.Task, l *listener) *refusal {
	if !l.AcceptProxy {
		if r := c.identified(t, l); r != nil {
			return r
		}
	}
	p, u := l.proxy, l.usage
	if !addUpTo(&u.open, l.MaxConnections) {
		return errListenerFull
	}
	if !p.plan.Load().slots.claim(&p.open, &u.held[connectionSlots], 1) {
		u.open.Add(-1)
		return errProxyFull
	}
	c.enrol(t)
	return nil
}

// identified applies l's rules for sources to c, whose address is final.
func (c *connection) identified(t *core.Task, l *listener) *refusal {
	ip := c.Source.Addr()
	switch {
	case !l.guarded:
		return nil
	case l.forwards(ip):
		return nil // each request is judged by its own client
	case l.guard.denies(ip):
		return errDenied
	case !c.countSource(l, l.MaxConnectionsPerSource):
		return errSourceFull
	case l.HTTP, l.UDP:
		return nil // the rate is that of requests or datagrams
	}
	_, r := l.guard.check(t, l.proxy, ip)
	return r
}

// countSource counts c for its source, if l limits those, unless the source has limit already.
func (c *connection) countSource(l *listener, limit int) bool {
	ip := c.Source.Addr()
	if l.MaxConnectionsPerSource == 0 || !ip.IsValid() {
		return true
	}
	if !l.usage.sources.Load().add(sourceOf(ip, l.IPv6Prefix), limit) {
		return false
	}
	c.countedBy = uint8(l.IPv6Prefix)
	return true
}

func (c *connection) uncountSource() {
	if c.countedBy != 0 {
		c.front.usage.sources.Load().remove(sourceOf(c.Source.Addr(), int(c.countedBy)))
		c.countedBy = 0
	}
}

// adopt counts c, which was open before l had a say, whatever the limits.
func (c *connection) adopt(t *core.Task, l *listener) {
	l.usage.open.Add(1)
	l.usage.held[connectionSlots].Add(1)
	c.recount(l)
	c.enrol(t)
}

// recount counts c for its source as l would have.
func (c *connection) recount(l *listener) {
	c.uncountSource()
	if !l.forwards(c.Source.Addr()) {
		c.countSource(l, 0)
	}
}

// exit undoes enter or adopt, as far as that went.
func (c *connection) exit() {
	c.uncountSource()
	if c.place == 0 {
		return
	}
	p, u := c.front.proxy, c.front.usage
	p.rolls[c.home].remove(c)
	u.open.Add(-1)
	u.held[connectionSlots].Add(-1)
	p.open.Add(-1)
}

// recountSources counts the open connections of the listeners whose way of
// counting sources differs from that in old.
func (p *Proxy) recountSources(next, old *plan) {
	before, changed := map[*usage]*listener{}, map[*usage]*listener{}
	for _, l := range old.listeners {
		before[l.usage] = l
	}
	for _, l := range next.listeners {
		was := before[l.usage]
		if was != nil && l.MaxConnectionsPerSource > 0 &&
			(was.MaxConnectionsPerSource == 0 || was.IPv6Prefix != l.IPv6Prefix || !slices.Equal(was.TrustedProxies, l.TrustedProxies)) {
			changed[l.usage] = l
		}
	}
	if len(changed) == 0 {
		return
	}
	_ = p.onEachCore(p.alive, func(t *core.Task) error { // a core that stops needs no counts
		for _, c := range p.rolls[t.Core().Index()].open {
			// Until its header has come, a client has the address of the peer that sends it.
			if l := changed[c.front.usage]; l != nil && (!l.AcceptProxy || c.Source != c.peer()) {
				c.recount(l)
			}
		}
		return nil
	})
}

// A roll lists the connections that one core has open, in no order.
type roll struct {
	open []*connection
	_    cacheLine
}

func (c *connection) enrol(t *core.Task) {
	c.home = uint16(t.Core().Index())
	r := &c.front.proxy.rolls[c.home]
	r.open = append(r.open, c)
	c.place = int32(len(r.open))
}

func (r *roll) remove(c *connection) {
	end := len(r.open) - 1
	last := r.open[end]
	r.open[c.place-1], last.place = last, c.place
	r.open[end], c.place = nil, 0
	r.open = r.open[:end]
}
