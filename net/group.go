package net

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

// A group is the sockets with which the cores of a runtime serve one address.
type group struct {
	// These do not change once it has a member.
	world   world.World
	runtime *core.Runtime
	spread  Spread
	asked   endpoint
	// bound is the address as the kernel completed it. Siblings bind to it if
	// reusePort is set, and otherwise duplicate a member's descriptor.
	bound     endpoint
	reusePort bool
	v6Only    bool
	open      bool        // other processes are welcome to the address
	adopted   bool        // the socket was made elsewhere, and the group has no members
	inherited bool        // its first sockets came from an Estate
	file      *socketFile // of a Unix socket that has one

	// These are guarded by groups.
	exposed bool // a member that has left was
	lent    bool // another process may hold its sockets
	paused  bool // its clients are for that process

	members atomic.Pointer[[]*member] // in order of joining; replaced, never changed in place
	ipv4    atomic.Pointer[group]     // on 0.0.0.0, if it came after this one on [::]
	nextLog atomic.Int64              // the clock's reading before which no failed accept is logged
}

// A member is one core's socket in a group. One that was dialled has no group.
type member struct {
	group    *group
	core     *core.Core
	sys      int
	listener *Listener // nil for a datagram socket
	slot     int       // its number for steer; guarded by groups
	// exposed says that the program has seen the descriptor, and may have duplicated it.
	exposed atomic.Bool
	intake
}

// groups guards every group. It is taken to bind and to close, never for I/O.
var groups struct {
	sync.Mutex
	all     []*group
	estates []*Estate // those that have yet to open
}

// join resolves address and gives m a socket that is bound to it.
func (lc ListenConfig) join(t *core.Task, m *member, network string, kind int, address string) error {
	n, err := parseNetwork(network, kind)
	if err == nil && (lc.Spread > ThisCore || lc.Backlog < 0) {
		err = fmt.Errorf("invalid ListenConfig: Spread %d, Backlog %d", lc.Spread, lc.Backlog)
	}
	if address == "" && n.family != unix.AF_UNIX {
		address = ":0"
	}
	var found []endpoint
	if err == nil {
		found, err = n.resolve(nil, address).Await(t)
	}
	if err == context.Canceled {
		return err
	}
	if err != nil {
		return &OpError{Op: "listen", Net: network, Err: err}
	}
	// As in the standard library, a name's IPv4 addresses are preferred.
	if slices.ContainsFunc(found, func(e endpoint) bool { return e.family() == unix.AF_INET }) {
		found = slices.DeleteFunc(found, func(e endpoint) bool { return e.family() != unix.AF_INET })
	}
	w := reactor.From(future.ContextOf(t)).World
	m.core = t.Core()
	m.exposed.Store(lc.Control != nil)
	err = lc.enrol(w, m, found)
	for pause := time.Millisecond; pause <= lastBindPause && mayBeReleased(w, m.group.asked, err); pause *= 2 {
		if _, err := core.Sleep(pause).Await(t); err != nil {
			return err
		}
		err = lc.enrol(w, m, found)
	}
	// The clients of a core that began sooner may have every descriptor.
	for (errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE)) && len(m.group.list()) > 0 {
		if _, err := core.Sleep(10 * time.Millisecond).Await(t); err != nil {
			return err
		}
		err = lc.enrol(w, m, found)
	}
	if err != nil {
		return &OpError{Op: "listen", Net: network, Addr: m.group.asked.addr(), Err: err}
	}
	return nil
}

// The kernel dismantles the ring of a process that was killed in the background, so
// its sockets outlive it. The pauses in which its successor waits for that double.
const lastBindPause = 128 * time.Millisecond

// mayBeReleased reports whether err, from binding to at, can be due to such a socket.
func mayBeReleased(w world.World, at endpoint, err error) bool {
	if !errors.Is(err, unix.EADDRINUSE) || at.path != "" && !isAbstract(at.path) {
		return false
	}
	groups.Lock()
	defer groups.Unlock()
	return !slices.ContainsFunc(groups.all, func(g *group) bool {
		return g.world == w && g.bound.network.kind == at.network.kind && g.bound.ip.Port() == at.ip.Port() && g.bound.path == at.path
	})
}

