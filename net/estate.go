package net

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/world"
)

// An Estate is the listening sockets of one runtime, stream and datagram, as they
// pass between processes. Package handover has it all put together; use an Estate
// for socket activation, or for a protocol of your own.
//
// Its methods may be called from any goroutine, but not from a task.
type Estate struct {
	runtime *core.Runtime
	// unclaimed is what was inherited and is on no core yet. It is guarded by groups.
	unclaimed []foreign
}

// NewEstate returns the estate of rt, and takes over the inherited descriptors,
// also if it fails. Until [Estate.Open], a [Listen] or [ListenPacket] on rt for the
// address of one of them uses that socket, and leaves its clients waiting.
//
// An address may have more sockets or fewer than rt has cores, and all are served.
// An inherited socket keeps its backlog, and the options that a ListenConfig's
// Control would set.
func NewEstate(rt *core.Runtime, inherited []int) (*Estate, error) {
	e := &Estate{runtime: rt}
	for _, sys := range inherited {
		f, err := examine(world.Real, sys)
		if err == nil && f.role != aListener && (f.role != aDatagramSocket || f.remote != nil) {
			err = errors.New("want a listener or an unconnected datagram socket, but this is " + string(f.role))
		}
		if err != nil {
			for _, sys := range inherited {
				world.Real.Close(sys)
			}
			return nil, &OpError{Op: "inherit", Net: f.local.network.name, Err: err}
		}
		f.sys = sys
		e.unclaimed = append(e.unclaimed, f)
	}
	groups.Lock()
	defer groups.Unlock()
	groups.estates = append(groups.estates, e)
	return e, nil
}

// Open has the runtime's sockets take clients, at first and again after Yield. It
// closes the inherited sockets that nobody has asked for, and returns their addresses.
func (e *Estate) Open() (unused []Addr) {
	groups.Lock()
	defer groups.Unlock()
	for _, g := range e.groups() {
		members := g.list()
		for i, f := range e.take(g.bound) {
			members[i%len(members)].addSpare(f.sys)
		}
		g.paused = false
		g.setMembers(members)
		for _, m := range members {
			m.home.Post(m.resume) // a core that has stopped has closed it
		}
	}
	return e.release()
}

// Close closes the inherited sockets that are not in use, for a runtime that
// will never Open.
func (e *Estate) Close() {
	groups.Lock()
	defer groups.Unlock()
	e.release()
}

// Control calls f with a descriptor of each socket, for it to send to another
// process. No socket is bound or closed in this one until f returns.
func (e *Estate) Control(f func(sockets []int) error) error {
	groups.Lock()
	defer groups.Unlock()
	var sockets []int
	seen := map[uint64]bool{} // cores may hold duplicates of one socket
	for _, g := range e.groups() {
		g.lent = true
		for _, m := range g.list() {
			for _, sys := range append([]int{m.sys}, m.spareNumbers...) {
				var stat unix.Stat_t
				if err := unix.Fstat(sys, &stat); err != nil {
					return os.NewSyscallError("fstat", err)
				}
				if !seen[stat.Ino] {
					seen[stat.Ino] = true
					sockets = append(sockets, sys)
				}
			}
		}
	}
	return f(sockets)
}

// handedPatience is how long Yield waits for Accept to take the clients that
// cores have accepted for each other.
const handedPatience = 100 * time.Millisecond

// Yield leaves all further clients and datagrams to the other holders of the
// sockets: Accept and reads wait, while writes go on. Closing the sockets then
// disturbs nobody. It returns when every core has heard, or ctx is done.
func (e *Estate) Yield(ctx context.Context) {
	var members []*member
	groups.Lock()
	for _, g := range e.groups() {
		g.paused, g.lent = true, true
		members = append(members, g.list()...)
	}
	heard, told := make(chan struct{}, len(members)), 0
	for _, m := range members {
		if m.home.Post(func() { m.paused = true; heard <- struct{}{} }) {
			told++
		}
	}
	groups.Unlock()
	for range told {
		select {
		case <-heard:
		case <-ctx.Done():
		}
	}
	holdsClients := func(m *member) bool { return m.listener != nil && m.listener.ahead.Load() > 0 }
	for began := time.Now(); slices.ContainsFunc(members, holdsClients) && time.Since(began) < handedPatience; {
		time.Sleep(time.Millisecond)
	}
}

// The functions below are called with groups locked.

func (e *Estate) groups() []*group {
	return slices.DeleteFunc(slices.Clone(groups.all), func(g *group) bool { return g.runtime != e.runtime })
}

func (e *Estate) release() (unused []Addr) {
	for len(e.unclaimed) > 0 {
		at := e.unclaimed[0].local
		unused = append(unused, at.addr())
		for _, f := range e.take(at) {
			world.Real.Close(f.sys)
		}
	}
	groups.estates = slices.DeleteFunc(groups.estates, func(other *Estate) bool { return other == e })
	return unused
}

func (f foreign) isAt(bound endpoint) bool {
	return f.local.network.kind == bound.network.kind && f.local.ip == bound.ip && f.local.path == bound.path
}

// take removes and returns the unclaimed sockets that are bound to an address.
func (e *Estate) take(bound endpoint) (taken []foreign) {
	var rest []foreign
	for _, f := range e.unclaimed {
		if f.isAt(bound) {
			taken = append(taken, f)
		} else {
			rest = append(rest, f)
		}
	}
	e.unclaimed = rest
	return taken
}

