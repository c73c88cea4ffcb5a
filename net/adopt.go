package net

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

// AdoptConn returns a Conn on t's core for a connected TCP or Unix stream socket,
// such as a *net.TCPConn of the standard library. Wrap a bare descriptor with
// [os.NewFile].
//
// The Conn has a duplicate of the descriptor, and the caller should close the
// original: the peer sees no close before that. The socket becomes non-blocking
// for both, and gets the default keep-alive probes if it has none. It keeps its
// other options.
func AdoptConn(t *core.Task, socket syscall.Conn) (*Conn, error) {
	home := reactor.From(future.ContextOf(t))
	f, err := adopt(home.World, socket, aConnection)
	if err != nil {
		return nil, err
	}
	f.keepAlive(home.World)
	c := new(Conn)
	c.open(home, f.sys, f.local.streamKind())
	c.local, c.remote, c.fd.Shared = f.local.addr(), f.remote, true
	return c, nil
}

// AdoptListener is like [AdoptConn], for a listening socket. Each core may adopt
// the same one. Closing the Listener leaves other descriptors of the socket
// listening, and does not remove a Unix socket's file. Its connections
// get TCP_NODELAY and keep-alive probes, like those of any other Listener.
func AdoptListener(t *core.Task, socket syscall.Conn) (*Listener, error) {
	home := reactor.From(future.ContextOf(t))
	f, err := adopt(home.World, socket, aListener)
	if err != nil {
		return nil, err
	}
	if f.local.family() != unix.AF_UNIX {
		_ = setOption(home.World, f.sys, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // early Multipath TCP lacks it
	}
	f.keepAlive(home.World)
	l := new(Listener)
	l.home = home
	l.member.group, l.member.sys = &group{world: home.World, bound: f.local, adopted: true}, f.sys
	l.start()
	return l, nil
}

// AdoptPacketConn is like [AdoptConn], for a UDP or Unix datagram socket,
// connected or not.
func AdoptPacketConn(t *core.Task, socket syscall.Conn) (*PacketConn, error) {
	home := reactor.From(future.ContextOf(t))
	f, err := adopt(home.World, socket, aDatagramSocket)
	if err != nil {
		return nil, err
	}
	c := new(PacketConn)
	c.start(home, f.sys, f.local)
	c.remote = f.remote
	if f.remote == nil && f.local.isWildcard() {
		c.wildcard = f.local.askDestinations(home.World, f.sys) == nil
	}
	return c, nil
}

// A role says what a socket is good for, in the words of an error message.
type role string

const (
	aConnection     role = "a stream connection"
	aListener       role = "a listener"
	aDatagramSocket role = "a datagram socket"
	anIdleSocket    role = "a stream socket that is neither connected nor listening"
	anotherSocket   role = "a socket that is not TCP, UDP, Unix stream or Unix datagram"
)

// A foreign is a socket that was made elsewhere.
type foreign struct {
	sys    int
	role   role
	local  endpoint
	remote Addr // nil unless connected
}

// keepAlive turns on probes for a TCP socket, unless its maker has.
func (f foreign) keepAlive(w world.World) {
	if f.local.family() != unix.AF_UNIX && !isOn(w, f.sys, unix.SO_KEEPALIVE) {
		_ = setKeepAlive(w, f.sys, KeepAliveConfig{Enable: true}) // early Multipath TCP lacks them
	}
}

// adopt returns a non-blocking duplicate of socket, if that has the wanted role.
func adopt(w world.World, socket syscall.Conn, want role) (f foreign, err error) {
	err = withDescriptor(socket, func(sys int) (err error) {
		f, err = examine(w, sys)
		if err != nil {
			return err
		}
		if f.role != want {
			return fmt.Errorf("want %s, but this is %s", want, f.role)
		}
		flags, err := w.Flags(sys)
		if err == nil {
			err = w.SetFlags(sys, flags|unix.O_NONBLOCK)
		}
		if err != nil {
			return os.NewSyscallError("fcntl", err)
		}
		f.sys, err = duplicate(w, sys)
		return err
	})
	if err != nil {
		return f, &OpError{Op: "adopt", Net: f.local.network.name, Err: err}
	}
	return f, nil
}

// withDescriptor calls f with the descriptor of c, which stays open meanwhile.
func withDescriptor(c syscall.Conn, f func(sys int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	failed := raw.Control(func(sys uintptr) { err = f(int(sys)) })
	return cmp.Or(failed, err)
}

func examine(w world.World, sys int) (foreign, error) {
	family, familyErr := getOption(w, sys, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, kindErr := getOption(w, sys, unix.SOL_SOCKET, unix.SO_TYPE)
	protocol, protocolErr := getOption(w, sys, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	if err := cmp.Or(familyErr, kindErr, protocolErr); err != nil {
		return foreign{}, err
	}
	var e endpoint
	switch ip := family == unix.AF_INET || family == unix.AF_INET6; {
	case family == unix.AF_UNIX && kind == unix.SOCK_STREAM:
		e.network = networks["unix"]
	case family == unix.AF_UNIX && kind == unix.SOCK_DGRAM:
		e.network = networks["unixgram"]
	case ip && kind == unix.SOCK_STREAM && (protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_MPTCP):
		e.network = networks["tcp"]
	case ip && kind == unix.SOCK_DGRAM && protocol == unix.IPPROTO_UDP:
		e.network = networks["udp"]
	default:
		return foreign{role: anotherSocket}, nil
	}
	f := foreign{local: e.localOf(w, sys), role: anIdleSocket}
	if ip := f.local.ip; family == unix.AF_INET6 && ip.Addr().Is4() {
		// An endpoint tells its socket's family by the form of its address.
		f.local.ip = netip.AddrPortFrom(netip.AddrFrom16(ip.Addr().As16()), ip.Port())
	}
	if w.Connected(sys) {
		f.remote = f.local.peerOf(w, sys).addr()
	}
	switch {
	case kind == unix.SOCK_DGRAM:
		f.role = aDatagramSocket
	case isOn(w, sys, unix.SO_ACCEPTCONN):
		f.role = aListener
	case f.remote != nil:
		f.role = aConnection
	}
	return f, nil
}
