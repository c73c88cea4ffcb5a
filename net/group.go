package net

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
)

// A Spread says how the cores that listen on one address share its clients.
type Spread uint8

// The ways to share clients.
const (
	// ByHash lets the kernel choose by the client's address (SO_REUSEPORT). It
	// costs nothing, and is even only over many clients. Where the kernel cannot,
	// as with Unix sockets, it means ByLoad.
	ByHash Spread = iota
	// ByLoad gives each connection to the core that has the fewest open.
	ByLoad
	// ThisCore shares nothing: the listener is its core's alone.
	ThisCore
)

// A ListenConfig holds options for listening. The zero ListenConfig is the one
// of [Listen].
type ListenConfig struct {
	// Spread says how cores share the clients.
	Spread Spread
	// SharePort lets other processes of the same user listen on the address too,
	// if they also ask to, and take a share of the clients. Where several cores
	// listen, the kernel lets in a later process that asks even if this one did not.
	SharePort bool
	// Backlog is how many connections the kernel holds for each listener. The
	// default, and the limit, is the sysctl net.core.somaxconn.
	Backlog int
	// Control, if not nil, is called on the core with each socket before it is
	// bound, to set options. Connections inherit most of them.
	Control func(network, address string, c syscall.RawConn) error
}

// A group is the sockets with which the cores of a runtime serve one address.
type group struct {
	key groupKey
	// bound is the address as the kernel completed it. Siblings bind to it if
	// reusePort is set, and otherwise duplicate a member's descriptor.
	bound     endpoint
	reusePort bool
	adopted   bool                      // the socket was made elsewhere, and the group has no members
	exposed   bool                      // a member that has left was; guarded by groups
	members   atomic.Pointer[[]*member] // replaced, never changed in place
	nextLog   atomic.Int64              // the clock's reading before which no failed accept is logged
}

type groupKey struct {
	runtime *core.Runtime
	asked   endpoint
	spread  Spread
}

// A member is one core's socket in a group.
type member struct {
	group    *group
	core     *core.Core
	sys      int
	listener *Listener // nil for a datagram socket
	// exposed says that the program has seen the descriptor, and may have duplicated it.
	exposed atomic.Bool
}

// groups guards every group. It is taken to bind and to close, never for I/O.
var groups struct {
	sync.Mutex
	all []*group
}

// These bound the wait for the kernel to let go of a core's closed sockets, which
// as a rule takes one poll that does not wait.
const (
	maxReleasePolls = 50
	releasePoll     = 100 * time.Microsecond
)

// join resolves address and gives m a socket that is bound to it.
func (lc ListenConfig) join(t *core.Task, m *member, network string, kind int, address string) error {
	n, err := parseNetwork(network, kind)
	var found []endpoint
	if address == "" && n.family != unix.AF_UNIX {
		address = ":0"
	}
	if err == nil {
		found, err = n.resolve(nil, address).Await(t)
	}
	if err == nil && (lc.Spread > ThisCore || lc.Backlog < 0) {
		err = fmt.Errorf("invalid ListenConfig: Spread %d, Backlog %d", lc.Spread, lc.Backlog)
	}
	if err != nil {
		return &OpError{Op: "listen", Net: network, Err: err}
	}
	// As in the standard library, a name's IPv4 address is preferred.
	asked := found[max(slices.IndexFunc(found, func(e endpoint) bool { return e.ip.Addr().Is4() }), 0)]
	m.core = t.Core()
	m.exposed.Store(lc.Control != nil)
	key := groupKey{m.core.Runtime(), asked, lc.Spread}
	home := reactor.From(future.ContextOf(t))
	for polls := 0; ; polls++ {
		// A socket that was just closed keeps its address until its requests end.
		err = lc.enrol(m, key)
		if !errors.Is(err, unix.EADDRINUSE) || home.Table.Open() == home.Unclosed() || polls == maxReleasePolls {
			break
		}
		home.Driver.Poll(releasePoll)
	}
	if err != nil {
		return &OpError{Op: "listen", Net: network, Addr: asked.addr(), Err: err}
	}
	return nil
}

