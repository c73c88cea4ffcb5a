package net

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
)

// Relayed counts the bytes that a relay has passed on in each direction.
type Relayed struct{ AToB, BToA int64 }

// A RelayFuture is the future of [Relay].
type RelayFuture struct {
	// A relay is in one of these phases, each of which it can skip:
	//
	//	new       until the first poll claims both directions of both connections
	//	running   err is nil, and both flows move; it is done when both have ended
	//	failing   one side has failed, and the flow towards it is stopped; the
	//	          other flow delivers its last words, for as long as it gets on
	//	stopping  both flows are stopped, after a cancel, a Close, a second
	//	          failure or a lack of progress; sends in flight are collected
	//	done      both connections are closed
	//
	// Invariants:
	//
	//   - Each side that can still be written to is either read or watched, so
	//     its failure is noticed.
	//   - The flows are pumped before the clock is looked at, and once more,
	//     with the kernel's latest news, before the relay counts as idle.
	//   - The connections are closed cleanly only if no byte was dropped and no
	//     side has failed. Otherwise both are reset.

	// These are fixed before the first poll.
	conns [2]*Conn
	idle  time.Duration

	op    op
	flows [2]flow // flows[i] reads conns[i]
	err   error   // the first

	timer       wheel.Timer
	since       int64 // when a byte or the end of a stream last came or went
	undelivered int   // bytes in the kernel's send queues, when last looked at
	lastWords   lastWords
}

// Relay returns a future that passes bytes both ways between a and b, which are
// on one core, until both have ended their streams. It reads one side only as
// fast as the other takes it, passes a half-close on, and splices bulk flows
// inside the kernel. It needs no stack, and no buffer while the pair is idle,
// so the cheapest way to run it is as a task of its own, with core.Spawn.
//
// The relay owns a and b: it ignores their deadlines, and closes both before it
// is ready, even if it was cancelled before its first poll. If one side fails,
// the other is given all that it had sent, however slowly it reads, and is then
// reset, so that a broken stream never looks complete. Only taking nothing ends
// that early: for 5 seconds at first, and up to 30 once it has shown that it reads.
//
// Cancelling the relay resets both. Its counts are valid beside any error.
func Relay(a, b *Conn) *RelayFuture { return &RelayFuture{conns: [2]*Conn{a, b}} }

// WithIdleTimeout makes r fail with [os.ErrDeadlineExceeded] once no byte has
// moved in either direction for d, and returns r. Zero means no limit. Both
// streams then end cleanly, unless the relay holds bytes that it has not passed on.
func (r *RelayFuture) WithIdleTimeout(d time.Duration) *RelayFuture {
	r.idle = d
	return r
}

// Relayed returns the counts so far. It must be called on the core.
func (r *RelayFuture) Relayed() Relayed { return Relayed{r.flows[0].sent, r.flows[1].sent} }

// Cancel implements [future.Future].
func (r *RelayFuture) Cancel() { r.op.cancelled = true }

// Await implements [future.Awaitable].
func (r *RelayFuture) Await(a future.Awaiter) (Relayed, error) { return future.Await(a, r) }

// Poll implements [future.Future].
func (r *RelayFuture) Poll(cx *future.Context) future.Poll[Relayed] {
	if r.op.finished {
		panic(polledAfterReady)
	}
	a, b := r.conns[0], r.conns[1]
	a.home.Check(cx, "a socket")
	if !r.op.claimed {
		b.home.Check(cx, "a socket")
		if err := r.claim(); err != nil {
			r.op.finished = true
			a.closeNow(false)
			b.closeNow(false)
			return future.Fail[Relayed](err)
		}
	}
	if !r.advance(cx) {
		r.setWaker(cx.WakerFor("relay"))
		return future.Pending[Relayed]()
	}
	r.op.finished = true
	a.home.Timers.Stop(&r.timer)
	r.setWaker(nil)
	lostAToB := r.flows[0].release(&a.home.Table) || a.midRecord()
	lostBToA := r.flows[1].release(&a.home.Table) || b.midRecord()
	clean := r.err == nil || errors.Is(r.err, errIdle) && !lostAToB && !lostBToA
	a.closeNow(clean)
	b.closeNow(clean)
	return future.Done(r.Relayed(), r.err)
}

func (c *Conn) midRecord() bool { return c.layer != nil && c.layer.MidRecord() }

func (r *RelayFuture) setWaker(w future.Waker) {
	r.timer.Waker = w
	for _, c := range r.conns {
		c.waiters[poll.In], c.waiters[poll.Out], c.fd.BreakWaiter = w, w, w
	}
}

