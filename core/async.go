package core

import (
	"context"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

type awaiter = future.Awaiter

// A Task is what straight-line code on a core awaits with. It is valid only in
// the function that it was given to, on that function's goroutine: a nested Go
// or [Async] gets a Task of its own.
type Task struct {
	awaiter
	task *task
}

// Async is [future.Async] for code that needs a Task. It makes a future of body
// without starting a task: body runs as part of whichever task polls it, for
// instance under [Timeout], or as a task with a result, under [Spawn].
func Async[T any](body func(t *Task) (T, error)) future.Awaitable[T] {
	return future.Async(func(a future.Awaiter) (T, error) {
		return body(&Task{a, Of(future.ContextOf(a)).current.Load()})
	})
}

// A goBody is the body of a task started with Go. Unlike Async, it runs its
// code even if it is aborted first, since that code often owns a connection.
type goBody[T any] struct {
	JoinHandle[T]
	t    Task
	code func(t *Task) error // for runGo
}

func newGo(code func(t *Task) error, site uintptr) *JoinHandle[struct{}] {
	g := &goBody[struct{}]{code: code}
	return g.init(site, runGo)
}

// runGo finds its code through the core, which spares every Go a closure.
func runGo(a future.Awaiter) (struct{}, error) {
	g := Of(future.ContextOf(a)).current.Load().body.(*goBody[struct{}])
	code := g.code
	g.code = nil // the handle may be kept for long
	return struct{}{}, code(g.begin(a))
}

func (g *goBody[T]) init(site uintptr, run func(future.Awaiter) (T, error)) *JoinHandle[T] {
	g.future, g.task.body, g.task.site = future.Async(run), g, site
	return &g.JoinHandle
}

func (g *goBody[T]) begin(a future.Awaiter) *Task {
	if g.t = (Task{a, &g.task}); g.task.aborted() {
		g.future.Cancel()
	}
	return &g.t
}

func (g *goBody[T]) poll(cx *future.Context, abort bool) bool {
	return g.JoinHandle.poll(cx, abort && g.t.task != nil)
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