// estateOf returns the estate of rt while that has yet to open, or nil.
func estateOf(rt *core.Runtime) *Estate {
	if i := slices.IndexFunc(groups.estates, func(e *Estate) bool { return e.runtime == rt }); i >= 0 {
		return groups.estates[i]
	}
	return nil
}

// inheritFirst makes g, which has no member yet, the group of the inherited sockets
// on one of found, and reports whether there are any.
func (lc ListenConfig) inheritFirst(g *group, found []endpoint) bool {
	e := estateOf(g.runtime)
	if e == nil {
		return false
	}
	for _, asked := range found {
		i := slices.IndexFunc(e.unclaimed, func(f foreign) bool { return f.answers(asked) })
		if i < 0 {
			continue
		}
		first := e.unclaimed[i]
		g.asked, g.bound = asked, first.local
		g.bound.network = asked.network
		g.v6Only, g.open, g.file = isV6Only(first.sys), lc.SharePort, socketFileOf(world.Real, g.bound)
		g.inherited, g.paused, g.lent = true, true, true
		sockets := e.take(g.bound)
		e.unclaimed = append(e.unclaimed, sockets...)
		g.reusePort = len(sockets) > 1 && g.mayBindBeside(sockets)
		return true
	}
	return false
}

// explainClash names the inherited socket, if it is one that has kept g from binding.
func (g *group) explainClash(err error) error {
	e := estateOf(g.runtime)
	if e == nil || !errors.Is(err, unix.EADDRINUSE) || g.asked.family() == unix.AF_UNIX {
		return err
	}
	for _, f := range e.unclaimed {
		if f.local.network.kind == g.asked.network.kind && f.local.ip.Port() == g.asked.ip.Port() {
			return fmt.Errorf("%w: the socket that was inherited is on %s", err, f.local.addr())
		}
	}
	return err
}

// mayBindBeside reports whether the cores for which no socket is left can have
// their own. Clients must be kept from those until Open: closing one resets its
// queue, and this process may yet fail.
func (g *group) mayBindBeside(sockets []foreign) bool {
	if len(sockets) >= len(g.runtime.Cores()) || g.open || g.bound.network.kind == unix.SOCK_DGRAM {
		return true
	}
	return steer(world.Real, firstSlots(sockets[0].sys, len(sockets))) == nil
}

// inheritNext gives m an inherited socket of its group, and reports whether one was left.
func (lc ListenConfig) inheritNext(m *member) bool {
	g, e := m.group, estateOf(m.group.runtime)
	if e == nil || !g.inherited {
		return false
	}
	i := slices.IndexFunc(e.unclaimed, func(f foreign) bool { return f.isAt(g.bound) })
	if i < 0 {
		return false
	}
	// Its maker may have been a service manager. It is of use without any of these.
	for _, f := range e.unclaimed[i:] {
		if len(g.list()) > 0 || !f.isAt(g.bound) {
			continue
		}
		_ = unix.SetNonblock(f.sys, true)
		unix.CloseOnExec(f.sys)
		_ = g.bound.setDefaults(world.Real, f.sys, keepAliveOf(lc.KeepAlive, lc.KeepAliveConfig))
		if f.role == aDatagramSocket && g.bound.family() != unix.AF_UNIX && (g.bound.isWildcard() || g.reusePort) {
			_ = g.bound.askDestinations(world.Real, f.sys)
		}
	}
	m.sys = e.unclaimed[i].sys
	e.unclaimed = slices.Delete(e.unclaimed, i, i+1)
	return true
}

// answers reports whether f is the socket that binding to asked would make.
func (f foreign) answers(asked endpoint) bool {
	at := f.local
	switch {
	case at.network.kind != asked.network.kind, (at.family() == unix.AF_UNIX) != (asked.family() == unix.AF_UNIX):
		return false
	case at.family() == unix.AF_UNIX && isAbstract(asked.path):
		return isAbstract(at.path) && at.path[1:] == asked.path[1:]
	case at.family() == unix.AF_UNIX:
		have, haveErr := os.Stat(at.path)
		want, wantErr := os.Stat(asked.path)
		return haveErr == nil && wantErr == nil && os.SameFile(have, want)
	case at.ip.Port() != asked.ip.Port():
		return false
	case asked.anyHost && asked.network.family == unix.AF_UNSPEC && hasIPv6():
		return at.ip.Addr() == netip.IPv6Unspecified() && !isV6Only(f.sys)
	}
	have, _ := zoneIndex(world.Real, at.ip.Addr().Zone())
	want, _ := zoneIndex(world.Real, asked.ip.Addr().Zone()) // a wrong one is for bind to complain about
	return at.ip.Addr().WithZone("") == asked.ip.Addr().WithZone("") && have == want
}

func isV6Only(sys int) bool {
	value, err := getOption(world.Real, sys, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)
	return err == nil && value != 0
}

func hasIPv6() bool {
	sys, err := networks["tcp"].at(netip.IPv6Unspecified(), 0).newSocket(world.Real, func(int) error { return nil })
	if err == nil {
		world.Real.Close(sys)
	}
	return !errors.Is(err, unix.EAFNOSUPPORT)
}
