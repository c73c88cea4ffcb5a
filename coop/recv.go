package coop

import "github.com/percore/percore/future"

// A source is a channel as its receivers see it.
type source[T any] interface {
	// pollRecv advances a receive, whose waiter it takes and returns. A pointer
	// to the future would move that to the heap.
	pollRecv(cx *future.Context, w *waiter[struct{}], cancelled bool) (future.Poll[T], *waiter[struct{}])
}

// A RecvFuture is the future of a channel's next value. Cancelled, it leaves the
// value in the channel.
type RecvFuture[T any] struct {
	wait[struct{}]
	from source[T]
}

// Poll implements [future.Future].
func (f *RecvFuture[T]) Poll(cx *future.Context) (p future.Poll[T]) {
	if f.begin(cx) {
		p, f.waiter = f.from.pollRecv(cx, f.waiter, f.cancelled)
		f.finished = p.Ready
	}
	return p
}

// Cancel implements [future.Future].
func (f *RecvFuture[T]) Cancel() { f.cancelled = true }

// Await implements [future.Awaitable].
func (f *RecvFuture[T]) Await(a future.Awaiter) (T, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}
