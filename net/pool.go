package net

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
)

const (
	defaultMaxIdle     = 4096
	defaultIdleTimeout = time.Minute
)

var (
	errPoolClosed = fmt.Errorf("the pool is closed: %w", ErrClosed)
	errBadDial    = errors.New("the pool's Dial must return an error, or an open connection that is in no pool")
)

// PoolConfig configures a [Pool]. Its limits apply to each core.
type PoolConfig struct {
	// Dial makes a connection, with any handshake, on t's core. It runs as part
	// of the Get that needs it, and is cancelled with it.
	Dial func(t *core.Task) (*Conn, error)
	// MaxOpen limits the connections that are idle, lent or being made. The
	// default is no limit.
	MaxOpen int
	// MaxIdle limits the idle connections; the oldest make way. The default is
	// 4096, and a negative value keeps none.
	MaxIdle int
	// IdleTimeout is how long a connection may stay idle. The default is a
	// minute, and a negative value means for ever.
	IdleTimeout time.Duration
}

// A Pool keeps connections to one destination for reuse. Each core has its own,
// so that borrowing one and putting it back take no lock and allocate nothing.
// Any number of cores and runtimes may share a Pool.
//
// An idle connection that the peer closes, resets or writes to is closed as soon
// as its core hears of it. That news may still be on its way when Get lends the
// connection: see [GetFuture.Reused].
type Pool struct {
	config PoolConfig
	closed atomic.Bool
	// shelves is indexed by Core.Index, and has an entry there for each runtime.
	// It is replaced, under mu, and never modified.
	shelves atomic.Pointer[[][]*shelf]
	mu      sync.Mutex
}

// NewPool returns an empty Pool. It panics if config has no Dial.
func NewPool(config PoolConfig) *Pool {
	if config.Dial == nil {
		panic("percore: NewPool needs a Dial function")
	}
	if config.MaxOpen <= 0 {
		config.MaxOpen = math.MaxInt
	}
	if config.IdleTimeout < 0 {
		config.IdleTimeout = math.MaxInt64
	}
	config.MaxIdle = max(cmp.Or(config.MaxIdle, defaultMaxIdle), 0)
	config.IdleTimeout = cmp.Or(config.IdleTimeout, defaultIdleTimeout)
	p := &Pool{config: config}
	p.shelves.Store(new([][]*shelf))
	return p
}

// A GetFuture is the future of [Pool.Get].
type GetFuture struct {
	pool    *Pool
	shelf   *shelf
	place   *place               // nil unless it waits in line
	opening future.Future[*Conn] // nil unless it makes a connection
	op      op
	fresh   bool
	reused  bool
}

// Get returns a future of a connection on the core that polls it, which the
// caller must Put back or close. It takes the one that was last put back; failing
// that, a plain connection that is idle on another core; failing that, it dials.
// At MaxOpen it waits behind those that came first.
//
// Cancelling it cancels its Dial, and loses no connection. On a closed Pool it
// fails with [ErrClosed].
func (p *Pool) Get() *GetFuture { return &GetFuture{pool: p} }

// GetNew is like Get, but always dials, and closes an idle connection if it needs
// the place. It is for the retry after a reused connection has failed, since the
// other idle ones may be as stale.
func (p *Pool) GetNew() *GetFuture { return &GetFuture{pool: p, fresh: true} }

// Reused reports whether the connection that f yielded had been lent before. If
// such a one fails before any answer, the peer may merely have tired of it.
func (f *GetFuture) Reused() bool { return f.reused }

// Cancel implements [future.Future].
func (f *GetFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *GetFuture) Await(a future.Awaiter) (*Conn, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}

