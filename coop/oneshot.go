package coop

import (
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
)

// A Oneshot is a channel that closes after one value, such as a reply.
type Oneshot[T any] struct {
	ch   Chan[T]
	slot [1]T
}

// NewOneshot returns an empty Oneshot.
func NewOneshot[T any]() *Oneshot[T] {
	o := new(Oneshot[T])
	o.ch.capacity, o.ch.ring = len(o.slot), o.slot[:]
	return o
}

// NewLocalOneshot is like [NewOneshot], but the channel takes no lock and belongs
// to t's core. Using it anywhere else panics.
func NewLocalOneshot[T any](t *core.Task) *Oneshot[T] {
	o := NewOneshot[T]()
	o.ch.guard.home = reactor.From(future.ContextOf(t))
	return o
}

// TrySend puts value in the channel and closes it, or returns [ErrClosed].
func (o *Oneshot[T]) TrySend(value T) error {
	o.ch.guard.lock()
	defer o.ch.guard.unlock()
	err := o.ch.send(value)
	o.ch.close()
	return err
}

// Recv returns a future of the value, or of [io.EOF] if that has been taken or
// will never come. Cancelling it leaves the value for the next receiver.
func (o *Oneshot[T]) Recv() *RecvFuture[T] { return o.ch.Recv() }

// TryRecv returns the value, or [ErrEmpty] or [io.EOF].
func (o *Oneshot[T]) TryRecv() (T, error) { return o.ch.TryRecv() }

// Close says that no value will be sent, or that none is wanted any more. One
// that was sent before can still be received, so a sender may defer Close.
func (o *Oneshot[T]) Close() { o.ch.Close() }
