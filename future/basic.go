package future

import "context"

type pollFunc[T any] struct {
	poll      func(cx *Context, cancelled bool) Poll[T] // nil once ready
	cancelled bool
}

// Func returns a future that is polled by calling poll, which keeps its state
// in the variables it captures. Cancelling it makes cancelled true from then on.
func Func[T any](poll func(cx *Context, cancelled bool) Poll[T]) Awaitable[T] {
	return &pollFunc[T]{poll: poll}
}

func (f *pollFunc[T]) Poll(cx *Context) Poll[T] {
	if f.poll == nil {
		panic(polledAfterReady)
	}
	p := f.poll(cx, f.cancelled)
	if p.Ready {
		f.poll = nil
	}
	return p
}

func (f *pollFunc[T]) Cancel()                    { f.cancelled = true }
func (f *pollFunc[T]) Await(a Awaiter) (T, error) { return Await(a, f) }

// Ready returns a future that yields value and err at its first Poll, or
// [context.Canceled] if it was cancelled before.
func Ready[T any](value T, err error) Awaitable[T] {
	return Func(func(_ *Context, cancelled bool) Poll[T] {
		if cancelled {
			return Fail[T](context.Canceled)
		}
		return Done(value, err)
	})
}

// A YieldFuture is the future returned by [Yield].
type YieldFuture struct{ yielded, cancelled, finished bool }

// Yield returns a future that is pending once, so that other tasks get a turn.
// Cancelled, it returns [context.Canceled].
func Yield() *YieldFuture { return &YieldFuture{} }

// Poll implements [Future].
func (f *YieldFuture) Poll(cx *Context) Poll[struct{}] {
	switch {
	case f.finished:
		panic(polledAfterReady)
	case f.cancelled:
		f.finished = true
		return Fail[struct{}](context.Canceled)
	case f.yielded:
		f.finished = true
		return Done(struct{}{}, nil)
	}
	f.yielded = true
	cx.WakerFor("its turn").Wake()
	return Pending[struct{}]()
}

// Cancel implements [Future].
func (f *YieldFuture) Cancel() { f.cancelled = true }

// Await implements [Awaitable].
//
//go:noinline
func (f *YieldFuture) Await(a Awaiter) (struct{}, error) { return AwaitFunc(a, f.Poll, f.Cancel) }

// pollChild polls f on behalf of a parent that may have been cancelled.
func pollChild[T any](f Future[T], cx *Context, cancelled bool) Poll[T] {
	if cancelled {
		f.Cancel()
	}
	return f.Poll(cx)
}

// Map returns a future that passes the outcome of f, whatever it is, through
// convert. Cancelling it cancels f.
func Map[T, U any](f Future[T], convert func(T, error) (U, error)) Awaitable[U] {
	return Func(func(cx *Context, cancelled bool) Poll[U] {
		p := pollChild(f, cx, cancelled)
		if !p.Ready {
			return Pending[U]()
		}
		return Done(convert(p.Value, p.Err))
	})
}

// Then returns a future that runs f and, if it succeeds, the future that next
// makes of its value. Cancelling it cancels whichever is running. If f succeeds
// all the same, next still receives the value, and its future starts cancelled.
func Then[T, U any, F Future[U]](f Future[T], next func(T) F) Awaitable[U] {
	var second Future[U]
	return Func(func(cx *Context, cancelled bool) Poll[U] {
		if second == nil {
			p := pollChild(f, cx, cancelled)
			if !p.Ready || p.Err != nil {
				return Poll[U]{Err: p.Err, Ready: p.Ready}
			}
			second = next(p.Value)
		}
		return pollChild(second, cx, cancelled)
	})
}

// Lend returns a future that polls f but keeps cancellation from it, so that f
// can take part in one Select or timeout after another. Cancelled, the loan
// returns [context.Canceled] at once. The lender still owns f, and in the end
// must poll it until it is ready.
func Lend[T any](f Future[T]) Awaitable[T] {
	return Func(func(cx *Context, cancelled bool) Poll[T] {
		if cancelled {
			return Fail[T](context.Canceled)
		}
		return f.Poll(cx)
	})
}
