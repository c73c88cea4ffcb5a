package net

import (
	"cmp"
	"context"
	stdnet "net"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

// A network is the parsed form of a name such as "tcp4".
type network struct {
	name   string
	family int // AF_UNSPEC allows either IP version
	kind   int // SOCK_STREAM or SOCK_DGRAM
}

var networks = map[string]network{
	"tcp":      {"tcp", unix.AF_UNSPEC, unix.SOCK_STREAM},
	"tcp4":     {"tcp4", unix.AF_INET, unix.SOCK_STREAM},
	"tcp6":     {"tcp6", unix.AF_INET6, unix.SOCK_STREAM},
	"unix":     {"unix", unix.AF_UNIX, unix.SOCK_STREAM},
	"udp":      {"udp", unix.AF_UNSPEC, unix.SOCK_DGRAM},
	"udp4":     {"udp4", unix.AF_INET, unix.SOCK_DGRAM},
	"udp6":     {"udp6", unix.AF_INET6, unix.SOCK_DGRAM},
	"unixgram": {"unixgram", unix.AF_UNIX, unix.SOCK_DGRAM},
}

// parseNetwork accepts the name of a network whose sockets are of the given kind.
func parseNetwork(name string, kind int) (network, error) {
	if n, ok := networks[name]; ok && n.kind == kind {
		return n, nil
	}
	return network{}, stdnet.UnknownNetworkError(name)
}

// An endpoint is an address that needs no look-up.
type endpoint struct {
	network network
	ip      netip.AddrPort
	path    string
	anyHost bool // the address has no host, and ip is the wildcard that stands in
}

func familyOf(ip netip.Addr) int {
	if ip.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func (n network) allows(ip netip.Addr) bool {
	return n.family == unix.AF_UNSPEC || n.family == familyOf(ip)
}

func (n network) at(ip netip.Addr, port uint16) endpoint {
	return endpoint{network: n, ip: netip.AddrPortFrom(ip.Unmap(), port)}
}

// literal returns the endpoint that address spells out, if it does.
func (n network) literal(address string) (endpoint, bool) {
	if n.family == unix.AF_UNIX {
		return endpoint{network: n, path: address}, true
	}
	anyHost := strings.HasPrefix(address, ":")
	if address == ":" {
		address = ":0"
	}
	switch {
	case anyHost && n.family == unix.AF_INET6:
		address = "[::]" + address
	case anyHost:
		address = "0.0.0.0" + address
	}
	ip, err := netip.ParseAddrPort(address)
	e := n.at(ip.Addr(), ip.Port())
	e.anyHost = anyHost
	return e, err == nil && n.allows(e.ip.Addr())
}

// resolve returns a future of the endpoints that address names, best first: at
// least one, or an error. A nil resolver is the default one.
func (n network) resolve(resolver *stdnet.Resolver, address string) future.Awaitable[[]endpoint] {
	if e, ok := n.literal(address); ok {
		return future.Ready([]endpoint{e}, nil)
	}
	resolver = cmp.Or(resolver, stdnet.DefaultResolver)
	return reactor.Offload(reactor.LookUps, reactor.NameLookUp, func(ctx context.Context, w world.World) ([]endpoint, error) {
		found, err := n.lookUp(ctx, w, resolver, address)
		if err != nil && ctx.Err() != nil {
			return nil, context.Canceled
		}
		return found, err
	})
}

// lookUp sets no time limit: any would cut short the resolver's own retries.
func (n network) lookUp(ctx context.Context, w world.World, resolver *stdnet.Resolver, address string) ([]endpoint, error) {
	host, service, err := stdnet.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := w.LookUpPort(ctx, resolver, n.name, service)
	if err != nil {
		return nil, err
	}
	if e, ok := n.literal(stdnet.JoinHostPort(host, strconv.Itoa(port))); ok {
		return []endpoint{e}, nil
	}
	family := "ip" // for IPv6 too, since it keeps zones
	if n.family == unix.AF_INET {
		family = "ip4"
	}
	ips, err := w.LookUpHost(ctx, resolver, family, host)
	if err != nil {
		return nil, err
	}
	var found []endpoint
	for _, ip := range ips {
		if n.allows(ip.Unmap()) {
			found = append(found, n.at(ip, uint16(port)))
		}
	}
	if len(found) == 0 {
		return nil, noSuitableAddress(host)
	}
	return found, nil
}

func noSuitableAddress(host string) error {
	return &stdnet.AddrError{Err: "no suitable address found", Addr: host}
}

// isWildcard reports whether e stands for every address of the host.
func (e endpoint) isWildcard() bool { return e.ip.Addr().Unmap().WithZone("").IsUnspecified() }

func (e endpoint) withIP(ip netip.Addr) endpoint {
	e.ip = netip.AddrPortFrom(ip, e.ip.Port())
	return e
}

func (e endpoint) withPort(port uint16) endpoint {
	e.ip = netip.AddrPortFrom(e.ip.Addr(), port)
	return e
}

func (e endpoint) family() int {
	if e.network.family == unix.AF_UNIX {
		return unix.AF_UNIX
	}
	return familyOf(e.ip.Addr())
}

func (e endpoint) addr() Addr {
	switch {
	case e.network.family == unix.AF_UNIX:
		return &UnixAddr{Net: e.network.name, Name: e.path}
	case e.network.kind == unix.SOCK_DGRAM:
		return stdnet.UDPAddrFromAddrPort(e.ip)
	}
	return stdnet.TCPAddrFromAddrPort(e.ip)
}

func (e endpoint) sockaddr(w world.World) (unix.Sockaddr, error) {
	ip, port := e.ip.Addr(), int(e.ip.Port())
	switch e.family() {
	case unix.AF_UNIX:
		return &unix.SockaddrUnix{Name: e.path}, checkPath(e.path)
	case unix.AF_INET:
		return &unix.SockaddrInet4{Addr: ip.As4(), Port: port}, nil
	}
	zone, err := zoneIndex(w, ip.Zone())
	return &unix.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: zone}, err
}

func isAbstract(path string) bool {
	return strings.HasPrefix(path, "@") || strings.HasPrefix(path, "\x00")
}

// checkPath refuses a name that the kernel would not take, or would cut short.
func checkPath(path string) error {
	switch {
	case len(path) > poll.MaxPath, len(path) == poll.MaxPath && !isAbstract(path):
		return &stdnet.AddrError{Addr: path, Err: "too long: a socket's path is limited to " + strconv.Itoa(poll.MaxPath-1) + " bytes"}
	case !isAbstract(path) && strings.Contains(path, "\x00"):
		return &stdnet.AddrError{Addr: path, Err: "zero byte in a path"}
	}
	return nil
}

func zoneIndex(w world.World, zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(index), nil
	}
	return w.InterfaceIndex(zone)
}

// localOf returns the endpoint that sys, a socket of e's family, is bound to.
func (e endpoint) localOf(w world.World, sys int) endpoint {
	if e.family() == unix.AF_UNIX {
		return e.named(w.LocalPath(sys))
	}
	return endpoint{network: e.network, ip: w.LocalName(sys)}
}

// peerOf is like localOf, for the other end.
func (e endpoint) peerOf(w world.World, sys int) endpoint {
	if e.family() == unix.AF_UNIX {
		return e.named(w.PeerPath(sys))
	}
	return endpoint{network: e.network, ip: w.PeerName(sys, e.family())}
}

// named calls a socket with no name "@", as the standard library does.
func (e endpoint) named(path string) endpoint {
	e.path = cmp.Or(path, "@")
	return e
}

func (e endpoint) streamKind() poll.Kind {
	if e.family() == unix.AF_UNIX {
		return poll.UnixStream
	}
	return poll.TCP
}
