package future

import "github.com/percore/percore/internal/coro"

// A Context is what an executor lends a future for the length of one Poll.
type Context struct {
	waker  Waker
	thread *coro.Thread
}

// NewContext returns a Context for an executor of your own. Futures that need
// a particular executor recognise it by host, which may be nil. To stay on a
// core while changing the waker, use [Context.WithWaker] instead.
func NewContext(w Waker, host any) *Context {
	if id, ok := host.(coro.ThreadID); ok {
		return &Context{w, coro.ThreadOf(id)}
	}
	return &Context{w, &coro.Thread{Host: host}}
}

// WithWaker returns a copy of cx that hands out w, for a combinator that wants
// to know which of its children was woken.
func (cx *Context) WithWaker(w Waker) Context { return Context{w, cx.thread} }

// Waker returns the waker to register before returning pending.
func (cx *Context) Waker() Waker {
	cx.thread.WakerTaken = true
	return cx.waker
}

// WakerFor is like Waker, and also tells the task inspector what is being
// waited for, in a word or two such as "read" or "mutex".
func (cx *Context) WakerFor(what string) Waker {
	cx.thread.Awaiting = what
	return cx.Waker()
}

// Host returns the value by which the executor identifies itself. That of a
// core is opaque, and differs from every other core's.
func (cx *Context) Host() any { return cx.thread.Host }

// Spend charges one operation to the poll's budget, which keeps a task that
// always has work from starving the others. If the budget is used up, Spend
// wakes the task and returns false, and the caller must return pending.
// Only cores have a budget.
func (cx *Context) Spend() bool {
	cx.thread.Budget--
	return cx.thread.Budget >= 0 || cx.overdraw()
}

// overdraw is the rare part of Spend, kept apart so that Spend is inlined.
func (cx *Context) overdraw() bool {
	cx.thread.Budget = 0
	if cx.thread.Locked() {
		cx.WakerFor("its turn").Wake()
	}
	return !cx.thread.Locked()
}

func (cx *Context) exhausted() bool { return cx.thread.Budget <= 0 && cx.thread.Locked() }
