package coop

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/percore/percore/future"
)

// A Broadcast is a channel that gives every value to every [Subscription]. It
// keeps only the latest values, so a slow receiver never holds up a sender.
type Broadcast[T any] struct {
	guard   guard
	ring    []T    // value number n lies at n % len(ring)
	sent    uint64 // the number of the next value
	closed  bool
	waiters queue[struct{}]
}

// NewBroadcast returns a channel whose receivers may fall capacity values behind
// without missing any. It panics unless capacity is positive.
func NewBroadcast[T any](capacity int) *Broadcast[T] {
	checkCapacity(capacity)
	return &Broadcast[T]{ring: make([]T, capacity)}
}

// TrySend gives value to all subscriptions, if any, or returns [ErrClosed].
func (b *Broadcast[T]) TrySend(value T) error {
	b.guard.lock()
	defer b.guard.unlock()
	if b.closed {
		return ErrClosed
	}
	*b.slot(b.sent) = value
	b.sent++
	b.waiters.dismiss(&b.guard)
	return nil
}

func (b *Broadcast[T]) slot(n uint64) *T { return &b.ring[n%uint64(len(b.ring))] }

// Subscribe returns a subscription to the values that are sent from now on.
func (b *Broadcast[T]) Subscribe() *Subscription[T] {
	b.guard.lock()
	defer b.guard.unlock()
	return &Subscription[T]{to: b, next: b.sent}
}

// Close fails later sends. Each subscription ends after its last value.
func (b *Broadcast[T]) Close() {
	b.guard.lock()
	defer b.guard.unlock()
	b.closed = true
	b.waiters.dismiss(&b.guard)
}

// A LagError tells a receiver that values of a [Broadcast] were overwritten
// before it took them. Its next receive yields the oldest that is left.
type LagError struct {
	// Missed counts the values that were overwritten.
	Missed uint64
}

// Error says how many values were missed.
func (e *LagError) Error() string {
	return fmt.Sprintf("coop: the receiver fell behind a broadcast and missed %d of its values", e.Missed)
}

//nolint:unused // see pollRecv
var errTwoRecvs = errors.New("coop: two Recvs are waiting on one Subscription: subscribe once for each receiver")

// A Subscription is one receiver's place in a [Broadcast] or [Watch]. It costs
// the senders nothing and needs no closing.
type Subscription[T any] struct {
	to *Broadcast[T]
	// These are guarded by to.
	next    uint64
	skips   bool // missing values is no error
	waiting bool //nolint:unused // see pollRecv
}

// Recv returns a future of the next value, of a [*LagError], or of [io.EOF] once
// the channel is closed and has nothing newer. One may wait at a time. Cancelling
// it leaves the value for the next call.
func (s *Subscription[T]) Recv() *RecvFuture[T] { return &RecvFuture[T]{from: s} }

// TryRecv is like Recv, but returns [ErrEmpty] instead of waiting.
func (s *Subscription[T]) TryRecv() (T, error) {
	s.to.guard.lock()
	defer s.to.guard.unlock()
	return s.recv()
}

func (s *Subscription[T]) recv() (value T, err error) {
	b := s.to
	switch behind, kept := b.sent-s.next, uint64(len(b.ring)); {
	case behind == 0 && b.closed:
		return value, io.EOF
	case behind == 0:
		return value, ErrEmpty
	case behind > kept:
		s.next = b.sent - kept
		if !s.skips {
			return value, &LagError{Missed: behind - kept}
		}
	}
	s.next++
	return *b.slot(s.next - 1), nil
}

//nolint:unused // called through source, which the linter cannot follow
func (s *Subscription[T]) pollRecv(cx *future.Context, w *waiter[struct{}], cancelled bool) (future.Poll[T], *waiter[struct{}]) {
	b := s.to
	b.guard.lock()
	defer b.guard.unlock()
	if w != nil {
		b.waiters.leave(w)
		s.waiting = false
	}
	switch {
	case cancelled:
		return future.Fail[T](context.Canceled), nil
	case s.waiting:
		return future.Fail[T](errTwoRecvs), nil
	}
	if value, err := s.recv(); err != ErrEmpty {
		return future.Done(value, err), nil
	}
	w, s.waiting = b.waiters.push(struct{}{}), true
	w.waker = cx.WakerFor("a broadcast")
	return future.Pending[T](), w
}
