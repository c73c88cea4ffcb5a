package net

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

var errNotSuspendable = errors.New("percore: only a running relay without TLS or a failure can be suspended")

// A SuspendedRelay is a relay as plain data, which another process can resume.
// What it had read and not passed on is among the unread bytes of its source.
type SuspendedRelay struct {
	A, B    Parcel
	Relayed Relayed
	// IdleTimeout is that of WithIdleTimeout, and Idle how much of it has passed.
	IdleTimeout, Idle time.Duration
}

// Suspendable reports whether r is running, has no TLS on either side, and has met
// no failure. If so, held is about how many bytes would travel with it. It must be
// called on the core.
func (r *RelayFuture) Suspendable() (held int, ok bool) {
	if !r.op.claimed || r.op.finished || r.op.cancelled || r.err != nil {
		return 0, false
	}
	for i, c := range r.conns {
		if c.layer != nil || c.closing.Load() {
			return 0, false
		}
		held += r.flows[i].held() + len(c.ahead.bytes())
	}
	return held, true
}

// Suspend returns a future to poll in place of r. It ends r without a byte being
// lost or either peer noticing, as soon as the kernel has let go of the sockets,
// which no peer can delay.
//
// If it fails or is cancelled, r is as it was, and must be polled again.
func (r *RelayFuture) Suspend() future.Awaitable[SuspendedRelay] {
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[SuspendedRelay] {
		home := r.conns[0].home
		home.Check(cx, "a socket")
		if _, ok := r.Suspendable(); !ok {
			return future.Fail[SuspendedRelay](errNotSuspendable)
		}
		if cancelled {
			return future.Fail[SuspendedRelay](context.Canceled)
		}
		switch err := r.halt(); {
		case isWait(err):
			r.setWaker(cx.WakerFor("relay"))
			return future.Pending[SuspendedRelay]()
		case err != nil:
			return future.Fail[SuspendedRelay](err)
		}
		r.op.finished = true
		home.Timers.Stop(&r.timer)
		r.setWaker(nil)
		return future.Done(SuspendedRelay{
			A: r.pack(0), B: r.pack(1), Relayed: r.Relayed(),
			IdleTimeout: r.idle, Idle: time.Duration(home.Now() - r.since),
		}, nil)
	})
}

// halt collects the sends in flight, and returns nil once both sides can be packed.
func (r *RelayFuture) halt() (err error) {
	for i := range r.flows {
		f, to := &r.flows[i], r.conns[1-i]
		sideErr := f.collect(to)
		if sideErr == nil {
			sideErr = to.readyToPack()
		}
		if err == nil {
			err = sideErr
		}
	}
	return err
}

func (r *RelayFuture) pack(i int) Parcel {
	f, from := &r.flows[i], r.conns[i]
	var inHand []byte
	switch {
	case f.buf != nil:
		inHand = slices.Clone(f.buf.Bytes())
	case f.pipe != nil:
		inHand = f.pipe.AppendTo(nil)
	}
	p := from.pack(inHand)
	f.release(&from.home.Table)
	return p
}

// collect ends f's send, if one is in flight, and starts no other. A send that
// has failed is not its news: the descriptor keeps that, or the next send meets it.
func (f *flow) collect(to *Conn) error {
	if f.state != writing {
		return nil
	}
	f.stop = true
	err := f.write(to)
	f.stop = false
	if isWait(err) {
		return poll.ErrWait
	}
	return nil
}

// held returns the number of bytes that f has in hand.
func (f *flow) held() int {
	switch {
	case f.buf != nil:
		return len(f.buf.Bytes())
	case f.pipe != nil:
		return f.pipe.Len()
	}
	return 0
}

// Resume unpacks both sides on t's core, and returns the relay between them, which
// goes on counting where it stopped, and its connection a. A stream that had ended
// ends again, which its receiver does not notice.
func (s SuspendedRelay) Resume(t *core.Task) (r *RelayFuture, a *Conn) {
	a = s.A.Unpack(t)
	r = Relay(a, s.B.Unpack(t)).WithIdleTimeout(s.IdleTimeout)
	_ = r.claim() // nobody else has the connections
	r.flows[0].sent, r.flows[1].sent = s.Relayed.AToB, s.Relayed.BToA
	r.since -= int64(s.Idle)
	return r, a
}
