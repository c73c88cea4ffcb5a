package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

type upstreamKey struct {
	listener, route string
	endpoint        endpoint
}

// An upstream is one entry of a pool, as logs and metrics name it. It outlives reloads.
type upstream struct {
	upstreamKey
	clock
	label string
	log   *slog.Logger

	// These are sums over its servers, past and present.
	open, attempts      count
	failures, ejections atomic.Int64

	// pool is the one in force, and nil once a reload has removed the upstream.
	pool  atomic.Pointer[pool]
	queue *waitingLine // its pool's, or noQueue before it has had one

	// servers has one for each address. It is guarded by monitor.mu.
	servers []*server
}

// newUpstream returns an upstream that so many cores can use without sharing a count.
func newUpstream(key upstreamKey, cores int, log *slog.Logger, clock clock) *upstream {
	u := &upstream{upstreamKey: key, log: log, clock: clock, open: make(count, cores), attempts: make(count, cores)}
	u.queue = noQueue
	own := u.newServer(key.endpoint.dialArgs())
	u.label = own.address
	if own.network == "unix" {
		u.label = unixPrefix + own.address
	}
	if !key.endpoint.named() {
		u.servers = []*server{own}
	}
	return u
}

// A server is one address of an upstream: what is chosen, dialled and judged.
type server struct {
	upstream         *upstream
	network, address string
	ip               netip.AddrPort // zero for a Unix socket, and for a name left to Dial
	seed             uint64         // for Hash
	health
	conduct
	load  load
	tls   atomic.Pointer[serverTLS]
	probe *probe // nil if none; guarded by monitor.mu
	// origin is nil until an HTTP request needs it.
	origin atomic.Pointer[origin]
}

func (u *upstream) newServer(network, address string) *server {
	s := &server{upstream: u, network: network, address: address, seed: hashOf(address)}
	s.load.byCore = make(count, len(u.open))
	if network != "unix" {
		s.ip, _ = netip.ParseAddrPort(address)
	}
	return s
}

// resolved returns s's address if a look-up gave it, and otherwise zero.
func (s *server) resolved() netip.AddrPort {
	if s.address == s.upstream.label {
		return netip.AddrPort{}
	}
	return s.ip
}

// acquire counts one more use of s, until release. Both take the caller's core.
func (s *server) acquire(core int) {
	s.load.add(core, 1)
	s.upstream.open.of(core).Add(1)
}

// tryAcquire is acquire, unless s has limit uses already. Zero is no limit.
func (s *server) tryAcquire(core int, limit int64) bool {
	if limit == 0 {
		s.acquire(core)
		return true
	}
	if !s.load.addUpTo(limit) {
		return false
	}
	s.upstream.open.of(core).Add(1)
	return true
}

func (s *server) release(core int) {
	s.load.add(core, -1)
	s.upstream.open.of(core).Add(-1)
	s.upstream.queue.advance()
}

func (s *server) report(level slog.Level, message string, args ...any) {
	u := s.upstream
	about := []any{"listener", u.listener, "route", u.route, "upstream", u.label}
	if s.resolved().IsValid() {
		about = append(about, "address", s.address)
	}
	u.log.Log(context.Background(), level, message, append(about, args...)...)
}

// shortage reports whether a failure to connect means that this process or host
// has run out of something, and so says nothing about the upstream.
func shortage(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EMFILE, syscall.ENFILE, // descriptors
		syscall.ENOBUFS, syscall.ENOMEM,
		syscall.ENOSPC,                            // epoll watches
		syscall.EADDRNOTAVAIL, syscall.EADDRINUSE: // ephemeral ports
		return true
	}
	return false
}

var errNoSource = errors.New("this host has no address from which to reach it")

// clarify tells the two meanings of EADDRNOTAVAIL apart: the ports have run out,
// which passes, or IPv6 is off, which makes the address as good as down. A UDP
// socket has ports of its own, and connects without sending anything.
func clarify(w world.World, to netip.AddrPort, err error) error {
	if !to.Addr().Is6() || !errors.Is(err, syscall.EADDRNOTAVAIL) {
		return err
	}
	name := &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	if index, err := strconv.ParseUint(to.Addr().Zone(), 10, 32); err == nil {
		name.ZoneId = uint32(index)
	} else if zone := to.Addr().Zone(); zone != "" {
		name.ZoneId, _ = w.InterfaceIndex(zone) // without it, the attempt proves nothing
	}
	if errors.Is(tryConnect(w, unix.AF_INET6, unix.SOCK_DGRAM, name), syscall.EADDRNOTAVAIL) {
		return fmt.Errorf("dial tcp %s: %w", to, errNoSource)
	}
	return err
}

// tryConnect returns the outcome of a connection that needs no wait.
func tryConnect(w world.World, family, kind int, to unix.Sockaddr) error {
	fd, err := w.Socket(family, kind)
	if err != nil {
		return err
	}
	defer w.Close(fd)
	return w.Connect(fd, to)
}

// upstreamsFault reports whether a failure to connect counts against the upstream.
func upstreamsFault(err error) bool {
	return !shortage(err) && !stopping(err) && !errors.Is(err, errLoop)
}
