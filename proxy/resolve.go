package proxy

import (
	"context"
	"errors"
	stdnet "net"
	"net/netip"
	"slices"
	"time"

	"github.com/percore/percore/internal/world"
)

// lookupRetry is the longest wait between look-ups of a name that has no address yet.
const lookupRetry = time.Second

// A name is a host name of upstreams. Its fields are guarded by monitor.mu.
type name struct {
	host      string
	addresses []netip.Addr // the last good answer of each family, sorted; replaced, never changed
	failing   bool
	pools     []*pool // that use it

	interval time.Duration
	stop     context.CancelFunc // ends the look-ups at that interval
}

// lookUp returns the names in pools, after a first look-up of those that are new.
func (m *monitor) lookUp(ctx context.Context, pools []*pool) map[string]*name {
	names := map[string]*name{}
	lookups := world.NewGroup(m.proxy.world)
	m.mu.Lock()
	for _, p := range pools {
		for _, u := range p.upstreams {
			host := u.endpoint.host
			if names[host] != nil || !u.endpoint.named() {
				continue
			}
			n := m.names[host]
			if n == nil {
				n = &name{host: host, stop: func() {}}
				lookups.Go(func() { m.resolve(ctx, n) })
			}
			names[host] = n
		}
	}
	m.mu.Unlock()
	lookups.Wait()
	return names
}

// schedule has n looked up as often as the most eager of its pools wants.
func (m *monitor) schedule(n *name) {
	interval := n.pools[0].ResolveInterval
	for _, p := range n.pools {
		interval = min(interval, p.ResolveInterval)
	}
	if interval == n.interval {
		return
	}
	n.stop()
	ctx, stop := context.WithCancel(m.proxy.alive)
	n.interval, n.stop = interval, stop
	m.proxy.background.Go(func() {
		for {
			wait := interval
			if len(m.addressesOf(n)) == 0 {
				wait = min(wait, lookupRetry)
			}
			if !m.proxy.sleep(ctx, wait) {
				return
			}
			m.resolve(ctx, n)
		}
	})
}

func (m *monitor) addressesOf(n *name) []netip.Addr {
	m.mu.Lock()
	defer m.mu.Unlock()
	return n.addresses
}

// resolve looks n up and tells its pools. It sets no time limit: the resolver
// has its own, and a shorter one would keep it from asking a second server.
func (m *monitor) resolve(ctx context.Context, n *name) {
	if !m.lookupSlots.take(ctx) {
		return
	}
	found, err := lookUpHost(ctx, m.proxy.world, m.proxy.options.Resolver, n.host, m.addressesOf(n))
	m.lookupSlots.give()

	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	changed := !slices.Equal(found, n.addresses)
	if changed {
		n.addresses = found
		for _, p := range n.pools {
			m.refresh(p)
		}
	}
	if err != nil && !n.failing {
		m.proxy.log.Warn("cannot resolve; keeping any earlier answer", "name", n.host, "error", err)
	}
	if changed || err == nil && n.failing {
		m.proxy.log.Info("resolved", "name", n.host, "addresses", found)
	}
	n.failing = err != nil
}

// lookUpHost returns host's addresses, sorted. Where a query fails it returns the
// error too, and the known addresses stand in for the answer.
func lookUpHost(ctx context.Context, w world.World, resolver *stdnet.Resolver, host string, known []netip.Addr) ([]netip.Addr, error) {
	// Both families are asked for together, or a search list could lead each to
	// another host.
	answer, err := w.LookUpHost(ctx, resolver, "ip", host)
	if err != nil {
		return known, err
	}
	var found []netip.Addr
	for _, ip := range answer {
		found = append(found, ip.Unmap())
	}
	for _, family := range []struct {
		network string
		has     func(netip.Addr) bool
	}{{"ip4", netip.Addr.Is4}, {"ip6", netip.Addr.Is6}} {
		if slices.ContainsFunc(found, family.has) || !slices.ContainsFunc(known, family.has) {
			continue
		}
		// That answer does not say whether the family is gone or its query failed.
		strict := stdnet.Resolver{PreferGo: resolver.PreferGo, Dial: resolver.Dial, StrictErrors: true}
		again, failure := w.LookUpHost(ctx, &strict, family.network, host)
		if dns, ok := errors.AsType[*stdnet.DNSError](failure); ok && !dns.IsNotFound {
			err = failure
		}
		for _, ip := range known {
			confirmed := slices.ContainsFunc(again, func(a netip.Addr) bool { return a.Unmap() == ip })
			if family.has(ip) && (err != nil || confirmed) {
				found = append(found, ip)
			}
		}
	}
	slices.SortFunc(found, netip.Addr.Compare) // servers rotate their answers, which is no change
	return slices.Compact(found), err
}
