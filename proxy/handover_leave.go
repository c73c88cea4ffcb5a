package proxy

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/succession"
)

// A connection is not served from boarding until the successor has it, which is
// about two rounds of the cores. These limits keep a round short.
const (
	roundConnections = 128
	roundBytes       = 1 << 20
	minBatch         = 4
	// stragglerPause is the longest time between two looks at a proxy that drains.
	stragglerPause = 20 * time.Millisecond
)

// An exodus moves connections to a successor, one core's batch at a time.
//
// The proxy keeps no list of its connections. An exodus wakes them all once, and
// each that is able to move then boards its core's next batch, or queues for a
// later one and is served meanwhile.
type exodus struct {
	proxy     *Proxy
	next      *succession.Successor
	platforms []platform    // by core
	boarded   chan struct{} // holds a token once a connection has
	moved     int

	// farewell says that the successor has taken over, and late that the time for
	// connections to become able to move is running out.
	farewell, late atomic.Bool
}

// A platform is one core's part of an exodus, and is the core's own.
type platform struct {
	batch          []passenger
	bytes          int
	room, byteRoom int
	queue          []waiter
	standing       map[*connection]standing
	closed         bool
}

type waiter struct {
	*connection
	waker future.Waker
}

type standing uint8

const (
	queued standing = iota + 1
	turnedAway
)

// A passenger is a connection whose task has ended so that it can move.
type passenger interface {
	client() *connection
	// pack returns the future that takes its sockets off the core.
	pack() future.Branch
	// record follows pack, and describes the connection unless that has failed.
	record() (succession.Connection, bool)
	// stay serves it here again, whether or not it has been packed.
	stay(t *core.Task)
	// leave accounts for it once the successor has it.
	leave()
}

func (p *Proxy) beginExodus(next *succession.Successor) *exodus {
	cores := len(p.runtime.Cores())
	e := &exodus{proxy: p, next: next, platforms: make([]platform, cores), boarded: make(chan struct{}, 1)}
	for i := range e.platforms {
		e.platforms[i] = platform{room: max(roundConnections/cores, minBatch), byteRoom: roundBytes / cores, standing: map[*connection]standing{}}
	}
	p.lineage.exodus.Store(e)
	e.wakeAll()
	return e
}

func (e *exodus) wakeAll() {
	for _, c := range e.proxy.runtime.Cores() {
		c.Go(func(t *core.Task) error {
			reactor.From(future.ContextOf(t)).WakeAll()
			return nil
		})
	}
}

// admit returns the platform on which c, which is able to move, is to board now.
// If it returns nil, c is to go on, and is woken when its turn comes.
func (e *exodus) admit(cx *future.Context, c *connection) *platform {
	pl := &e.platforms[core.Of(cx).Index()]
	switch standing := pl.standing[c]; {
	case pl.closed, standing == turnedAway:
		return nil
	case len(pl.batch) < pl.room && pl.bytes < pl.byteRoom:
		return pl
	case standing != queued:
		pl.standing[c] = queued
		pl.queue = append(pl.queue, waiter{c, cx.Waker()})
	}
	return nil
}

// board adds a passenger that holds about so many bytes to the batch of pl.
func (e *exodus) board(pl *platform, who passenger, bytes int) {
	pl.batch = append(pl.batch, who)
	pl.bytes += bytes
	select {
	case e.boarded <- struct{}{}:
	default:
	}
}

// sweep returns once no connection that is able to move is left.
func (e *exodus) sweep(ctx context.Context) error {
	for busy := true; busy; {
		busy = false
		for _, c := range e.proxy.runtime.Cores() {
			more, err := e.visit(ctx, c)
			if err != nil {
				return err
			}
			busy = busy || more
		}
	}
	return nil
}

// A manifest is a batch that has been packed.
type manifest struct {
	records []succession.Connection
	more    bool // its platform is worth another visit
}

// visit moves one batch of c's, and reports whether there may be another.
func (e *exodus) visit(ctx context.Context, c *core.Core) (more bool, err error) {
	packed, receipt := make(chan manifest, 1), coop.NewOneshot[[]bool]()
	c.Go(func(t *core.Task) error {
		e.platforms[c.Index()].dispatch(t, packed, receipt)
		return nil
	}).SetName("hand-over")
	var m manifest
	select {
	case m = <-packed:
	case <-ctx.Done():
		receipt.Close()
		return false, ErrStopped
	}
	var taken []bool
	if len(m.records) > 0 {
		taken, err = e.next.Move(m.records)
	}
	_ = receipt.TrySend(taken) // it is the first
	for _, gone := range taken {
		if gone {
			e.moved++
		}
	}
	return m.more, err
}

// dispatch packs the batch, and sees each of its passengers off or back.
func (pl *platform) dispatch(t *core.Task, packed chan<- manifest, receipt *coop.Oneshot[[]bool]) {
	_, _ = future.Yield().Await(t) // to those that have been woken; an abort shows below
	batch := pl.batch
	m := manifest{more: len(batch) > 0 || len(pl.queue) > 0}
	pl.batch, pl.bytes = nil, 0
	pl.callNext()
	_, _ = future.Join(mapSlice(batch, passenger.pack)...).Await(t) // each has its own outcome

	var travelling []passenger
	for _, who := range batch {
		if record, ok := who.record(); ok {
			travelling, m.records = append(travelling, who), append(m.records, record)
		} else {
			pl.turnAway(t, who)
		}
	}
	packed <- m
	taken, err := receipt.Recv().Await(t)
	for i, who := range travelling {
		if err == nil && taken[i] {
			delete(pl.standing, who.client())
			who.leave()
		} else {
			pl.turnAway(t, who)
		}
	}
}

// callNext wakes as many of the queue as a batch has room for.
func (pl *platform) callNext() {
	n := min(len(pl.queue), pl.room)
	for _, w := range pl.queue[:n] {
		if pl.standing[w.connection] == queued {
			delete(pl.standing, w.connection)
			w.waker.Wake()
		}
	}
	pl.queue = pl.queue[n:]
}

func (pl *platform) turnAway(t *core.Task, who passenger) {
	pl.standing[who.client()] = turnedAway
	who.stay(t)
}

// end closes the link, and has the connections that are left served here.
func (e *exodus) end() {
	e.proxy.lineage.exodus.Store(nil)
	e.next.Close()
	for _, c := range e.proxy.runtime.Cores() {
		c.Go(func(t *core.Task) error {
			pl := &e.platforms[c.Index()]
			for _, who := range pl.batch {
				who.stay(t)
			}
			pl.batch, pl.queue, pl.closed = nil, nil, true
			return nil
		})
	}
}

// moveStragglers goes on with the exodus of a proxy that has been replaced, for the
// connections that were being set up or were busy, until none is left or time is up.
func (p *Proxy) moveStragglers(timeout time.Duration) {
	l := &p.lineage
	e := l.exodus.Load()
	if e == nil {
		return
	}
	defer e.end()
	e.farewell.Store(true)
	e.wakeAll()
	late := time.AfterFunc(timeout/2, func() {
		e.late.Store(true)
		e.wakeAll()
	})
	defer late.Stop()
	for p.open.Load() > 0 && l.moving.Err() == nil {
		select {
		case <-e.boarded:
			if err := e.sweep(l.moving); err != nil {
				p.log.Warn("no more connections can move", "error", err)
				return
			}
		case <-time.After(stragglerPause):
		}
	}
}