// enrol puts m in a group on one of found that admits it, or else in a new one.
// Each core makes its own look-up, and the answers need not be in the same order.
func (lc ListenConfig) enrol(w world.World, m *member, found []endpoint) (err error) {
	groups.Lock()
	defer groups.Unlock()
	admits := func(g *group) bool { return g.admits(m.core, lc.Spread) && slices.ContainsFunc(found, g.serves) }
	if i := slices.IndexFunc(groups.all, admits); i >= 0 {
		m.group = groups.all[i]
		if !lc.inheritNext(m) {
			m.sys, err = lc.sibling(m.group)
			m.mute = m.group.inherited && !m.group.reusePort && m.listener == nil && found[0].family() != unix.AF_UNIX
		}
	} else {
		m.group = &group{world: w, runtime: m.core.Runtime(), spread: lc.Spread, asked: found[0]}
		if !lc.inheritFirst(m.group, found) || !lc.inheritNext(m) { //percore:ok it looks at a socket's file, as bind would
			m.sys, err = lc.first(m.group)
			err = m.group.explainClash(err)
		}
	}
	if err != nil {
		return err
	}
	g := m.group
	m.paused = g.paused || m.mute
	members := append(slices.Clip(g.list()), m)
	if len(members) == 1 {
		groups.all = append(groups.all, g)
	}
	for slot, m := range members {
		m.slot = slot
	}
	g.setMembers(members)
	return nil
}

// list returns g's members, and needs no lock.
func (g *group) list() []*member {
	if members := g.members.Load(); members != nil {
		return *members
	}
	return nil
}

func (g *group) setMembers(members []*member) {
	g.members.Store(&members)
	if g.steered() && len(members) > 0 {
		_ = steer(g.world, withSpares(members)) // sandboxes cannot
	}
}

// steered reports whether g keeps strangers from its clients. It cannot once a
// socket that has left may live on as a duplicate, which is owed its share.
func (g *group) steered() bool { return g.reusePort && !g.open && !g.exposed && !g.paused }

func (g *group) admits(c *core.Core, spread Spread) bool {
	return g.runtime == c.Runtime() && g.spread == spread && spread != ThisCore &&
		!slices.ContainsFunc(g.list(), func(m *member) bool { return m.core == c })
}

// serves reports whether e is g's address, as it was asked for or as it turned out.
func (g *group) serves(e endpoint) bool {
	return e == g.asked || e == g.asked.withPort(g.bound.ip.Port()) || e == g.bound
}

// otherHalf returns the group on [::] if g is for 0.0.0.0, and the other way
// round, or nil.
func (g *group) otherHalf() *group {
	for _, other := range groups.all {
		a, b := g.asked, other.asked
		samePort := g.world == other.world && a.network.kind == b.network.kind && a.ip.Port() == other.bound.ip.Port()
		if samePort && (a.isIPv4Half() && b.isIPv6Half() || a.isIPv6Half() && b.isIPv4Half()) {
			return other
		}
	}
	return nil
}

// first makes g's first socket.
func (lc ListenConfig) first(g *group) (int, error) {
	at, half := g.asked, g.otherHalf()
	g.v6Only = at.network.family == unix.AF_INET6 || at.isIPv6Half() && half != nil
	g.reusePort = at.family() != unix.AF_UNIX && lc.Spread != ThisCore && len(g.runtime.Cores()) > 1
	if at.isIPv4Half() && half != nil && !half.v6Only && half.ipv4Half() == nil {
		return lc.takeIPv4(g, half)
	}
	if at.anyHost && at.network.family == unix.AF_UNSPEC {
		sys, err := lc.claim(g, at.withIP(netip.IPv6Unspecified()))
		if !errors.Is(err, unix.EAFNOSUPPORT) {
			return sys, err
		}
	}
	return lc.claim(g, at)
}

// claim makes g's first socket on an address that nobody has, or that is shared.
func (lc ListenConfig) claim(g *group, at endpoint) (int, error) {
	sys, err := lc.open(g, at, func(sys int) (err error) {
		// Control, too, may have asked to share.
		g.open = lc.SharePort || isOn(g.world, sys, unix.SO_REUSEPORT)
		if at.family() == unix.AF_UNIX || !g.reusePort && !g.open {
			return at.bind(g.world, sys)
		}
		if !g.open {
			at, err = checkVacant(g.world, sys, at)
			if err != nil {
				return err
			}
		}
		return at.bindShared(g.world, sys)
	})
	if err != nil {
		return -1, err
	}
	g.bound, g.file = at.localOf(g.world, sys), socketFileOf(g.world, at)
	return sys, nil
}

