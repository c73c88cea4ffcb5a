package future

import (
	"context"

	"github.com/percore/percore/internal/coro"
)

// An Awaiter is the right to suspend one piece of straight-line code. [Async]
// passes one to its function, and a *core.Task is one. Using it anywhere but in
// that function's own calls, on its own goroutine, panics.
type Awaiter interface {
	frame() *frame
}

// A frame is the part of an Async future that does not depend on its type.
type frame struct {
	routine   *coro.Routine // nil before the first poll and after the last
	cx        *Context      // of the poll in progress
	cancelled bool
	finished  bool
}

func (f *frame) frame() *frame { return f }

func enter(a Awaiter) *frame {
	f := a.frame()
	if r := f.routine; r == nil || !r.Current() {
		panic("percore: a task or Awaiter was used outside the function it was given to: " +
			"use the t of the innermost task or Async, and never from a goroutine")
	}
	return f
}

type async[T any] struct {
	state frame
	body  func(Awaiter) (T, error)
	value T
	err   error
}

// Async returns a future that runs body on a coroutine, on the thread of
// whoever polls it. A panic in body, or a call to [runtime.Goexit], becomes a
// panic in Poll. Body must not hold [runtime.LockOSThread] across an Await:
// the Go runtime treats that as fatal.
//
// Cancelling the future cancels what body is awaiting and everything it awaits
// later, so that body unwinds through its ordinary error paths.
func Async[T any](body func(a Awaiter) (T, error)) Awaitable[T] { return &async[T]{body: body} }

func (f *async[T]) Run() { f.value, f.err = f.body(&f.state) }

func (f *async[T]) Poll(cx *Context) Poll[T] {
	s := &f.state
	if s.finished {
		panic(polledAfterReady)
	}
	s.finished = true // stays set if the body panics
	if s.routine == nil {
		if s.cancelled {
			return Fail[T](context.Canceled)
		}
		s.routine = cx.thread.Start(f)
	}
	s.cx = cx
	if s.finished = s.routine.Resume(cx.thread); !s.finished {
		return Pending[T]()
	}
	s.routine, s.cx, f.body = nil, nil, nil
	return Done(f.value, f.err)
}

func (f *async[T]) Cancel()                    { f.state.cancelled = true }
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
	s := enter(a)
	if s.cx.exhausted() {
		s.cx.Spend()
		s.routine.Suspend()
	}
	for {
		if s.cancelled {
			cancel()
		}
		thread := s.cx.thread
		budget := thread.Budget
		if p := poll(s.cx); p.Ready {
			// Even an Await that fails at once costs something, or a loop
			// that ignores errors would keep its core for ever.
			thread.Budget = min(thread.Budget, budget-1)
			return p.Value, p.Err
		}
		s.routine.Suspend()
	}
}

// ContextOf returns the Context with which a's code is being polled. It is
// valid until that code next awaits.
func ContextOf(a Awaiter) *Context { return enter(a).cx }
