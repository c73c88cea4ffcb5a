package kernel

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/percore/percore/internal/world"
)

const defaultLatency = 100 * time.Microsecond

// A link joins two hosts, in both directions alike.
type link struct {
	latency  time.Duration
	cutUntil time.Duration
}

func (k *Kernel) link(a, b *Host) *link {
	if b.ipv4.Less(a.ipv4) {
		a, b = b, a
	}
	l := k.links[[2]*Host{a, b}]
	if l == nil {
		l = &link{latency: defaultLatency}
		k.links[[2]*Host{a, b}] = l
	}
	return l
}

// reaches reports whether a packet from h now gets to other, which may be nil.
func (h *Host) reaches(other *Host) bool {
	return other != nil && other.Up() && (other == h || h.k.now() >= h.k.link(h, other).cutUntil)
}

// travel calls arrive when a packet that h sends now gets to other, and no earlier
// than notBefore. It returns that time. On one host, that is before it returns.
func (h *Host) travel(other *Host, notBefore time.Duration, arrive func()) time.Duration {
	if other == h {
		arrive()
		return 0
	}
	latency := defaultLatency
	if other != nil {
		latency = h.k.link(h, other).latency
	}
	return h.k.after(max(latency+h.delay(slowPacket), notBefore-h.k.now()), arrive).when
}

// SetLatency sets the time that a packet takes between a and b.
func (k *Kernel) SetLatency(a, b *Host, d time.Duration) { k.link(a, b).latency = d }

// Partition drops all packets between a and b, until Heal.
func (k *Kernel) Partition(a, b *Host) {
	a.trace(Fault, "is cut off from %s", b.Name)
	k.cut(a, b, never)
}

func (k *Kernel) cut(a, b *Host, until time.Duration) {
	l := k.link(a, b)
	l.cutUntil = max(l.cutUntil, until)
	k.eachStream(a, b, (*socket).suspect)
	k.eachStream(b, a, (*socket).suspect)
}

// Heal undoes Partition.
func (k *Kernel) Heal(a, b *Host) {
	a.trace(Event, "can reach %s again", b.Name)
	k.link(a, b).cutUntil = 0
	k.resumeStreams()
}

// Reset breaks every connection between a and b.
func (k *Kernel) Reset(a, b *Host) {
	k.eachStream(a, b, (*socket).sever)
	k.eachStream(b, a, (*socket).sever)
}

// eachStream calls f for a's end of every TCP connection to b.
func (k *Kernel) eachStream(a, b *Host, f func(*socket)) {
	for _, s := range slices.Clone(a.sockets) {
		if s.state == established && s.isTCP() && s.peer.host == b {
			f(s)
		}
	}
}

// resumeStreams delivers what has waited for a path that may be back.
func (k *Kernel) resumeStreams() {
	k.after(0, func() {
		for _, h := range k.hosts {
			for _, s := range slices.Clone(h.sockets) {
				s.deliver()
			}
		}
	})
}

// maybeCut lets the seed part h from other.
func (h *Host) maybeCut(other *Host) {
	if other == nil || other == h || other.faults&Partitions == 0 {
		return
	}
	if i := h.inject(partition, len(outages)); i > 0 {
		h.trace(Fault, "is cut off from %s for %v", other.Name, outages[i-1])
		h.k.cut(h, other, h.k.now()+outages[i-1])
		h.k.after(outages[i-1], h.k.resumeStreams)
	}
}

func (h *Host) owns(ip netip.Addr) bool { return ip == h.ipv4 || ip == h.ipv6 || ip.IsLoopback() }

// route returns the host that h reaches at ip, or nil, and the address that it
// does so from.
func (h *Host) route(ip netip.Addr) (to *Host, from netip.Addr) {
	switch {
	case ip.IsLoopback() && ip.Is4():
		return h, loopback4
	case ip.IsLoopback():
		return h, ip
	case ip.Is4():
		from = h.ipv4
	default:
		from = h.ipv6
	}
	if i := slices.IndexFunc(h.k.hosts, func(other *Host) bool { return other.owns(ip) }); i >= 0 {
		to = h.k.hosts[i]
	}
	return to, from
}

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func canonical(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

// SetName makes name resolve to addrs, or to nothing.
func (k *Kernel) SetName(name string, addrs []netip.Addr) {
	k.script.host.trace(Event, "%s is at %v", name, addrs)
	k.names[canonical(name)] = addrs
}

// lookUpTimeout is how long a resolver waits for silent name servers.
const lookUpTimeout = 10 * time.Second

// LookUpHost implements world.Names.
func (p *Process) LookUpHost(ctx context.Context, _ *net.Resolver, network, name string) ([]netip.Addr, error) {
	p.enter()
	h := p.host
	var found []netip.Addr
	asksServer := false
	if ip, err := netip.ParseAddr(name); err == nil {
		found = []netip.Addr{ip}
	} else if canonical(name) == "localhost" {
		found = []netip.Addr{loopback4, netip.IPv6Loopback()}
	} else {
		asksServer = true
		wait, failure := 2*defaultLatency+h.delay(slowLookUp), (*net.DNSError)(nil)
		switch h.inject(failedLookUp, 2) {
		case 1:
			failure = &net.DNSError{Err: "server misbehaving", Name: name, IsTemporary: true}
		case 2:
			wait, failure = lookUpTimeout, &net.DNSError{Err: "i/o timeout", Name: name, IsTemporary: true, IsTimeout: true}
		}
		if failure != nil {
			h.trace(Fault, "%v", failure)
		}
		if !world.Sleep(ctx, p, wait) {
			return nil, &net.DNSError{Err: "operation was canceled", UnwrapErr: ctx.Err(), Name: name}
		}
		if failure != nil {
			return nil, failure
		}
		found = slices.Clone(p.k.names[canonical(name)])
	}
	found = slices.DeleteFunc(found, func(ip netip.Addr) bool { return network == "ip4" && !ip.Is4() || network == "ip6" && ip.Is4() })
	h.trace(Event, "looks up %s (%s): %v", name, network, found)
	switch {
	case len(found) == 0 && asksServer:
		return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	case len(found) == 0:
		return nil, &net.AddrError{Err: "no suitable address found", Addr: name}
	}
	return found, nil
}

var services = map[string]int{"ftp": 21, "ssh": 22, "smtp": 25, "domain": 53, "http": 80, "https": 443}

// LookUpPort implements world.Names.
func (p *Process) LookUpPort(_ context.Context, _ *net.Resolver, network, service string) (int, error) {
	if port, known := services[strings.ToLower(service)]; known || service == "" {
		return port, nil
	}
	port, err := strconv.Atoi(service)
	switch {
	case err != nil:
		return 0, &net.DNSError{Err: "unknown port", Name: network + "/" + service, IsNotFound: true}
	case port < 0 || port > 65535:
		return 0, &net.AddrError{Err: "invalid port", Addr: service}
	}
	return port, nil
}

// InterfaceIndex implements world.Names.
func (p *Process) InterfaceIndex(name string) (uint32, error) {
	if i := slices.Index([]string{"lo", "eth0"}, name); i >= 0 {
		return uint32(i + 1), nil
	}
	return 0, &net.AddrError{Err: "no such network interface", Addr: name}
}
