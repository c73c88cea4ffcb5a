package core

import (
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

// A script polls a task that was started with Go. Unlike Async, it runs its code
// even if it is aborted first, since that code often owns a connection.
// Core.poll resumes its coroutine directly, unless that is to be started or cancelled.
type script struct{ t Task }

func (s *script) poll(cx *future.Context, abort bool) bool {
	t, thread := s.t.task, s.t.Core().thread
	if t.routine == nil {
		t.routine = thread.Start(t.body.(coro.Body))
		s.t.ticket = t.routine.Ticket()
	}
	t.routine.Context = cx
	if abort {
		t.routine.Cancel()
	}
	return t.routine.Resume(thread)
}

// A goTask is a task started with Go, in one allocation. It has either kind of code.
type goTask[T any] struct {
	handle JoinHandle[T] // first, so that a prefetch of the task covers the script
	script
	plain     func(t *Task) error
	withValue func(t *Task) (T, error)
}

func newGo(code func(t *Task) error, site uintptr) *JoinHandle[struct{}] {
	return (&goTask[struct{}]{plain: code}).init(site)
}

func newGoWithValue[T any](code func(t *Task) (T, error), site uintptr) *JoinHandle[T] {
	return (&goTask[T]{withValue: code}).init(site)
}

func (g *goTask[T]) init(site uintptr) *JoinHandle[T] {
	g.t.task = &g.handle.task
	g.t.task.init(g, site)
	return &g.handle
}

// Run implements coro.Body.
func (g *goTask[T]) Run() {
	var value T
	var err error
	plain, withValue := g.plain, g.withValue
	g.plain, g.withValue = nil, nil // the handle may be kept for long
	if withValue != nil {
		value, err = withValue(&g.t)
	} else {
		err = plain(&g.t)
	}
	if !g.handle.task.finished { // a task that was left behind has its result
		g.handle.value, g.handle.err = value, err
	}
}

func (g *goTask[T]) failure() error { return g.handle.err }

func (g *goTask[T]) fail(err error) { g.handle.fail(err) }
