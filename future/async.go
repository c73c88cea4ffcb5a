package future

import (
	"context"

	"github.com/percore/percore/internal/coro"
)

// An Awaiter is the right to suspend one piece of straight-line code. [Async]
// passes one to its function, and a *core.Task is one. Using it anywhere but in
// that function's own calls, on its own goroutine, panics.
type Awaiter interface {
	coro.Holder
}

type async[T any] struct {
	body    func(Awaiter) (T, error)
	routine *coro.Routine // nil before the first poll and after the last
	ticket  coro.Ticket
	value   T
	err     error

	cancelled, finished bool
}

// Async returns a future that runs body on a coroutine, on the thread of
// whoever polls it. A panic in body, or a call to [runtime.Goexit], becomes a
// panic in Poll. Body must not hold [runtime.LockOSThread] across an Await:
// the Go runtime treats that as fatal.
//
// Cancelling the future cancels what body is awaiting and everything it awaits
// later, so that body unwinds through its ordinary error paths.
func Async[T any](body func(a Awaiter) (T, error)) Awaitable[T] { return &async[T]{body: body} }

func (f *async[T]) Run() { f.value, f.err = f.body(&f.ticket) }

func (f *async[T]) Poll(cx *Context) Poll[T] {
	if f.finished {
		panic(polledAfterReady)
	}
	f.finished = true // stays set if the body panics
	if f.routine == nil {
		if f.cancelled {
			return Fail[T](context.Canceled)
		}
		f.routine = cx.thread.Start(f)
		f.ticket = f.routine.Ticket()
	}
	f.routine.Context = cx
	f.finished = f.routine.Resume(cx.thread)
	if !f.finished {
		return Pending[T]()
	}
	f.routine, f.body = nil, nil
	return Done(f.value, f.err)
}

func (f *async[T]) Cancel() {
	f.cancelled = true
	if f.routine != nil {
		f.routine.Cancel()
	}
}

func (f *async[T]) Await(a Awaiter) (T, error) { return Await(a, f) }

// Await suspends the calling code until f is ready and returns its result. If
// the caller is cancelled, Await cancels f and still waits for its outcome.
func Await[T any](a Awaiter, f Future[T]) (T, error) { return AwaitFunc(a, f.Poll, f.Cancel) }

// AwaitFunc is [Await] for a future given as its two methods. Unlike an
// interface, they do not move the future to the heap, so it is the way to give
// a concrete type an Await method that does not allocate. Inlined in another
// package, such a method may allocate after all, hence the directive:
//
//	//go:noinline
//	func (f *MyFuture) Await(a future.Awaiter) (int, error) {
//		return future.AwaitFunc(a, f.Poll, f.Cancel)
//	}
func AwaitFunc[T any](a Awaiter, poll func(*Context) Poll[T], cancel func()) (T, error) {
	r := coro.Redeem(a)
	if cx := r.Context.(*Context); cx.exhausted() {
		cx.Spend()
		r.Suspend()
	}
	for {
		if r.Cancelled() {
			cancel()
		}
		cx := r.Context.(*Context)
		thread := cx.thread
		budget := thread.Budget
		if p := poll(cx); p.Ready {
			// Even an Await that fails at once costs something, or a loop
			// that ignores errors would keep its core for ever.
			thread.Budget = min(thread.Budget, budget-1)
			return p.Value, p.Err
		}
		r.Suspend()
	}
}

// ContextOf returns the Context with which a's code is being polled. It is
// valid until that code next awaits.
func ContextOf(a Awaiter) *Context { return coro.Redeem(a).Context.(*Context) }
