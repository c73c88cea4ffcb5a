package core

import (
	"context"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

type ticket = coro.Ticket

// A Task is what straight-line code on a core awaits with. It is valid only in
// the function that it was given to, on that function's goroutine: a nested Go
// or [Async] gets a Task of its own.
type Task struct {
	ticket
	task *task
}

// Async is [future.Async] for code that needs a Task. It makes a future of body
// without starting a task: body runs as part of whichever task polls it, for
// instance under [Timeout], or as a task with a result, under [Spawn].
func Async[T any](body func(t *Task) (T, error)) future.Awaitable[T] {
	return future.Async(func(a future.Awaiter) (T, error) {
		return body(&Task{coro.Redeem(a).Ticket(), Of(future.ContextOf(a)).current.Load()})
	})
}

// Go starts body as a task on t's core and in t's queue. See [Spawn].
//
//go:noinline
func (t *Task) Go(body func(t *Task) error) *JoinHandle[struct{}] {
	return start(t, newGo(body, coro.CallSite()))
}

// GoBackground is like Go, but the task does not hold up a drain. See
// [SpawnBackground].
//
//go:noinline
func (t *Task) GoBackground(body func(t *Task) error) *JoinHandle[struct{}] {
	h := newGo(body, coro.CallSite())
	h.task.rank = background
	return start(t, h)
}

func (t *Task) spawn(child *task) { t.task.spawn(child) }

// spawn starts child in t's queue, and in the background if t is there.
func (t *task) spawn(child *task) {
	child.rank = max(child.rank, t.rank)
	t.queue.spawn(child)
}

// Core returns the core that t runs on.
func (t *Task) Core() *Core { return t.task.queue.core }

// SetName names the task in logs and statistics.
func (t *Task) SetName(name string) { t.task.name.Store(&name) }

// Context returns a context for libraries that want one. It is cancelled when the
// function that t was given to is cancelled or returns: for a task when it is
// aborted, and for an [Async] or a [Routine] also when a [Timeout] around it
// fires. Calls that block on it belong in [Blocking].
func (t *Task) Context() context.Context {
	r := coro.Redeem(t)
	if r == t.task.routine && t.task.aborted() {
		r.Cancel() // without waiting for the next poll
	}
	return r.Lifetime()
}

// YieldIfNeeded lets other tasks and I/O have the core if t has used up its time
// slice, and otherwise costs one reading of the clock. Call it often in long
// computations. Once t is cancelled, it returns the error of an Await at the end
// of every slice.
func (t *Task) YieldIfNeeded() error {
	c := t.Core()
	if c.io.Elapsed() < c.scheduler.sliceEnd {
		return nil
	}
	future.ContextOf(t) // panics if t is not the caller's
	c.scheduler.sliceEnd = sliceSpent
	_, err := future.Yield().Await(t)
	return err
}
