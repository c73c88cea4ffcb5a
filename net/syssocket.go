package net

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// This file makes, binds and connects sockets that are on no core yet.

// newSocket makes a socket that suits e, and gives it to prepare. If that fails,
// the socket is closed.
func (e endpoint) newSocket(w world.World, prepare func(sys int) error) (int, error) {
	sys, err := w.Socket(e.family(), e.network.kind)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	if err := prepare(sys); err != nil {
		w.Close(sys)
		return -1, err
	}
	return sys, nil
}

// setDefaults sets the options that the standard library does. A listener's
// connections inherit them.
func (e endpoint) setDefaults(w world.World, sys int, keepAlive KeepAliveConfig) error {
	switch {
	case e.family() == unix.AF_UNIX:
		return nil
	case e.network.kind == unix.SOCK_DGRAM:
		return setOption(w, sys, unix.SOL_SOCKET, unix.SO_BROADCAST, 1)
	}
	if err := setOption(w, sys, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1); err != nil || !keepAlive.Enable {
		return err
	}
	return setKeepAlive(w, sys, keepAlive)
}

// askDestinations has the UDP socket sys report where each datagram was sent.
func (e endpoint) askDestinations(w world.World, sys int) error {
	// An IPv6 socket needs this one too, for the IPv4 that it takes.
	err := setOption(w, sys, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	if err != nil || e.family() == unix.AF_INET {
		return err
	}
	if e.isWildcard() {
		// IPv6 needs this to answer from an address that is local by a route alone.
		_ = setOption(w, sys, unix.IPPROTO_IP, unix.IP_FREEBIND, 1) // sandboxes lack it
	}
	return setOption(w, sys, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
}

// control calls the Control of a Dialer or a ListenConfig, if it has one.
func (e endpoint) control(sys int, f func(network, address string, c syscall.RawConn) error) error {
	if f == nil {
		return nil
	}
	return f(e.network.name, e.addr().String(), rawNumber{sys: sys})
}

func (e endpoint) bind(w world.World, sys int) error {
	name, err := e.sockaddr(w)
	if err != nil {
		return err
	}
	return os.NewSyscallError("bind", w.Bind(sys, name))
}

// connect returns a bare errno, since most are news rather than failures.
func (e endpoint) connect(w world.World, sys int) error {
	name, err := e.sockaddr(w)
	if err != nil {
		return err
	}
	return w.Connect(sys, name)
}

func listen(w world.World, sys, backlog int) error {
	return os.NewSyscallError("listen", w.Listen(sys, backlog))
}

func duplicate(w world.World, sys int) (int, error) {
	copied, err := w.Dup(sys)
	return copied, os.NewSyscallError("fcntl", err)
}