// takeIPv4 makes g's first socket on 0.0.0.0, where dual has both IP versions.
// Two such sockets can be bound only with SO_REUSEPORT, and then the kernel gives
// every IPv4 client to the IPv4 one.
func (lc ListenConfig) takeIPv4(g, dual *group) (int, error) {
	if held := dual.list()[0].sys; !isOn(g.world, held, unix.SO_REUSEPORT) {
		if err := setReusePort(g.world, held, true); err != nil {
			return -1, err
		}
		defer setReusePort(g.world, held, false) //nolint:errcheck // it could be set
	}
	sys, err := lc.openShared(g, g.asked)
	if err != nil {
		return -1, err
	}
	g.bound, g.open = g.asked.localOf(g.world, sys), lc.SharePort
	g.reusePort = true // even for one core, which then needs steering too
	dual.ipv4.Store(g)
	return sys, nil
}

// ipv4Half returns the live group that has taken IPv4 from g, or nil.
func (g *group) ipv4Half() *group {
	if half := g.ipv4.Load(); half != nil && len(half.list()) > 0 {
		return half
	}
	return nil
}

func (lc ListenConfig) sibling(g *group) (int, error) {
	if g.reusePort {
		return lc.openShared(g, g.bound)
	}
	return duplicate(g.world, g.list()[0].sys)
}

func (lc ListenConfig) openShared(g *group, at endpoint) (int, error) {
	return lc.open(g, at, func(sys int) error { return at.bindShared(g.world, sys) })
}

// open makes a socket for g, has bind bind it to at, and listens.
func (lc ListenConfig) open(g *group, at endpoint, bind func(sys int) error) (int, error) {
	stream := at.network.kind == unix.SOCK_STREAM
	return at.newSocket(g.world, func(sys int) error {
		err := at.setDefaults(g.world, sys, keepAliveOf(lc.KeepAlive, lc.KeepAliveConfig))
		if err == nil && at.family() == unix.AF_INET6 {
			err = setOption(g.world, sys, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, oneIf(g.v6Only))
		}
		if err == nil && at.family() != unix.AF_UNIX && stream {
			err = setOption(g.world, sys, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		}
		if err == nil && at.family() != unix.AF_UNIX && !stream && (at.isWildcard() || g.reusePort) {
			err = at.askDestinations(g.world, sys)
		}
		if at.family() == unix.AF_INET6 && !stream && g.reusePort {
			// The member that takes multicasts must get those of a group that another
			// has joined. That is the default, except for IPv4 on an IPv6 socket.
			_ = setOption(g.world, sys, unix.IPPROTO_IP, unix.IP_MULTICAST_ALL, 1) // sandboxes lack it
		}
		if err == nil {
			err = at.control(sys, lc.Control)
		}
		if err == nil {
			err = bind(sys)
		}
		if err == nil && stream {
			err = listen(g.world, sys, cmp.Or(lc.Backlog, math.MaxUint16))
		}
		return err
	})
}

// takesBroadcasts reports whether m is the one to handle a broadcast or multicast
// from sender, of which the kernel gives every socket on the port a copy.
func (m *member) takesBroadcasts(sender netip.Addr) bool {
	g := m.group
	switch {
	case g == nil:
		return true
	case sender.Is4() && g.ipv4Half() != nil:
		return false
	}
	return !g.reusePort || g.list()[0] == m
}

// leave takes m, whose descriptor is still open, out of its group.
func (m *member) leave() {
	g := m.group
	if g == nil || g.adopted {
		return
	}
	defer m.closeSpares()
	groups.Lock()
	defer groups.Unlock()
	rest := slices.DeleteFunc(slices.Clone(g.list()), func(other *member) bool { return other == m })
	if g.steered() && (len(rest) == 0 || m.exposed.Load()) {
		unsteer(g.world, m.sys)
	}
	g.exposed = g.exposed || m.exposed.Load()
	g.setMembers(rest)
	if len(rest) > 0 {
		return
	}
	groups.all = slices.DeleteFunc(groups.all, func(other *group) bool { return other == g })
	if g.file != nil && !g.exposed && !g.lent {
		g.file.remove()
	}
}

// closed follows leave, once m's descriptor is closed. Only then can it be told
// whether a duplicate still needs the socket's file.
func (m *member) closed() {
	g := m.group
	if g == nil || g.file == nil {
		return
	}
	groups.Lock()
	defer groups.Unlock()
	if (g.exposed || g.lent) && len(g.list()) == 0 && g.file.abandoned() {
		g.file.remove()
	}
}