// enrol puts m in the group that admits it, or else in a new one.
func (lc ListenConfig) enrol(m *member, key groupKey) (err error) {
	groups.Lock()
	defer groups.Unlock()
	if i := slices.IndexFunc(groups.all, func(g *group) bool { return g.admits(key, m.core) }); i >= 0 {
		m.group = groups.all[i]
		m.sys, err = lc.sibling(m.group)
	} else {
		m.group = &group{key: key}
		if m.sys, err = lc.first(m.group); err == nil {
			groups.all = append(groups.all, m.group)
		}
	}
	if err == nil {
		m.group.members.Store(new(append(slices.Clip(m.group.list()), m)))
	}
	return err
}

// list returns g's members, and needs no lock.
func (g *group) list() []*member {
	if members := g.members.Load(); members != nil {
		return *members
	}
	return nil
}

func (g *group) admits(key groupKey, c *core.Core) bool {
	if g.key.asked.ip.Port() == 0 && key.asked.ip.Port() == g.bound.ip.Port() {
		key.asked.ip = netip.AddrPortFrom(key.asked.ip.Addr(), 0) // the port that g was given
	}
	return g.key == key && key.spread != ThisCore && !slices.ContainsFunc(g.list(), func(m *member) bool { return m.core == c })
}

// first makes g's first socket. It allows siblings only once it is bound, so
// that binding fails if another process has the address.
func (lc ListenConfig) first(g *group) (int, error) {
	at := g.key.asked
	if at.network.family == unix.AF_UNSPEC && at.ip.Addr().IsUnspecified() {
		at = at.network.at(netip.IPv6Unspecified(), at.ip.Port()) // which takes both versions
	}
	sys, err := lc.open(at, lc.SharePort)
	if errors.Is(err, unix.EAFNOSUPPORT) && at != g.key.asked {
		at = g.key.asked
		sys, err = lc.open(at, lc.SharePort)
	}
	if err != nil {
		return -1, err
	}
	g.bound = at.localOf(sys)
	if at.family() != unix.AF_UNIX && lc.Spread != ThisCore && len(g.key.runtime.Cores()) > 1 {
		g.reusePort = setOption(sys, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) == nil
	}
	return sys, nil
}

func (lc ListenConfig) sibling(g *group) (int, error) {
	if g.reusePort {
		return lc.open(g.bound, true)
	}
	sys, err := unix.FcntlInt(uintptr(g.list()[0].sys), unix.F_DUPFD_CLOEXEC, 0)
	return sys, os.NewSyscallError("fcntl", err)
}

func (lc ListenConfig) open(at endpoint, reusePort bool) (int, error) {
	stream := at.network.kind == unix.SOCK_STREAM
	return at.newSocket(lc.Control, func(sys int) (err error) {
		if at.family() == unix.AF_INET6 {
			err = setOption(sys, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, oneIf(at.network.family == unix.AF_INET6))
		}
		if err == nil && at.family() != unix.AF_UNIX && stream {
			err = setOption(sys, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		}
		if err == nil && at.family() != unix.AF_UNIX && reusePort {
			err = setOption(sys, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
		}
		if err == nil {
			err = at.bind(sys)
		}
		if err == nil && stream {
			err = os.NewSyscallError("listen", unix.Listen(sys, cmp.Or(lc.Backlog, math.MaxUint16)))
		}
		return err
	})
}

// leave takes m, whose descriptor is still open, out of its group. It reports
// whether m is sure to be the last to use its socket.
func (m *member) leave() (last bool) {
	groups.Lock()
	defer groups.Unlock()
	g := m.group
	if g.adopted {
		return false
	}
	g.exposed = g.exposed || m.exposed.Load()
	g.members.Store(new(slices.DeleteFunc(slices.Clone(g.list()), func(other *member) bool { return other == m })))
	if len(g.list()) > 0 {
		return g.reusePort && !g.exposed
	}
	groups.all = slices.DeleteFunc(groups.all, func(other *group) bool { return other == g })
	if path := g.bound.path; path != "" && !strings.HasPrefix(path, "@") {
		_ = unix.Unlink(path) // somebody else may have
	}
	return !g.exposed
}
