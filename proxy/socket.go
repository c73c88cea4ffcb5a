package proxy

import (
	"context"
	"errors"
	"io/fs"
	stdnet "net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

// The bounds of the pause after a failed accept, which doubles while they go on.
const (
	minAcceptPause = 5 * time.Millisecond
	maxAcceptPause = 250 * time.Millisecond
)

// The kernel takes a killed process's rings apart in the background, and its
// sockets listen until then. A successor that starts at once has to wait that out.
const (
	bindAttempts = 10
	bindPause    = 50 * time.Millisecond
)

// A socket is one address, bound on every core. It outlives reloads.
type socket struct {
	perCore  []*net.Listener
	listener atomic.Pointer[listener] // nil until its first plan is in force
}

func (p *Proxy) listen(e endpoint) (*socket, error) {
	for attempt := 1; ; attempt++ {
		s, err := p.tryListen(e)
		if !errors.Is(err, syscall.EADDRINUSE) || attempt == bindAttempts || !sleep(p.alive, bindPause) {
			return s, err
		}
	}
}

func (p *Proxy) tryListen(e endpoint) (*socket, error) {
	removeStaleSocket(e)
	network, address := e.dialArgs()
	s := &socket{perCore: make([]*net.Listener, len(p.runtime.Cores()))}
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
func removeStaleSocket(e endpoint) {
	if info, err := os.Lstat(e.path); err != nil || info.Mode().Type() != fs.ModeSocket || e.path[0] == '@' {
		return
	}
	conn, err := stdnet.Dial("unix", e.path)
	if err == nil {
		conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		os.Remove(e.path)
	}
}

func (s *socket) addr() net.Addr { return s.perCore[0].Addr() }

// closeSocket closes s, and waits until its address is free or ctx is done.
func (p *Proxy) closeSocket(ctx context.Context, s *socket) {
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
	for pause := minAcceptPause; ; {
		conn, err := ln.Accept().Await(t)
		l := s.listener.Load()
		switch {
		case err == nil:
			pause = minAcceptPause
			l.admit(t, conn)
			continue
		case errors.Is(err, net.ErrClosed), errors.Is(err, context.Canceled):
			return nil
		}
		l.tallies[t.Core().Index()].acceptErrors.Add(1)
		if p.acceptWarning.allow() {
			p.log.Warn("cannot accept; clients are waiting", "listener", l.Name, "error", err)
		}
		if _, err := core.Sleep(pause).Await(t); err != nil {
			return err
		}
		pause = min(2*pause, maxAcceptPause)
	}
}
