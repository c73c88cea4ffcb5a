package coop

import (
	"context"
	"fmt"
	"io"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
)

// A Chan is a bounded queue for any number of senders and receivers. Values
// leave it in the order in which their sends began, each to one receiver.
type Chan[T any] struct {
	guard    guard
	capacity int
	ring     []T // made by the first send, since much of a Mesh may go unused
	first    int
	length   int
	// promised counts the receivers that were served and have not yet been
	// polled. Their values stay in the ring, so that cancelling moves nothing.
	promised int
	closed   bool
	// Senders wait only while the ring is full, and receivers only while all
	// that it holds is promised.
	senders   queue[T]
	receivers queue[struct{}]
}

// NewChan returns a channel that holds up to capacity values. It panics unless
// capacity is positive.
func NewChan[T any](capacity int) *Chan[T] {
	checkCapacity(capacity)
	return &Chan[T]{capacity: capacity}
}

// NewLocalChan is like [NewChan], but the channel takes no lock and belongs to
// t's core. Using it anywhere else panics.
func NewLocalChan[T any](t *core.Task, capacity int) *Chan[T] {
	c := NewChan[T](capacity)
	c.guard.home = reactor.From(future.ContextOf(t))
	return c
}

func checkCapacity(capacity int) {
	if capacity < 1 {
		panic(fmt.Sprintf("coop: a capacity must be at least 1, not %d", capacity))
	}
}

// Send returns a future that waits for room and puts value in the channel. If it
// is cancelled, value was sent if and only if the error is nil.
func (c *Chan[T]) Send(value T) *SendFuture[T] { return &SendFuture[T]{to: c, value: value} }

// TrySend puts value in the channel, or returns [ErrFull] or [ErrClosed].
func (c *Chan[T]) TrySend(value T) error {
	c.guard.lock()
	defer c.guard.unlock()
	return c.send(value)
}

// Recv returns a future of the next value, or of [io.EOF] once the channel is
// closed and empty. Cancelling it leaves the value for the next receiver.
func (c *Chan[T]) Recv() *RecvFuture[T] { return &RecvFuture[T]{from: c} }

// TryRecv returns the next value, or [ErrEmpty] or [io.EOF].
func (c *Chan[T]) TryRecv() (T, error) {
	c.guard.lock()
	defer c.guard.unlock()
	return c.recv()
}

// Len counts the values in the channel.
func (c *Chan[T]) Len() int {
	c.guard.lock()
	defer c.guard.unlock()
	return c.length
}

// Close fails the sends that are waiting and all later ones.
func (c *Chan[T]) Close() {
	c.guard.lock()
	defer c.guard.unlock()
	c.close()
}

func (c *Chan[T]) close() {
	c.closed = true
	c.senders.dismiss(&c.guard)
	c.serveReceivers()
}

func (c *Chan[T]) send(value T) error {
	switch {
	case c.closed:
		return ErrClosed
	case c.length == c.capacity:
		return ErrFull
	case c.ring == nil:
		c.ring = make([]T, c.capacity)
	}
	c.ring[c.index(c.length)] = value
	c.length++
	c.serveReceivers()
	return nil
}

func (c *Chan[T]) recv() (T, error) {
	var zero T
	switch {
	case c.closed && c.length == 0:
		return zero, io.EOF
	case c.length == c.promised:
		return zero, ErrEmpty
	}
	value := c.ring[c.first]
	c.ring[c.first], c.first = zero, c.index(1)
	c.length--
	if !c.senders.Empty() {
		c.ring[c.index(c.length)] = c.senders.serve(&c.guard)
		c.length++
	}
	c.serveReceivers()
	return value, nil
}

// index returns where in the ring the nth value from the front lies.
func (c *Chan[T]) index(n int) int {
	n += c.first
	if n >= c.capacity {
		n -= c.capacity
	}
	return n
}

// serveReceivers follows each change of state. Nobody is told of the end while
// a promised value is left, since its receiver may yet be cancelled.
func (c *Chan[T]) serveReceivers() {
	switch {
	case c.receivers.Empty():
	case c.length > c.promised:
		c.promised++
		c.receivers.serve(&c.guard)
	case c.closed && c.length == 0:
		c.receivers.dismiss(&c.guard)
	}
}

//nolint:unused // called through source, which the linter cannot follow
func (c *Chan[T]) pollRecv(cx *future.Context, w *waiter[struct{}], cancelled bool) (future.Poll[T], *waiter[struct{}]) {
	c.guard.lock()
	defer c.guard.unlock()
	if w == nil || w.state != queued || cancelled {
		if w != nil && c.receivers.leave(w) == served {
			c.promised--
		}
		if cancelled {
			c.serveReceivers()
			return future.Fail[T](context.Canceled), nil
		}
		if value, err := c.recv(); err != ErrEmpty {
			return future.Done(value, err), nil
		}
		w = c.receivers.push(struct{}{})
	}
	w.waker = cx.WakerFor("a message")
	return future.Pending[T](), w
}
