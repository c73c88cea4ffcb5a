package proxy

import (
	"errors"
	"fmt"
	stdnet "net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

// reclaimInterval is the least time between two closings of idle connections for
// the sake of their descriptors.
const reclaimInterval = 50 * time.Millisecond

// An origin holds the HTTP connections to one server, for one plan.
type origin struct {
	proxy    *Proxy
	server   *server
	held     *atomic.Int64 // by its listener, of origins.open
	route    *httpRoute
	pool     *pool // of route, unless a reload came while a request was queued
	client   web.Client
	upstream *web.Upstream
	// atOurDoor says that a listener of this proxy has the server's port or file name.
	atOurDoor bool
	closed    atomic.Bool
	open      int // connections; guarded by origins.mu
}

// originFor returns the origin of s, which search has just given for a request of route.
func (s *server) originFor(l *listener, route *httpRoute, search *search) (*origin, error) {
	for {
		old := s.origin.Load()
		if old != nil && !old.closed.Load() && !old.outdatedBy(route, search.pool) {
			return old, nil
		}
		o, err := newOrigin(s, l, route, search)
		if err != nil {
			return nil, err
		}
		if s.origin.CompareAndSwap(old, o) && old != nil {
			old.close()
		}
	}
}

// outdatedBy reports whether route and p are of a later plan than o. A request of an
// earlier plan makes do with o, or the two would close each other's origins for ever.
func (o *origin) outdatedBy(route *httpRoute, p *pool) bool {
	if p != o.pool {
		return p.serial > o.pool.serial
	}
	return route != o.route && route.pool == p
}

func newOrigin(s *server, l *listener, route *httpRoute, search *search) (o *origin, err error) {
	o = &origin{proxy: l.proxy, server: s, held: &l.usage.held[originDescriptors], route: route, pool: search.pool}
	o.atOurDoor = len(l.proxy.plan.Load().doors[s.place().door()]) > 0
	o.client.Dial, o.client.TLS = o.dial, o.pool.tlsFor(s)
	// Dial has its own limit, and this adds a handshake's.
	o.client.ConnectTimeout = max(2*o.pool.ConnectTimeout, o.pool.ConnectTimeout)
	o.client.ResponseTimeout, o.client.BodyTimeout, o.client.MaxHeadBytes = route.responseTimeout, l.BodyTimeout, int(l.MaxHeadSize)
	if limit := search.entry().MaxConnections; limit > 0 {
		o.client.MaxIdleConns = (limit-1)/len(l.tallies) + 1 // a core's share
	}
	o.upstream, err = o.client.Upstream(o.url())
	return o, err
}

// url returns the server's upstream as package web takes it.
func (o *origin) url() string {
	u := o.server.upstream
	scheme := o.pool.schemes[u]
	switch {
	case u.endpoint.path != "" && scheme == "http":
		return u.label
	case u.endpoint.path != "":
		return scheme + "://localhost" // dial knows the path
	}
	host, _, _ := strings.Cut(u.endpoint.host, "%")
	return scheme + "://" + stdnet.JoinHostPort(host, strconv.Itoa(int(u.endpoint.port)))
}

func (o *origin) close() {
	o.closed.Store(true)
	o.client.Close()
}

// A dialError is a failure to connect, as opposed to one on a connection.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

var errNoRoom = fmt.Errorf("the proxy has no descriptor left for an upstream: %w", syscall.EMFILE)

// dial connects to the server's own address, whatever its upstream's name gives by now.
func (o *origin) dial(t *core.Task, _, _ string) (*net.Conn, error) {
	s, all := o.server, &o.proxy.origins
	if !all.take(o) {
		return nil, dialError{errNoRoom}
	}
	s.upstream.attempts.of(t.Core().Index()).Add(1)
	conn, err := o.pool.dialUnlessOutrun(t, s)
	if !errors.Is(err, errOutrun) && (err != nil || o.client.TLS == nil) { // else the handshake will tell
		s.observe(o.pool.HealthCheck, err)
	}
	if err != nil {
		all.give(o)
		return nil, dialError{err}
	}
	conn.OnClose(func() { all.give(o) })
	return conn, nil
}

// origins counts the connections to HTTP upstreams against their share of the
// descriptors. Its lock is taken for a new connection, and not for a request.
type origins struct {
	clock       clock
	mu          sync.Mutex
	size        int64
	division    *division // of size
	open        atomic.Int64
	inUse       []*origin     // those with connections that have not been closed
	nextReclaim time.Duration // by uptime
}

// reserve takes the upstreams' share of room, and returns what is left for clients.
// Idle clients need no upstream, so they get the larger part.
func (a *origins) reserve(room int64, next *plan) int64 {
	if !slices.ContainsFunc(next.listeners, func(l *listener) bool { return l.HTTP }) {
		return room // and the requests of listeners that are gone keep the old share
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.size = max(room*2/5, 1)
	return room - a.size
}

// divideAmong keeps a part of the upstreams' share for each of the HTTP listeners.
func (a *origins) divideAmong(sites []*listener) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.division = divide(originDescriptors, a.size, 1, sites)
}

// leastCost returns the descriptors of the plan's cheapest client.
func (p *plan) leastCost() int64 {
	least := int64(relayCost)
	for _, l := range p.listeners {
		least = min(least, l.cost)
	}
	return least
}

func (a *origins) take(o *origin) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.division.claim(&a.open, o.held, 1) {
		return false
	}
	o.open++
	if o.open == 1 {
		a.inUse = append(a.inUse, o)
	}
	return true
}

func (a *origins) give(o *origin) {
	a.mu.Lock()
	defer a.mu.Unlock()
	o.held.Add(-1)
	a.open.Add(-1)
	o.open--
	if o.open > 0 {
		return
	}
	if i := slices.Index(a.inUse, o); i >= 0 {
		a.inUse = slices.Delete(a.inUse, i, i+1)
	}
}

// closeAll closes the idle connections, and the others as their requests end.
func (a *origins) closeAll() {
	a.mu.Lock()
	all := a.inUse
	a.inUse, a.nextReclaim = nil, a.clock.uptime()+reclaimInterval
	a.mu.Unlock()
	for _, o := range all {
		o.close()
	}
}

// reclaim is closeAll, for a request that waits for a descriptor.
func (a *origins) reclaim() {
	a.mu.Lock()
	due := a.clock.uptime() >= a.nextReclaim
	a.mu.Unlock()
	if due {
		a.closeAll()
	}
}
