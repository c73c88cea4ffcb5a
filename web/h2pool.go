package web

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/h2"
)

// dialPause is how long a pool makes do with its connections when it cannot get another.
const dialPause = time.Second

const errNoStream = timeoutError("no HTTP/2 stream became free in time")

var (
	// errOtherVersion means that a handshake chose the version that was not
	// expected. The Upstream has taken note, and the request is to start over.
	errOtherVersion   = errors.New("the server has changed its version of HTTP")
	errUpstreamClosed = fmt.Errorf("the Client is closed: %w", net.ErrClosed)
)

// h2Upstream is what the cores share of an Upstream that may speak HTTP/2.
type h2Upstream struct {
	declined atomic.Bool // its latest handshake chose HTTP/1.1
	closed   atomic.Bool

	mu     sync.Mutex
	owners []future.Waker // of its connections, on every core
}

func (u *h2Upstream) close() {
	u.closed.Store(true)
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, owner := range u.owners {
		owner.Wake()
	}
}

func (u *h2Upstream) add(owner future.Waker) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.owners = append(u.owners, owner)
}

func (u *h2Upstream) remove(owner future.Waker) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.owners = without(u.owners, owner)
}

// An h2Pool is one core's HTTP/2 connections to one Upstream. It fills the oldest
// first, so that those which a burst added fall idle. It lasts for as long as it
// has a connection or a waiter.
type h2Pool struct {
	upstream *Upstream
	core     *core.Core
	shared   *h2Shared
	clients  []*h2Client
	waiters  []*h2Waiter // in their turn
	promised int         // streams for which a waiter has been woken
	capacity int         // of the latest connection that was made
	spare    *net.Conn   // that chose HTTP/1.1, for the other pool to take

	dialErr  error // why there is a pause in dialling, or nil
	failedAt instant
}

func h2PoolOf(c *core.Core, u *Upstream) *h2Pool {
	shared := h2Cores.Get(c)
	p := shared.pools[u]
	if p == nil {
		p = &h2Pool{upstream: u, core: c, shared: shared, capacity: h2.DefaultMaxStreams}
		if shared.pools == nil {
			shared.pools = map[*Upstream]*h2Pool{}
		}
		shared.pools[u] = p
	}
	return p
}

// takeSpare returns a connection to u that was made for HTTP/2 and chose HTTP/1.1, or nil.
func takeSpare(c *core.Core, u *Upstream) (conn *net.Conn) {
	if p := h2Cores.Get(c).pools[u]; p != nil {
		conn, p.spare = p.spare, nil
	}
	return conn
}

// get returns a connection that has room for a stream, which the caller opens at once.
func (p *h2Pool) get(t *core.Task) (*h2Client, error) {
	if len(p.waiters)+p.promised == 0 {
		if c := p.first(); c != nil {
			return c, nil
		}
	}
	return future.Await(t, &h2Waiter{pool: p})
}

func (p *h2Pool) first() *h2Client {
	for _, c := range p.clients {
		if c.free() > 0 {
			return c
		}
	}
	return nil
}

// balance wakes the waiters for whom there is room, and makes connections for the rest.
func (p *h2Pool) balance() {
	if len(p.waiters) == 0 {
		if len(p.clients)+p.promised == 0 && p.shared.pools[p.upstream] == p {
			delete(p.shared.pools, p.upstream)
		}
		return
	}
	switch shared := p.upstream.h2; {
	case shared.closed.Load():
		p.failWaiters(errUpstreamClosed)
		return
	case shared.declined.Load():
		p.failWaiters(errOtherVersion)
		return
	}
	room, coming := -p.promised, 0
	for _, c := range p.clients {
		room += c.free()
		// A server that allows no streams just now would allow none on a new connection.
		if !c.retired && (!c.established || c.proto.Room()+c.calls == 0) {
			coming += p.capacity
		}
	}
	for ; room > 0 && len(p.waiters) > 0; room-- {
		w := p.waiters[0]
		p.waiters[0], p.waiters = nil, p.waiters[1:]
		w.queued, w.promised = false, true
		p.promised++
		wake(&w.waker)
	}
	for coming < len(p.waiters) && p.mayGrow() {
		c := newH2Client(p)
		p.clients = append(p.clients, c)
		core.SpawnBackground(p.core, c)
		coming += p.capacity
	}
}

// mayGrow reports whether MaxConns allows another connection. Retired ones do not
// count, or a long stream on one would keep out every request.
func (p *h2Pool) mayGrow() bool {
	if p.dialErr != nil {
		if c := p.working(); c != nil && c.wire.alarm.now()-p.failedAt < int64(dialPause) {
			return false
		}
		p.dialErr = nil
	}
	limit := p.upstream.client.MaxConns
	if limit <= 0 {
		return true
	}
	for _, c := range p.clients {
		if !c.retired {
			limit--
		}
	}
	return limit > 0
}

// working returns a connection that takes streams whenever it has room, or nil.
func (p *h2Pool) working() *h2Client {
	for _, c := range p.clients {
		if c.established && !c.retired {
			return c
		}
	}
	return nil
}

// dialFailed fails the waiters, or the pool would go on dialling. But a server may
// only be limiting its connections, so while one works they get a pause to share it.
func (p *h2Pool) dialFailed(err error) {
	c := p.working()
	if c == nil {
		p.failWaiters(err)
		return
	}
	p.dialErr, p.failedAt = err, c.wire.alarm.now()
	for _, w := range p.waiters {
		wake(&w.waker)
	}
}

func (p *h2Pool) failWaiters(err error) {
	for _, w := range p.waiters {
		w.queued, w.err = false, err
		wake(&w.waker)
	}
	p.waiters = nil
	p.balance()
}

// An h2Waiter is the future of room for a stream.
type h2Waiter struct {
	pool     *h2Pool
	waker    future.Waker
	alarm    alarm
	deadline instant
	pauseBy  instant
	err      error

	queued, promised, cancelled bool
}

func (w *h2Waiter) Cancel() { w.cancelled = true }

func (w *h2Waiter) Poll(cx *future.Context) future.Poll[*h2Client] {
	p, hadTurn := w.pool, w.promised
	if hadTurn {
		w.promised = false
		p.promised--
	}
	w.waker = cx.WakerFor("an HTTP/2 connection")
	w.alarm.bind(cx, w.waker)
	switch {
	case w.cancelled:
		w.err = context.Canceled
	case w.err != nil:
	case hadTurn && p.first() != nil: //percore:ok a connection has a task of its own
		w.alarm.stop()
		return future.Done(p.first(), nil)
	case w.alarm.overdue(&w.deadline, p.upstream.client.connectTimeout()):
		w.err = errNoStream
	case w.queued:
	case hadTurn:
		w.queued, p.waiters = true, slices.Insert(p.waiters, 0, w)
		p.balance()
	default:
		w.queued, p.waiters = true, append(p.waiters, w)
		p.balance()
	}
	if w.err == nil && w.queued && p.dialErr != nil && w.alarm.overdue(&w.pauseBy, dialPause) {
		w.err = p.dialErr
	}
	if w.err == nil {
		return future.Pending[*h2Client]()
	}
	if w.queued {
		p.waiters = without(p.waiters, w)
	}
	w.alarm.stop()
	p.balance()
	return future.Fail[*h2Client](w.err)
}
