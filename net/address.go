package net

import (
	"context"
	stdnet "net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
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
	if strings.HasPrefix(address, ":") {
		if address == ":" {
			address = ":0"
		}
		if n.family == unix.AF_INET6 {
			address = "[::]" + address
		} else {
			address = "0.0.0.0" + address
		}
	}
	ip, err := netip.ParseAddrPort(address)
	return n.at(ip.Addr(), ip.Port()), err == nil && n.allows(ip.Addr().Unmap())
}

// resolve returns a future of the endpoints that address names, best first. A
// nil resolver is the default one.
func (n network) resolve(resolver *stdnet.Resolver, address string) future.Awaitable[[]endpoint] {
	if e, ok := n.literal(address); ok {
		return future.Ready([]endpoint{e}, nil)
	}
	return reactor.Blocking("a name look-up", func(ctx context.Context) ([]endpoint, error) {
		host, service, err := stdnet.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		port, err := resolver.LookupPort(ctx, n.name, service)
		if err != nil {
			return nil, err
		}
		if e, ok := n.literal(stdnet.JoinHostPort(host, strconv.Itoa(port))); ok {
			return []endpoint{e}, nil
		}
		ips, err := resolver.LookupNetIP(ctx, "ip"+n.name[len("tcp"):], host)
		var found []endpoint
		for _, ip := range ips {
			found = append(found, n.at(ip, uint16(port)))
		}
		return found, err
	})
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

func (e endpoint) sockaddr() (unix.Sockaddr, error) {
	ip, port := e.ip.Addr(), int(e.ip.Port())
	switch e.family() {
	case unix.AF_UNIX:
		if limit := len(unix.RawSockaddrUnix{}.Path) - 1; len(e.path) > limit {
			return nil, &stdnet.AddrError{Addr: e.path, Err: "a socket's path is limited to " + strconv.Itoa(limit) + " bytes"}
		}
		return &unix.SockaddrUnix{Name: e.path}, nil
	case unix.AF_INET:
		return &unix.SockaddrInet4{Addr: ip.As4(), Port: port}, nil
	}
	zone, err := zoneIndex(ip.Zone())
	return &unix.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: zone}, err
}

func zoneIndex(zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(index), nil
	}
	link, err := stdnet.InterfaceByName(zone)
	if err != nil {
		return 0, err
	}
	return uint32(link.Index), nil
}

// localOf returns the endpoint that sys, a socket of e's family, is bound to.
func (e endpoint) localOf(sys int) endpoint {
	if e.family() == unix.AF_UNIX {
		return e.named(unix.Getsockname(sys))
	}
	return endpoint{network: e.network, ip: poll.LocalName(sys)}
}

// peerOf is like localOf, for the other end.
func (e endpoint) peerOf(sys int) endpoint {
	if e.family() == unix.AF_UNIX {
		return e.named(unix.Getpeername(sys))
	}
	return endpoint{network: e.network, ip: poll.PeerName(sys, e.family())}
}

func (e endpoint) named(name unix.Sockaddr, _ error) endpoint {
	if e.path = ""; name != nil {
		e.path = name.(*unix.SockaddrUnix).Name
	}
	return e
}

func (e endpoint) streamKind() poll.Kind {
	if e.family() == unix.AF_UNIX {
		return poll.UnixStream
	}
	return poll.TCP
}

// A controlFunc is the Control of a Dialer or a ListenConfig.
type controlFunc = func(network, address string, c syscall.RawConn) error

// newSocket makes a socket that suits e, and gives it to control and then to
// prepare. If either fails, the socket is closed.
func (e endpoint) newSocket(control controlFunc, prepare func(sys int) error) (int, error) {
	sys, err := unix.Socket(e.family(), e.network.kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	switch { // these are the standard library's defaults
	case e.family() == unix.AF_UNIX:
	case e.network.kind == unix.SOCK_STREAM:
		err = setOption(sys, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // accepted connections inherit it
	default:
		err = setOption(sys, unix.SOL_SOCKET, unix.SO_BROADCAST, 1)
	}
	if err == nil && control != nil {
		err = control(e.network.name, e.addr().String(), rawNumber{sys: sys})
	}
	if err == nil {
		err = prepare(sys)
	}
	if err != nil {
		_ = unix.Close(sys)
		return -1, err
	}
	return sys, nil
}

func (e endpoint) bind(sys int) error {
	name, err := e.sockaddr()
	if err != nil {
		return err
	}
	return os.NewSyscallError("bind", unix.Bind(sys, name))
}
