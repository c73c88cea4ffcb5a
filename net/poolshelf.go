package net

import (
	"sync/atomic"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
)

// A shelf is one core's part of a Pool.
type shelf struct {
	// These never change.
	pool *Pool
	core *core.Core
	home *reactor.Reactor

	// These are the core's.
	shelved list.Queue[*lease] // the idle connections
	idle    int
	movable int // idle, and able to change cores
	open    int // idle, lent or being made
	waiting line
	spare   line
	expiry  wheel.Timer // set no later than the oldest is due
	scratch [1]byte

	// These are for other cores.
	offers  atomic.Bool // movable > 0
	stalled atomic.Bool // a request to it is overdue

	_ [40]byte // pads it to whole cache lines, which no other core then shares
}

// A lease ties a connection to its shelf, from when it is made until it is closed.
// While it is idle, the lease holds both directions and watches the input.
type lease struct {
	conn    *Conn
	shelf   *shelf
	onShelf list.Node[*lease]
	recheck reactor.Chore // for when something may have arrived
	due     int64         // when it expires, if idle

	idle, movable, reused bool
}

// fill makes a connection for a place that has been counted in s.open.
func (s *shelf) fill(t *core.Task, fresh bool) (c *Conn, err error) {
	var l *lease
	defer func() {
		if l == nil { // also if Dial panics
			s.open--
			s.balance()
		}
	}()
	if !fresh {
		c, err = s.borrow(t)
	}
	reused := c != nil
	if c == nil && err == nil {
		c, err = s.pool.config.Dial(t)
	}
	if err != nil {
		return nil, err
	}
	if c == nil || c.home != s.home || c.closed || c.lease != nil {
		return nil, errBadDial
	}
	l = s.newLease(c, reused)
	c.lease = l
	return c, nil
}

func (s *shelf) opener(fresh bool) future.Future[*Conn] {
	return core.Async(func(t *core.Task) (*Conn, error) { return s.fill(t, fresh) })
}

// put makes l's connection idle, or closes it.
func (s *shelf) put(l *lease) {
	c := l.conn
	if s.pool.closed.Load() || c.busy != [2]bool{} || c.fd.BreakWaiter != nil || c.fd.OutputEnded() || !c.retireWriter() {
		_ = c.Close() // a Close may be on its way from another goroutine
		return
	}
	if !s.vet(c) {
		return
	}
	if d := c.deadlines; d != nil { // which is kept, since the next user will want one
		d.when = [2]int64{wheel.Never, wheel.Never}
		s.home.Timers.Stop(&d.timers[poll.In])
		s.home.Timers.Stop(&d.timers[poll.Out])
	}
	l.reused = true
	l.due = reactor.Add(s.home.Recent(), s.pool.config.IdleTimeout)
	s.link(l)
	if !s.expiry.IsSet() && l.due != wheel.Never {
		s.home.Timers.Set(&s.expiry, s.shelved.First().due)
	}
	s.balance()
}

// vet closes c unless the peer has been silent on it, and reports whether c is
// left open. Its attempt to read has the driver report whatever comes later, and
// reaches the kernel only if the driver holds c to be readable.
func (s *shelf) vet(c *Conn) bool {
	n, err := c.read(s.scratch[:])
	switch {
	case isWait(err) && !c.closing.Load():
		return true
	case n > 0:
		c.closeNow(false)
	default:
		_ = c.Close() // a Close may be on its way from another goroutine
	}
	return false
}

// takeNewest returns the last sound connection that was put back, or nil.
func (s *shelf) takeNewest() *Conn {
	for !s.shelved.Empty() {
		l := s.shelved.Last()
		s.unlink(l)
		if s.vet(l.conn) {
			return l.conn
		}
	}
	return nil
}

// balance wakes the first Get in line if it can go on, which as it leaves wakes
// the next. With nobody in line, it enforces MaxIdle.
func (s *shelf) balance() {
	config := &s.pool.config
	switch first := s.waiting.first(); {
	case first == nil:
		for s.idle > config.MaxIdle {
			s.evict(s.shelved.First())
		}
	case s.idle > 0 || s.open < config.MaxOpen || s.pool.closed.Load():
		first.waker.Wake()
	}
}

// sweep closes the connections that have expired, or all if the Pool is closed.
func (s *shelf) sweep() {
	for !s.shelved.Empty() && (s.pool.closed.Load() || s.shelved.First().due <= s.home.Recent()) {
		s.evict(s.shelved.First())
	}
	s.home.Timers.Stop(&s.expiry)
	if !s.shelved.Empty() {
		s.home.Timers.Set(&s.expiry, s.shelved.First().due)
	}
	s.balance()
}

// evict closes an idle connection. Unlike lease.end it does not call balance.
func (s *shelf) evict(l *lease) {
	s.unlink(l)
	s.open--
	l.conn.lease = nil
	_ = l.conn.Close() // a Close may be on its way from another goroutine
}

func (s *shelf) link(l *lease) {
	s.shelved.Push(&l.onShelf)
	s.idle++
	s.home.Shelved++
	l.idle, l.movable = true, l.conn.layer == nil
	l.conn.busy = [2]bool{true, true}
	l.conn.waiters[poll.In] = &l.recheck
	if l.movable {
		s.movable++
		if s.movable == 1 {
			s.offers.Store(true)
		}
	}
}

func (s *shelf) unlink(l *lease) {
	s.shelved.Remove(&l.onShelf)
	s.idle--
	s.home.Shelved--
	l.idle = false
	l.conn.busy = [2]bool{}
	l.conn.waiters[poll.In] = nil
	if l.movable {
		s.movable--
		if s.movable == 0 {
			s.offers.Store(false)
		}
	}
}

func (s *shelf) newLease(c *Conn, reused bool) *lease {
	l := &lease{conn: c, shelf: s, reused: reused}
	l.onShelf.Value = l
	l.recheck = reactor.Chore{Home: s.home, Work: func() {
		if l.idle {
			s.vet(c)
		}
	}}
	return l
}

// end frees the place of a connection that is being closed.
func (l *lease) end() {
	s := l.shelf
	if l.idle {
		s.unlink(l)
	}
	l.conn.lease = nil
	s.open--
	s.balance()
}
