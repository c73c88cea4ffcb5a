package proxy

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/succession"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

// A lineage is what a proxy knows of the processes before and after it. Package
// succession describes what they say to each other.
type lineage struct {
	// These are set by New.
	seat   *succession.Seat
	estate *net.Estate

	// inheriting counts the goroutine that takes a predecessor's connections.
	inheriting *world.Group
	// settled says that the predecessor has let go, so that a successor may ask.
	settled atomic.Bool

	// over is closed when another process has the listeners for good. If that is
	// not because this one has handed them over, failure says why.
	over    chan struct{}
	failure error

	// turn is held for one hand-over, up to its farewell.
	turn *world.Lock
	// moving ends when no connection may leave any more.
	moving     context.Context
	stopMoving context.CancelFunc
	// exodus is nil unless connections are leaving. Each reads it when it is polled.
	exodus atomic.Pointer[exodus]
}

func (l *lineage) open(p *Proxy) {
	l.inheriting, l.turn, l.over = world.NewGroup(p.world), world.NewLock(p.world), make(chan struct{})
	l.moving, l.stopMoving = context.WithCancel(p.alive)
}

// isOver reports whether another process has the listeners for good.
func (l *lineage) isOver() bool {
	select {
	case <-l.over:
		return true
	default:
		return false
	}
}

// exitPatience is how long a successor that has failed may take to say why and exit.
const exitPatience = 2 * time.Second

// Upgrade starts cmd, and hands over to the proxy that it runs, with or without
// Config.Handover. If it returns nil, Run is draining what could not move.
// Otherwise this proxy serves on, and cmd has been ended. Do not wait for cmd.
func (p *Proxy) Upgrade(cmd *exec.Cmd) error {
	l := &p.lineage
	if !l.settled.Load() {
		return errors.New("the proxy is still starting")
	}
	l.turn.Lock()
	defer l.turn.Unlock()
	if p.serving.Err() != nil || l.isOver() {
		return ErrStopped
	}
	next, err := l.seat.Start(cmd)
	if err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	accepted, err := p.handOver(next)
	if err == nil {
		return nil
	}
	if err != succession.ErrGone {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have exited
	}
	select {
	case status := <-exited:
		if status != nil {
			return fmt.Errorf("%w: %w", err, status)
		}
	case <-time.After(exitPatience):
		if !accepted { // or else it may have connections to drain
			_ = cmd.Process.Kill() // likewise
		}
	}
	return err
}

// awaitSuccessors answers those who come to Config.Handover, one at a time.
func (p *Proxy) awaitSuccessors() {
	l := &p.lineage
	var warning throttle
	for {
		next, err := l.seat.Await()
		switch {
		case err == succession.ErrNoDoor:
			return
		case err != nil:
			if warning.allow(p.clock) {
				p.log.Warn("cannot accept a successor", "error", err)
			}
			continue
		}
		l.turn.Lock()
		if p.serving.Err() != nil || l.isOver() {
			next.Close() // it asks again, whoever is there by then
		} else {
			_, err = p.handOver(next)
		}
		l.turn.Unlock()
		if err != nil && err != succession.ErrNoHello && p.serving.Err() == nil {
			p.log.Warn("the hand-over failed; this process serves on", "error", err)
		}
	}
}

// handOver reports whether next has accepted clients, and returns nil if it has
// replaced this process. It is called with the turn held.
func (p *Proxy) handOver(next *succession.Successor) (accepted bool, err error) {
	l := &p.lineage
	if err := p.offer(next); err != nil {
		next.Close()
		return false, err
	}
	began := p.uptime()
	p.log.Info("handing over", "successor", next.PID, "connections", p.open.Load())
	l.estate.Yield(l.moving)
	e := p.beginExodus(next)
	err = e.sweep(l.moving)
	if err == nil {
		err = next.Farewell()
	}
	if err != nil {
		e.end()
		l.estate.Open()
		return true, err
	}
	p.log.Info("handed over", "successor", next.PID, "connections", e.moved, "took", p.uptime()-began)
	if p.options.Replaced != nil {
		p.options.Replaced(next.PID)
	}
	close(l.over)
	return true, nil
}

// offer lends next the sockets, and waits until it is ready. A stop ends that wait,
// but not the steps that follow: those save connections.
func (p *Proxy) offer(next *succession.Successor) error {
	l := &p.lineage
	next.AbandonWith(l.moving)
	defer context.AfterFunc(p.serving, next.Abandon)()
	if err := next.Greet(); err != nil {
		return err
	}
	offer := succession.Offer{Ports: map[string]uint16{}, Descriptors: int(p.descriptors.lent.Load()), Down: p.serversDown()}
	for key, s := range p.plan.Load().sockets {
		if key.name != "" {
			offer.Ports[key.name] = portOf(s.addr())
		}
	}
	err := l.estate.Control(func(sockets []int) error {
		if p.admin == nil {
			return next.Offer(offer, sockets)
		}
		_, offer.Admin = p.admin.endpoint.dialArgs()
		return p.admin.lend(func(admin int) error { return next.Offer(offer, append(sockets, admin)) })
	})
	if err != nil {
		return err
	}
	return next.AwaitReady()
}

func portOf(addr net.Addr) uint16 {
	if udp, ok := addr.(*net.UDPAddr); ok {
		return uint16(udp.Port)
	}
	return addrPort(addr).Port()
}

// leaveSeat waits for a hand-over that is under way, and allows no other. When
// drain is done, connections stop moving.
func (p *Proxy) leaveSeat(drain context.Context) {
	l := &p.lineage
	p.world.OnDone(drain, l.stopMoving)
	l.inheriting.Wait()
	l.turn.Lock()
	defer l.turn.Unlock()
	if l.seat != nil {
		l.seat.Close()
	}
	if l.estate != nil {
		l.estate.Close()
	}
}

// Ping returns nil once every core has run a task, or an error if ctx is done
// first. It is what a watchdog should ask.
func (p *Proxy) Ping(ctx context.Context) error {
	return p.onEachCore(ctx, func(*core.Task) error { return nil })
}
