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
	// It has either listeners or, for UDP, switchboards: one for each core.
	perCore []*net.Listener
	boards  []*switchboard
	// queues holds one for each core, or is nil if it uses their default ones.
	queues   []*core.Queue
	allotted bool // queues is final; guarded by Proxy.mu

	listener atomic.Pointer[listener] // nil until its first plan is in force
	// feeds is set once a client of it has been passed on to this proxy itself.
	feeds atomic.Bool
	// fed is set once this proxy has passed an HTTP request on to it.
	fed, closed atomic.Bool

	// lastHTTP is the newest of its listeners that speaks HTTP.
	lastHTTP atomic.Pointer[listener]
	// visitors are its HTTP clients. Each core has its own.
	visitors []visitorList
}

func (p *Proxy) listen(e endpoint, udp bool) (*socket, error) {
	for began := p.uptime(); ; {
		s, err := p.tryListen(e, udp)
		if !errors.Is(err, syscall.EADDRINUSE) || p.uptime()-began >= bindPatience || !p.sleep(p.serving, bindPause) {
			return s, err
		}
	}
}

func (p *Proxy) tryListen(e endpoint, udp bool) (*socket, error) {
	removeStaleSocket(p.world, e)
	network, address := e.dialArgs()
	s, cores := new(socket), len(p.runtime.Cores())
	if udp {
		s.boards = make([]*switchboard, cores)
	} else {
		s.perCore, s.visitors = make([]*net.Listener, cores), make([]visitorList, cores)
	}
	err := p.onEachCore(p.alive, func(t *core.Task) (err error) {
		if udp {
			return s.listenUDP(t, address)
		}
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

func (s *socket) addr() net.Addr {
	if s.boards != nil {
		return s.boards[0].conn.LocalAddr()
	}
	return s.perCore[0].Addr()
}

// descriptors returns the most that s holds apart from its admitted clients: on
// each core a socket, a client that waits for its turn, and any that other cores
// have handed over.
func (s *socket) descriptors() int64 {
	each := 2
	if placeOf(s.addr()).path != "" && len(s.perCore) > 1 {
		each += reserve.HandedOver
	}
	return int64(each*len(s.perCore) + len(s.boards))
}

// closeSocket closes s, and waits until its address is free or ctx is done. The UDP
// socket of a proxy that stops stays for a moment, for the answers that are due.
func (p *Proxy) closeSocket(ctx context.Context, s *socket) {
	s.closed.Store(true)
	var patience time.Duration
	switch {
	case p.lineage.isOver():
		patience = lastAnswersOnHandover
	case p.serving.Err() != nil:
		patience = lastAnswers
	}
	_ = p.onEachCore(ctx, func(t *core.Task) error { // a core that stops closes its part itself
		i := t.Core().Index()
		if s.boards != nil && s.boards[i] != nil {
			s.boards[i].close(t, patience)
		}
		if s.perCore != nil && s.perCore[i] != nil {
			s.perCore[i].Close()
		}
		if s.queues != nil && s.queues[i] != nil {
			s.queues[i].Close()
		}
		return nil
	})
}

// maxQueues bounds the scheduler's work in choosing one.
const maxQueues = 32

// allotQueues gives each new socket of next a queue, so that the listeners that
// have work get equal parts of a core. One has the default queue, so a proxy with
// a single listener has no other. So do those beyond maxQueues.
func (p *Proxy) allotQueues(next *plan) {
	var own, inDefault int
	for _, s := range next.bound() {
		if s.queues != nil {
			own++
		} else if s.allotted {
			inDefault++
		}
	}
	for _, l := range next.listeners {
		s := l.socket
		if s.allotted {
			continue
		}
		s.allotted = true
		if inDefault == 0 || own+1 == maxQueues {
			inDefault++
			continue
		}
		own++
		s.queues = make([]*core.Queue, len(p.runtime.Cores()))
		_ = p.onEachCore(p.alive, func(t *core.Task) error { // a core that stops needs none
			s.queues[t.Core().Index()] = t.Core().NewQueue(core.QueueConfig{Name: l.Name})
			return nil
		})
	}
}

// start runs body in s's queue on c, which must be the caller's core. A nil s has the default one.
func (s *socket) start(c *core.Core, body func(*core.Task) error) *core.JoinHandle[struct{}] {
	if s == nil || s.queues == nil || s.queues[c.Index()] == nil {
		return c.Go(body)
	}
	return s.queues[c.Index()].Go(body)
}

func (p *Proxy) startAccepting(s *socket) {
	for _, c := range p.runtime.Cores() {
		c.Go(func(*core.Task) error {
			if s.boards == nil {
				s.start(c, func(t *core.Task) error { return p.accept(t, s) }).SetName("accept " + s.addr().String())
				return nil
			}
			b := s.boards[c.Index()]
			b.reading = s.start(c, b.serve)
			b.reading.SetName("receive " + s.addr().String())
			return nil
		})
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

func (f *front) descriptorsHeld() *atomic.Int64 { return &f.usage.held[clientDescriptors] }

// takeRoom waits for the descriptors of one client. If t is aborted, it takes none.
func (l *listener) takeRoom(t *core.Task) error {
	if l.share != nil {
		if err := l.takeFrom(t, l.share, nil); err != nil {
			return err
		}
	}
	err := l.takeFrom(t, &l.proxy.descriptors, l.descriptorsHeld())
	if err != nil && l.share != nil {
		l.share.give(nil, l.cost)
	}
	return err
}

func (l *listener) takeFrom(t *core.Task, b *budget, held *atomic.Int64) error {
	if b.tryTake(held, l.cost) {
		return nil
	}
	p := l.proxy
	l.tallies[t.Core().Index()].acceptWaits.Add(1)
	if p.acceptWarning.allow(p.clock) {
		p.log.Warn("cannot accept; clients are waiting", "listener", l.Name, "error", syscall.EMFILE,
			"connections", p.open.Load(), "descriptor_limit", p.allowance.limit)
	}
	return b.take(t, held, l.cost)
}

func (f *front) giveRoom() {
	f.proxy.descriptors.give(f.descriptorsHeld(), f.cost)
	if f.share != nil {
		f.share.give(nil, f.cost)
	}
}
