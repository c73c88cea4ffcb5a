package proxy

import (
	"context"
	"errors"
	"io/fs"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/reserve"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

// The kernel takes a killed process's rings apart in the background, and its
// sockets listen until then. A successor that starts at once has to wait that out.
const (
	bindPatience = 500 * time.Millisecond
	bindPause    = 50 * time.Millisecond
)

// A socket is one address, bound on every core. It outlives reloads.
type socket struct {
	perCore  []*net.Listener
	listener atomic.Pointer[listener] // nil until its first plan is in force
	// feeds is set once a client of it has been passed on to this proxy itself.
	feeds atomic.Bool
	// fed is set once this proxy has passed an HTTP request on to it.
	fed, closed atomic.Bool

	// lastHTTP is the newest of its listeners that speaks HTTP.
	lastHTTP atomic.Pointer[listener]
	// visitors are its HTTP clients. Each core has its own.
	visitors []list.Queue[*visitor]
}

func (p *Proxy) listen(e endpoint) (*socket, error) {
	for began := p.uptime(); ; {
		s, err := p.tryListen(e)
		if !errors.Is(err, syscall.EADDRINUSE) || p.uptime()-began >= bindPatience || !p.sleep(p.serving, bindPause) {
			return s, err
		}
	}
}

func (p *Proxy) tryListen(e endpoint) (*socket, error) {
	removeStaleSocket(p.world, e)
	network, address := e.dialArgs()
	s := &socket{perCore: make([]*net.Listener, len(p.runtime.Cores()))}
	s.visitors = make([]list.Queue[*visitor], len(s.perCore))
	err := p.onEachCore(p.alive, func(t *core.Task) (err error) {
		s.perCore[t.Core().Index()], err = net.Listen(t, network, address)
		return err
	})
	if err != nil {
		p.closeSocket(p.alive, s)
		return nil, err
	}
	return s, nil
}

// removeStaleSocket removes e's file if it is a socket on which nobody listens,
// as a crash leaves it. Anything else is left for bind to complain about.
func removeStaleSocket(w world.World, e endpoint) {
	if info, err := w.Lstat(e.path); err != nil || info.Mode().Type() != fs.ModeSocket || e.path[0] == '@' {
		return
	}
	// A live listener turns a socket of the wrong type away without hearing of it.
	if errors.Is(tryConnect(w, unix.AF_UNIX, unix.SOCK_DGRAM, &unix.SockaddrUnix{Name: e.path}), syscall.ECONNREFUSED) {
		_ = w.Remove(e.path) // if not, bind will complain
	}
}

func (s *socket) addr() net.Addr { return s.perCore[0].Addr() }

// descriptors returns the most that s holds apart from its admitted clients: on
// each core a socket, a client that waits for its turn, and any that other cores
// have handed over.
func (s *socket) descriptors() int64 {
	each := 2
	if placeOf(s.addr()).path != "" && len(s.perCore) > 1 {
		each += reserve.HandedOver
	}
	return int64(each * len(s.perCore))
}

// closeSocket closes s, and waits until its address is free or ctx is done.
func (p *Proxy) closeSocket(ctx context.Context, s *socket) {
	s.closed.Store(true)
	_ = p.onEachCore(ctx, func(t *core.Task) error { // a core that stops closes its part itself
		if ln := s.perCore[t.Core().Index()]; ln != nil {
			ln.Close()
		}
		return nil
	})
}

func (p *Proxy) startAccepting(s *socket) {
	for _, c := range p.runtime.Cores() {
		c.Go(func(t *core.Task) error { return p.accept(t, s) }).SetName("accept " + s.addr().String())
	}
}

// accept serves s on t's core until s is closed.
func (p *Proxy) accept(t *core.Task, s *socket) error {
	ln := s.perCore[t.Core().Index()]
	for {
		conn, err := ln.Accept().Await(t)
		if err == nil {
			err = s.admitInTurn(t, conn)
		}
		if errors.Is(err, net.ErrClosed) || stopping(err) {
			return nil
		}
		if err != nil {
			p.log.Error("the listener has failed", "listener", s.listener.Load().Name, "error", err)
			return nil
		}
	}
}

// admitInTurn admits a client once there are descriptors to relay it. Until then
// the caller accepts no more, and later clients wait in the kernel's queue.
func (s *socket) admitInTurn(t *core.Task, conn *net.Conn) error {
	l := s.listener.Load()
	if err := l.takeRoom(t); err != nil {
		_ = conn.Reset()
		return err
	}
	l.admit(t, conn)
	return nil
}

// takeRoom waits for the descriptors of one client. If t is aborted, it takes none.
func (l *listener) takeRoom(t *core.Task) error {
	if l.share != nil {
		if err := l.takeFrom(t, l.share); err != nil {
			return err
		}
	}
	err := l.takeFrom(t, &l.proxy.descriptors)
	if err != nil && l.share != nil {
		l.share.give(l.cost)
	}
	return err
}

func (l *listener) takeFrom(t *core.Task, b *budget) error {
	if b.tryTake(l.cost) {
		return nil
	}
	p := l.proxy
	l.tallies[t.Core().Index()].acceptWaits.Add(1)
	if p.acceptWarning.allow(p.clock) {
		p.log.Warn("cannot accept; clients are waiting", "listener", l.Name, "error", syscall.EMFILE,
			"connections", p.open.Load(), "descriptor_limit", p.allowance.limit)
	}
	return b.take(t, l.cost)
}

func (f *front) giveRoom() {
	f.proxy.descriptors.give(f.cost)
	if f.share != nil {
		f.share.give(f.cost)
	}
}
