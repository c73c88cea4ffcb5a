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

func (t *Task) spawn(child *task) { t.task.queue.spawn(child) }

// Core returns the core that t runs on.
func (t *Task) Core() *Core { return t.task.queue.core }

// SetName names the task in logs and statistics.
func (t *Task) SetName(name string) { t.task.name.Store(&name) }

// Context returns a context that is cancelled when the task is aborted or ends,
// for libraries that want one. Calls that block on it belong in [SpawnBlocking].
func (t *Task) Context() context.Context {
	future.ContextOf(t) // panics if t is not the caller's
	e := t.task.more()
	if e.ctx == nil {
		e.ctx, e.cancel = context.WithCancel(context.Background())
	}
	if t.task.aborted() {
		e.cancel()
	}
	return e.ctx
}

// YieldIfNeeded lets other tasks and I/O have the core if t has used up its time
// slice, and otherwise costs one reading of the clock. Call it often in long
// computations. Once t is cancelled, it returns the error of an Await at the end
// of every slice.
func (t *Task) YieldIfNeeded() error {
	c := t.Core()
	if c.io.Real() < c.scheduler.sliceEnd {
		return nil
	}
	future.ContextOf(t) // panics if t is not the caller's
	c.scheduler.sliceEnd = sliceSpent
	_, err := future.Yield().Await(t)
	return err
}
