package net

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file makes, binds and connects sockets that are on no core yet.

// newSocket makes a socket that suits e, and gives it to prepare. If that fails,
// the socket is closed.
func (e endpoint) newSocket(prepare func(sys int) error) (int, error) {
	sys, err := unix.Socket(e.family(), e.network.kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	if err := prepare(sys); err != nil {
		closeSocket(sys)
		return -1, err
	}
	return sys, nil
}

// setDefaults sets the options that the standard library does. A listener's
// connections inherit them.
func (e endpoint) setDefaults(sys int, keepAlive KeepAliveConfig) error {
	switch {
	case e.family() == unix.AF_UNIX:
		return nil
	case e.network.kind == unix.SOCK_DGRAM:
		return setOption(sys, unix.SOL_SOCKET, unix.SO_BROADCAST, 1)
	}
	if err := setOption(sys, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1); err != nil || !keepAlive.Enable {
		return err
	}
	return setKeepAlive(sys, keepAlive)
}

// askDestinations has the UDP socket sys report where each datagram was sent.
func (e endpoint) askDestinations(sys int) error {
	// An IPv6 socket needs this one too, for the IPv4 that it takes.
	err := setOption(sys, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	if err != nil || e.family() == unix.AF_INET {
		return err
	}
	if e.isWildcard() {
		// IPv6 needs this to answer from an address that is local by a route alone.
		_ = setOption(sys, unix.IPPROTO_IP, unix.IP_FREEBIND, 1) // sandboxes lack it
	}
	return setOption(sys, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
}

// control calls the Control of a Dialer or a ListenConfig, if it has one.
func (e endpoint) control(sys int, f func(network, address string, c syscall.RawConn) error) error {
	if f == nil {
		return nil
	}
	return f(e.network.name, e.addr().String(), rawNumber{sys: sys})
}

func (e endpoint) bind(sys int) error {
	name, err := e.sockaddr()
	if err != nil {
		return err
	}
	return os.NewSyscallError("bind", unix.Bind(sys, name))
}

// connect returns a bare errno, since most are news rather than failures.
func (e endpoint) connect(sys int) error {
	name, err := e.sockaddr()
	if err != nil {
		return err
	}
	return unix.Connect(sys, name)
}

func listen(sys, backlog int) error { return os.NewSyscallError("listen", unix.Listen(sys, backlog)) }

func duplicate(sys int) (int, error) {
	copied, err := unix.FcntlInt(uintptr(sys), unix.F_DUPFD_CLOEXEC, 0)
	return copied, os.NewSyscallError("fcntl", err)
}

func closeSocket(sys int) { _ = unix.Close(sys) } // the number is released whatever close says
