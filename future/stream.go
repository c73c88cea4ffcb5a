package future

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/percore/percore/internal/coro"
)

// A Stream is a sequence of values that arrive over time. Each call returns the
// future of the next one; an error matching [io.EOF] marks the end. Cancelling
// that future does what it does for the stream's source, and leaves the stream
// usable.
type Stream[T any] func() Future[T]

// Repeat makes a Stream of any method that returns one future per value, such
// as a listener's Accept, an interval's Tick or a channel's Recv.
func Repeat[T any, F Future[T]](next func() F) Stream[T] {
	return func() Future[T] { return next() }
}

// Until returns a stream that ends when a future made by stop, such as
// core.Draining, is ready. A value or error that arrives at that moment is not lost.
func (s Stream[T]) Until(stop func() Awaitable[struct{}]) Stream[T] {
	stopped := false
	return func() Future[T] {
		if stopped {
			var zero T
			return Ready(zero, io.EOF)
		}
		end, item := Case(stop()), Case(s())
		return Map(Select(end, item), func(first int, _ error) (T, error) {
			stopped = first == 0 || end.Err == nil
			if stopped && errors.Is(item.Err, context.Canceled) {
				return item.Value, io.EOF
			}
			return item.Value, item.Err
		})
	}
}

// All awaits the stream's values for a range loop. Errors are yielded too, and
// the loop decides whether to go on. The cancellation of a is yielded once, and
// ends it.
func (s Stream[T]) All(a Awaiter) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for {
			value, err := Await(a, s())
			if errors.Is(err, io.EOF) || !yield(value, err) || coro.Redeem(a).Cancelled() && errors.Is(err, context.Canceled) {
				return
			}
		}
	}
}
