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

const (
	// lastWords is how long the bytes that a failed side sent may take to reach
	// the other side, before that is reset.
	lastWords = time.Second
	// No event says that a peer has acknowledged everything, so it is looked for.
	acknowledgedPoll = 2 * time.Millisecond
)

// Relayed counts the bytes that a relay has passed on in each direction.
type Relayed struct{ AToB, BToA int64 }

// A RelayFuture is the future of [Relay].
type RelayFuture struct {
	conns [2]*Conn
	flows [2]flow // flows[i] reads conns[i]

	timer wheel.Timer
	idle  time.Duration
	// since is when a byte last moved, or when a side failed.
	since int64
	err   error
	op    op
}

// Relay returns a future that passes bytes both ways between a and b, which are
// on one core, until both have ended their streams. It reads one side only as
// fast as the other takes it, passes a half-close on, and splices bulk flows
// inside the kernel. It needs no stack, and no buffer while the pair is idle,
// so the cheapest way to run it is as a task of its own, with core.Spawn.
//
// The relay owns a and b: it ignores their deadlines, and closes both before it
// is ready, even if it was cancelled before its first poll. If one side fails,
// the other has a second to take what that side had sent, and is then reset, so
// that a broken stream never looks complete. Cancelling the relay resets both.
// Its counts are valid beside any error.
func Relay(a, b *Conn) *RelayFuture { return &RelayFuture{conns: [2]*Conn{a, b}} }

// WithIdleTimeout makes r fail with [os.ErrDeadlineExceeded] once no byte has
// moved in either direction for d, and returns r. Zero means no limit.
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
		w := cx.WakerFor("relay")
		r.timer.Waker, *a.waiters, *b.waiters = w, [2]future.Waker{w, w}, [2]future.Waker{w, w}
		return future.Pending[Relayed]()
	}
	r.op.finished = true
	a.home.Timers.Stop(&r.timer)
	clean := r.err == nil || errors.Is(r.err, errIdle) && !r.flows[0].lost && !r.flows[1].lost
	for _, c := range r.conns {
		*c.waiters = [2]future.Waker{}
		c.closeNow(clean)
	}
	return future.Done(r.Relayed(), r.err)
}

func (r *RelayFuture) claim() error {
	for _, c := range r.conns {
		for dir := range c.busy {
			if c.busy[dir] {
				return c.opError("relay", errBusy[dir])
			}
			c.busy[dir] = true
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
	home := r.conns[0].home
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
		deadline := int64(wheel.Never)
		switch {
		case r.flows[0].stop && r.flows[1].stop, over && r.err == nil:
			return over
		case r.err != nil:
			if deadline = reactor.Add(r.since, lastWords); over {
				if r.acknowledged() || home.Recent() >= deadline {
					return true
				}
				deadline = reactor.Add(home.Recent(), acknowledgedPoll)
			}
		case r.idle > 0:
			deadline = reactor.Add(r.since, r.idle)
		}
		if deadline == wheel.Never || !home.Expired(&r.timer, deadline) {
			return false
		}
		if r.err != nil || !r.kernelWasSending() {
			r.stop(r.conns[0].opError("relay", errIdle))
		}
	}
}

// kernelWasSending reports whether bytes left a send queue within the idle time,
// and if so moves since. A slow peer can take longer than that to make the room
// for which the kernel would wake us.
func (r *RelayFuture) kernelWasSending() (was bool) {
	for _, c := range r.conns {
		if c.fd.Kind != poll.TCP || c.home.Paused() {
			continue
		}
		info, err := unix.GetsockoptTCPInfo(c.fd.Sys(), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil || info.Retransmits > 0 { // sending to a dead peer is no progress
			continue
		}
		if ago := time.Duration(info.Last_data_sent) * time.Millisecond; ago < r.idle {
			r.since, was = max(r.since, c.home.Now()-int64(ago)), true
		}
	}
	return was
}

// pump advances flow i and reports whether a side has just failed.
func (r *RelayFuture) pump(cx *future.Context, i int) (failed bool) {
	f, from, to := &r.flows[i], r.conns[i], r.conns[1-i]
	before := f.sent
	culprit, err := f.pump(cx, from, to)
	if f.sent != before && r.err == nil {
		r.since = from.home.Recent()
	}
	if err == nil {
		return false
	}
	if r.err == nil {
		r.err, r.since = err, from.home.Recent()
		r.flows[1-i].resetting = true
	}
	// Nothing more can reach the culprit, but what it sent can still be read.
	if culprit == to {
		f.stop = true
	} else {
		r.flows[1-i].stop = true
	}
	return true
}

func (r *RelayFuture) stop(reason error) {
	r.err = cmp.Or(r.err, reason)
	r.flows[0].stop, r.flows[1].stop = true, true
}

// acknowledged reports whether the side that did not fail has all that was sent
// to it, which a reset would otherwise discard.
func (r *RelayFuture) acknowledged() bool {
	survivor := r.conns[0]
	if r.flows[1].stop {
		survivor = r.conns[1]
	}
	if survivor.fd.Kind != poll.TCP {
		return true
	}
	queued, err := unix.IoctlGetInt(survivor.fd.Sys(), unix.SIOCOUTQ)
	return err != nil || queued == 0
}