func (r *RelayFuture) claim() error {
	for _, c := range r.conns {
		for dir := range c.busy {
			if c.busy[dir] {
				return c.opError("relay", errBusy[dir])
			}
			c.busy[dir] = true
		}
		if c.fd.BreakWaiter != nil {
			return c.opError("relay", errWatched)
		}
		c.clearDeadlines()
	}
	r.op.claimed, r.since = true, r.conns[0].home.Now()
	return nil
}

type idleError struct{}

func (idleError) Error() string   { return "idle for too long" }
func (idleError) Timeout() bool   { return true }
func (idleError) Temporary() bool { return false }
func (idleError) Unwrap() error   { return os.ErrDeadlineExceeded }

var errIdle error = idleError{}

// advance reports whether the relay is over.
func (r *RelayFuture) advance(cx *future.Context) bool {
	home, looked := r.conns[0].home, false
	for {
		if r.op.cancelled {
			r.stop(context.Canceled)
		}
		for _, c := range r.conns {
			if c.closed {
				r.stop(c.opError("relay", ErrClosed))
			}
		}
		if r.pump(cx, 0) || r.pump(cx, 1) {
			continue
		}
		over := r.flows[0].state == ended && r.flows[1].state == ended
		if r.flows[0].stop && r.flows[1].stop || over && r.err == nil {
			return over
		}
		if r.err != nil && r.lastWordsOver(over) {
			r.stop(r.err)
			continue
		}
		bothRead := r.flows[0].state == reading && r.flows[1].state == reading
		if !bothRead && (r.watch(0) || r.watch(1)) {
			continue
		}
		if r.err != nil || r.idle <= 0 || !home.Expired(&r.timer, reactor.Add(r.since, r.idle)) {
			return false
		}
		switch {
		case !looked: // the tasks that ran since the core looked may have taken long
			home.Drain()
			looked = true
		case !r.kernelWasSending():
			r.stop(r.conns[0].opError("relay", errIdle))
		}
	}
}

// kernelWasSending reports whether bytes left a send queue within the idle time,
// and if so moves since. A slow peer can take longer than that to make the room
// for which the kernel would wake us.
func (r *RelayFuture) kernelWasSending() (was bool) {
	now, undelivered := r.conns[0].home.Now(), 0
	for _, c := range r.conns {
		if ago, known := c.SendIdle(); known && ago < r.idle {
			r.since, was = max(r.since, now-int64(ago)), true
		}
		if c.fd.Kind == poll.UnixStream && c.fd.Full() {
			undelivered += c.fd.Undelivered()
		}
	}
	if undelivered != 0 && undelivered != r.undelivered { // a Unix socket does not say when
		r.since, was = now, true
	}
	r.undelivered = undelivered
	return was
}

// pump advances flow i and reports whether a side has just failed.
func (r *RelayFuture) pump(cx *future.Context, i int) (failed bool) {
	f, from, to := &r.flows[i], r.conns[i], r.conns[1-i]
	if f.starved(from) {
		return false
	}
	sent, state := f.sent, f.state
	culprit, err := f.pump(cx, from, to)
	switch {
	case f.state != state && f.state == ended: // the peer may have been waiting for that end
		r.since = from.home.Now()
	case f.state != state || f.sent != sent: // bytes that have just come get their time to leave
		r.since = from.home.Recent()
	}
	switch culprit {
	case from:
		r.fail(i, err, false)
	case to:
		r.fail(1-i, err, false)
	}
	return err != nil
}

// watch looks out for the failure of side i while no read would meet it, and
// reports whether it has just failed.
func (r *RelayFuture) watch(i int) (failed bool) {
	c, f := r.conns[i], &r.flows[i]
	isRead := f.state == reading || f.state != ended && !r.conns[1-i].fd.Full()
	if isRead || r.flows[1-i].stop {
		return false
	}
	err := c.fd.Broken()
	if isWait(err) {
		return false
	}
	r.fail(i, c.opError("relay", err), err == error(unix.EPIPE))
	return true
}

// fail records the failure of side i, which had ended its stream first if whole.
// Nothing more can reach it, but what it sent can still be read.
func (r *RelayFuture) fail(i int, err error, whole bool) {
	r.flows[1-i].stop = true
	if r.err != nil {
		return
	}
	r.err, r.since = err, r.conns[i].home.Now()
	r.flows[i].resetting = !whole
	r.lastWords = lastWords{began: r.since, survivor: uint8(1 - i), whole: whole}
}

func (r *RelayFuture) stop(reason error) {
	r.err = cmp.Or(r.err, reason)
	r.flows[0].stop, r.flows[1].stop = true, true
}
