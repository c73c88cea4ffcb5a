package core

import (
	"fmt"

	"github.com/percore/percore/future"
)

// A JoinHandle refers to a task. Its methods may be called from any goroutine.
// Dropping it leaves the task running.
type JoinHandle[T any] struct {
	task   task
	future future.Future[T]
	value  T
	err    error
}

// A PanicError is the result of a task that panicked or called runtime.Goexit.
type PanicError struct {
	// Value is what the task panicked with.
	Value any
	// Stack is the stack on which it did.
	Stack []byte
}

// Error returns the value and the stack.
func (e *PanicError) Error() string { return fmt.Sprintf("task panicked: %v\n\n%s", e.Value, e.Stack) }

func newHandle[T any](f future.Future[T], site uintptr) *JoinHandle[T] {
	h := &JoinHandle[T]{future: f}
	h.task.init(h, site)
	return h
}

func (h *JoinHandle[T]) poll(cx *future.Context, abort bool) bool {
	if abort {
		h.future.Cancel()
	}
	p := h.future.Poll(cx)
	if p.Ready {
		h.future, h.value, h.err = nil, p.Value, p.Err
	}
	return p.Ready
}

func (h *JoinHandle[T]) failure() error { return h.err }

func (h *JoinHandle[T]) fail(err error) { h.future, h.err = nil, err }

// Abort cancels the task's future. In straight-line code the pending Await and
// every later one return an error matching [context.Canceled], unless they
// succeed first. Code started with Go runs even if it is aborted before it
// begins, so that its defers do. Join tells how the task ended.
func (h *JoinHandle[T]) Abort() { h.task.abort() }

// Finished reports whether the task has ended.
func (h *JoinHandle[T]) Finished() bool { return h.task.state.Load()&resultSet != 0 }

// SetName names the task in logs and statistics. The default is the name of
// the function that spawned it.
func (h *JoinHandle[T]) SetName(name string) { h.task.name.Store(&name) }

const polledAfterReady = "percore: a finished future was polled again"
