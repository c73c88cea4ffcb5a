package coop

import (
	"context"

	"github.com/percore/percore/future"
)

// A SendFuture is the future returned by [Chan.Send].
type SendFuture[T any] struct {
	wait[T]
	to    *Chan[T]
	value T
}

// Poll implements [future.Future].
func (f *SendFuture[T]) Poll(cx *future.Context) future.Poll[struct{}] {
	if !f.begin(cx) {
		return future.Pending[struct{}]()
	}
	c := f.to
	c.guard.lock()
	defer c.guard.unlock()
	if f.waiter == nil {
		if f.cancelled {
			return f.finish(context.Canceled)
		}
		if err := c.send(f.value); err != ErrFull {
			return f.finish(err)
		}
		f.waiter = c.senders.push(f.value)
	}
	if f.waiter.state == queued && !f.cancelled {
		f.waiter.waker = cx.WakerFor("room in a channel")
		return future.Pending[struct{}]()
	}
	switch state := c.senders.leave(f.waiter); {
	case state == served:
		return f.finish(nil)
	case f.cancelled:
		return f.finish(context.Canceled)
	default:
		return f.finish(ErrClosed)
	}
}

// Cancel implements [future.Future].
func (f *SendFuture[T]) Cancel() { f.cancelled = true }

// Await implements [future.Awaitable].
func (f *SendFuture[T]) Await(a future.Awaiter) (struct{}, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}
