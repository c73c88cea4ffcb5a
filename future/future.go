// Package future defines futures, wakers and Await. It does no I/O.
//
// A [Future] is a computation that an executor advances by calling Poll. It is
// lazy: nothing happens before the first Poll. A Poll that cannot finish
// stores the [Waker] from its [Context] where progress will be noticed, and
// returns pending; when the waker is called, the executor polls again.
//
// There are two ways to write one. A hand-written state machine implements
// Future and costs no stack. [Async] turns straight-line code, which waits by
// calling Await, into a Future like any other.
//
// # Cancellation
//
// Go has no destructors, and the kernel may finish an operation while it is
// being cancelled. So Cancel is only a request, and whoever has polled a future
// must poll it until it is ready. A cancelled future then either took effect
// and says so, or had no effect and returns an error matching
// [context.Canceled]. Await and the combinators all keep this rule.
package future

// A Future is a computation that yields one value and error. It has one owner
// at a time, who alone calls its methods.
type Future[T any] interface {
	// Poll advances the future without blocking. Before it returns pending it
	// must take cx.Waker(), on every call, and arrange for it to be woken.
	// Poll may be called without a wake-up, and must not keep cx.
	// Polling a future that has been ready panics.
	Poll(cx *Context) Poll[T]

	// Cancel asks the future to finish early. It may be called at any time and
	// more than once, and wakes nobody: the owner polls next. A future
	// cancelled before its first Poll does nothing.
	Cancel()
}

// An Awaitable is a Future that offers f.Await(a) as the short form of
// [Await](a, f). Every future that percore returns is one.
type Awaitable[T any] interface {
	Future[T]
	Await(a Awaiter) (T, error)
}

// A Poll is the outcome of polling a future. Value may be meaningful beside an
// error, as the count of a partial write is.
type Poll[T any] struct {
	Value T
	Err   error
	Ready bool
}

// Done returns the Poll of a future that has finished.
func Done[T any](value T, err error) Poll[T] { return Poll[T]{value, err, true} }

// Fail returns the Poll of a future that has finished with only an error.
func Fail[T any](err error) Poll[T] { return Poll[T]{Err: err, Ready: true} }

// Pending returns the Poll of a future that has registered its waker.
func Pending[T any]() Poll[T] { return Poll[T]{} }

// A Waker asks an executor to poll a future again.
type Waker interface {
	// Wake may be called from any goroutine at any time, also after the future
	// or its executor has ended. It does not block, and never polls by itself.
	Wake()
}

const polledAfterReady = "percore: a finished future was polled again"
