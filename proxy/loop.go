package proxy

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

// A listener may pass its clients on to another of the same proxy, but they must
// not come back. No check of the config can rule that out: names move, and a
// Router goes where it likes. So a connection that may return to this proxy is
// given its source address before it connects, and leaves a hop under that
// address, from which the listener that accepts it learns where it has been.

var errLoop = errors.New("the upstream leads back to this listener, so connections would loop")

// A place is where a socket listens or connects: an IP address or a path.
type place struct {
	ip   netip.AddrPort
	path string
}

func placeOf(addr net.Addr) place {
	if unix, ok := addr.(*net.UnixAddr); ok {
		return place{path: unix.Name}
	}
	return place{ip: addrPort(addr)}
}

func placeOfIP(address string) place {
	ip, _ := netip.ParseAddrPort(address)
	return place{ip: netip.AddrPortFrom(ip.Addr().Unmap(), ip.Port())}
}

func (s *server) place() place {
	if s.network == "unix" {
		return place{path: s.address}
	}
	return place{ip: s.ip}
}

// A door is what all spellings of a place have in common: a port, or a file's name.
type door struct {
	port uint16
	file string
}

func (p place) door() door {
	if p.path != "" {
		return door{file: filepath.Base(p.path)}
	}
	return door{port: p.ip.Port()}
}

func (p *plan) indexDoors() {
	p.doors = map[door][]*socket{}
	for _, l := range p.listeners {
		if l.UDP {
			continue
		}
		door := placeOf(l.socket.addr()).door()
		p.doors[door] = append(p.doors[door], l.socket)
	}
}

// socketAt returns the socket that a connection to the place may reach, or nil.
// If nearby is set, the place may be on this host whatever its address.
func (p *plan) socketAt(to place, nearby bool) (found *socket) {
	ip := to.ip.Addr()
	for _, s := range p.doors[to.door()] {
		bound := placeOf(s.addr())
		switch {
		case bound == to:
			return s
		case to.path != "", ip.IsUnspecified():
			found = s
		case bound.ip.Addr().IsUnspecified() && (nearby || ip.IsLoopback()):
			if found == nil || bound.ip.Addr().Is4() == ip.Is4() {
				found = s
			}
		}
	}
	return found
}

// feeders returns the listeners that have another of p's for an upstream.
func (p *plan) feeders() (feeders []*listener) {
	for _, l := range p.listeners {
		feeds := false
		for _, pool := range l.pools { // in any order
			feeds = feeds || slices.ContainsFunc(pool.roster.Load().members, func(m member) bool {
				next := p.socketAt(m.place(), false)
				return next != nil && next != l.socket
			})
		}
		if feeds && !l.UDP {
			feeders = append(feeders, l)
		}
	}
	return feeders
}

// ownSocketAt returns the proxy's socket that c may reach at the place, or nil.
func (c *connection) ownSocketAt(to place) *socket {
	local, peer := addrPort(c.Conn.LocalAddr()).Addr(), addrPort(c.Conn.RemoteAddr()).Addr()
	// Every client within a loop comes from this host.
	nearby := to.ip.Addr() == local || peer == local && !local.IsLoopback()
	return c.front.proxy.plan.Load().socketAt(to, nearby)
}

// A hop is a connection from this proxy to itself.
type hop struct {
	key    hopKey
	passed []*socket // by its client, so far
}

type hopKey struct{ source, destination door }

// guardLoop is called with the socket on which c, a client of from, is about to
// connect to the place. It fails if that would close a loop.
func (c *connection) guardLoop(from *socket, to place, raw syscall.RawConn) error {
	next := c.ownSocketAt(to)
	if next == nil {
		return nil
	}
	p, local := c.front.proxy, placeOf(c.Conn.LocalAddr())
	var passed []*socket
	if arrival, ok := p.hops.Load(hopKey{placeOf(c.Conn.RemoteAddr()).door(), placeOf(from.addr()).door()}); ok {
		passed = arrival.(*hop).passed
	}
	if to == local || slices.Contains(passed, from) {
		if p.loopWarning.allow(p.clock) {
			p.log.Error("cutting a loop", "listener", c.front.name, "upstream", c.server.upstream.label, "error", errLoop)
		}
		return errLoop
	}
	from.feeds.Store(true)
	if !next.feeds.Load() {
		// An ordinary chain ends there, and a port bound early is slow to be reused.
		return nil
	}
	var source door
	var bindErr error
	if err := raw.Control(func(fd uintptr) { source, bindErr = bindAnywhere(p.world, int(fd)) }); err != nil {
		return err
	}
	if bindErr != nil {
		return bindErr
	}
	c.forgetHop()
	c.hop = &hop{hopKey{source, to.door()}, append(slices.Clip(passed), from)}
	p.hops.Store(c.hop.key, c.hop)
	return nil
}

func (c *connection) forgetHop() {
	if c.hop != nil {
		c.front.proxy.hops.CompareAndDelete(c.hop.key, c.hop)
		c.hop = nil
	}
}

// bindAnywhere has the kernel choose fd's port or abstract name.
func bindAnywhere(w world.World, fd int) (door, error) {
	family, err := w.Option(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	if err != nil {
		return door{}, os.NewSyscallError("getsockopt", err)
	}
	var anywhere unix.Sockaddr = new(unix.SockaddrUnix)
	switch family {
	case unix.AF_INET:
		anywhere = new(unix.SockaddrInet4)
	case unix.AF_INET6:
		anywhere = new(unix.SockaddrInet6)
	}
	if err := w.Bind(fd, anywhere); err != nil {
		return door{}, os.NewSyscallError("bind", err)
	}
	if family == unix.AF_UNIX {
		return door{file: w.LocalPath(fd)}, nil
	}
	return door{port: w.LocalName(fd).Port()}, nil
}
