package net

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

// borrowPatience bounds a Get's wait for other cores, after which it dials.
const borrowPatience = 20 * time.Millisecond

// borrow moves to s's core a connection that is idle on another. It returns nil
// if there is none to be had, and an error only if t is cancelled.
func (s *shelf) borrow(t *core.Task) (*Conn, error) {
	var giveUp time.Time
	all := *s.pool.shelves.Load()
	for i := range all {
		for _, lender := range all[(s.core.Index()+i)%len(all)] {
			if lender == s || !lender.offers.Load() || lender.stalled.Load() {
				continue
			}
			if giveUp.IsZero() {
				giveUp = s.core.Now().Add(borrowPatience)
			}
			request := &transfer{lender: lender}
			if !lender.home.Post(request.serve) {
				lender.offers.Store(false)
				continue
			}
			d, err := core.Timeout(giveUp.Sub(s.core.Now()), future.Func(request.poll)).Await(t)
			switch {
			case errors.Is(err, os.ErrDeadlineExceeded):
				return nil, nil
			case err != nil:
				return nil, err
			case d == nil:
				continue
			}
			if c, err := d.Attach(t); err == nil && s.vet(c) {
				return c, nil
			}
		}
	}
	return nil, nil
}

// A transfer is one core's request for a connection of another.
type transfer struct {
	lender *shelf

	mu                  sync.Mutex
	waker               future.Waker
	conn                *Detached // nil if the lender had none
	answered, abandoned bool
}

// poll is the borrower's wait for the answer.
func (r *transfer) poll(cx *future.Context, cancelled bool) future.Poll[*Detached] {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.answered:
		return future.Done(r.conn, nil)
	case cancelled:
		r.abandoned = true
		r.lender.stalled.Store(true)
		return future.Fail[*Detached](context.Canceled)
	}
	r.waker = cx.WakerFor("another core's connection")
	return future.Pending[*Detached]()
}

// answer reports whether the borrower is still there to take d.
func (r *transfer) answer(d *Detached) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lender.stalled.Store(false)
	r.conn, r.answered = d, true
	if r.waker != nil {
		r.waker.Wake()
	}
	return !r.abandoned
}

func (r *transfer) wanted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.abandoned
}

// serve runs on the lender's core.
func (r *transfer) serve() {
	if r.lender.movable == 0 || !r.wanted() {
		r.answer(nil)
		return
	}
	r.lender.core.Go(r.lend).SetName("net.Pool")
}

// lend gives away the connection that its core has the least use for.
func (r *transfer) lend(t *core.Task) error {
	c := r.lender.takeOldestMovable()
	if c == nil {
		r.answer(nil)
		return nil
	}
	d, err := c.Detach().Await(t)
	if err != nil {
		r.answer(nil)
		return c.Close()
	}
	if r.answer(d) {
		return nil
	}
	// Shelved again, it would seem newly idle, and might outstay its peer's patience.
	return d.Close()
}

// takeOldestMovable returns nil if s has none, or has Gets of its own in line.
func (s *shelf) takeOldestMovable() *Conn {
	for s.movable > 0 && s.waiting.first() == nil {
		var l *lease
		for l = range s.shelved.All() {
			if l.movable {
				break
			}
		}
		s.unlink(l)
		if s.vet(l.conn) {
			return l.conn
		}
	}
	return nil
}