// Poll implements [future.Future].
func (f *GetFuture) Poll(cx *future.Context) future.Poll[*Conn] {
	if f.op.finished {
		panic(polledAfterReady)
	}
	if f.shelf == nil {
		f.shelf = f.pool.shelfOf(core.Of(cx), reactor.From(cx))
	}
	f.shelf.home.Check(cx, "a Pool's Get")
	var p future.Poll[*Conn]
	if f.opening == nil {
		p = f.pollShelf(cx)
	}
	if f.place != nil && (p.Ready || f.opening != nil) {
		f.place.leave(&f.shelf.spare)
		f.place = nil
		f.shelf.balance()
	}
	if f.opening != nil {
		if f.op.cancelled {
			f.opening.Cancel()
		}
		p = f.opening.Poll(cx)
	}
	f.op.finished = p.Ready
	f.reused = p.Value != nil && p.Value.lease.reused
	return p
}

// pollShelf takes an idle connection, or the right to open one, or a place in line.
func (f *GetFuture) pollShelf(cx *future.Context) future.Poll[*Conn] {
	s := f.shelf
	switch {
	case f.op.cancelled:
		return future.Fail[*Conn](context.Canceled)
	case f.pool.closed.Load():
		return future.Fail[*Conn](errPoolClosed)
	case f.place == nil && !cx.Spend():
		return future.Pending[*Conn]()
	}
	if s.waiting.first() == f.place {
		if !f.fresh {
			if c := s.takeNewest(); c != nil {
				return future.Done(c, nil)
			}
		} else if s.open >= f.pool.config.MaxOpen && !s.shelved.Empty() {
			s.evict(s.shelved.First())
		}
		if s.open < f.pool.config.MaxOpen {
			s.open++
			f.opening = s.opener(f.fresh)
			return future.Pending[*Conn]()
		}
	}
	if f.place == nil {
		f.place = s.waiting.join(&s.spare, 0)
	}
	f.place.waker = cx.WakerFor("a pooled connection")
	return future.Pending[*Conn]()
}

// Put gives back a connection that Get lent, on which every request has been
// answered. It must be called on the connection's core. The connection loses its
// deadlines and its Writer, and slices of its buffer become invalid.
//
// One that has unread or unsent bytes, a pending operation or an ended stream is
// closed instead. If it is closed already, Put does nothing: closing frees its
// place too.
func (p *Pool) Put(c *Conn) {
	c.home.CheckCaller("a socket")
	switch l := c.lease; {
	case c.closed:
	case l == nil || l.shelf.pool != p:
		panic("percore: Put of a connection that this Pool did not lend")
	case l.idle:
		panic("percore: a connection was Put back twice")
	default:
		l.shelf.put(l)
	}
}

// Close closes the idle connections, and has the others closed as they are put
// back. Gets that wait for a place fail. It may be called from any goroutine.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed.Store(true)
	all := slices.Concat(*p.shelves.Load()...)
	p.mu.Unlock()
	for _, s := range all {
		if s.home.OnCore() {
			s.sweep()
		} else {
			s.home.Post(s.sweep) // a core that has stopped has closed its own
		}
	}
}

func (p *Pool) shelfOf(c *core.Core, home *reactor.Reactor) *shelf {
	if all := *p.shelves.Load(); c.Index() < len(all) {
		for _, s := range all[c.Index()] {
			if s.home == home {
				return s
			}
		}
	}
	return p.addShelf(c, home)
}

// addShelf also forgets the like-numbered cores of runtimes that have stopped.
func (p *Pool) addShelf(c *core.Core, home *reactor.Reactor) *shelf {
	s := &shelf{pool: p, core: c, home: home}
	s.expiry.Waker = &reactor.Chore{Home: home, Work: s.sweep}
	stopped := func(s *shelf) bool { return !s.home.Post(func() {}) }

	p.mu.Lock()
	defer p.mu.Unlock()
	old := *p.shelves.Load()
	all := make([][]*shelf, max(len(old), c.Index()+1))
	copy(all, old)
	running := slices.DeleteFunc(slices.Clone(all[c.Index()]), stopped)
	all[c.Index()] = append(running, s)
	p.shelves.Store(&all)
	return s
}
