package core

import (
	"context"
	"errors"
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
	h.task.body, h.task.site = h, site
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

// Join returns a future of the task's result. It needs no core, so a goroutine
// can wait for it with [future.BlockOn]. One Join may wait at a time, and any
// number may follow. Cancelling it ends the wait and leaves the task alone.
func (h *JoinHandle[T]) Join() future.Awaitable[T] { return &join[T]{handle: h} }

var errTwoJoins = errors.New("percore: two Joins are waiting for one task")

type join[T any] struct {
	handle *JoinHandle[T] // nil once ready
	// A published waker is never written to, since the task may be reading it.
	first     future.Waker
	published *future.Waker
	cancelled bool
}

func (j *join[T]) Poll(cx *future.Context) future.Poll[T] {
	h := j.handle
	if h == nil {
		panic(polledAfterReady)
	}
	if !h.Finished() && !j.cancelled {
		w := &j.first
		if j.published != nil {
			w = new(future.Waker)
		}
		*w = cx.WakerFor("a task")
		if !h.task.joiner.CompareAndSwap(j.published, w) {
			j.handle = nil
			return future.Fail[T](errTwoJoins)
		}
		if j.published = w; !h.Finished() {
			return future.Pending[T]()
		}
	}
	if j.handle = nil; j.published != nil {
		h.task.joiner.Store(nil)
	}
	if !h.Finished() {
		return future.Fail[T](context.Canceled)
	}
	return future.Done(h.value, h.err)
}

func (j *join[T]) Cancel()                           { j.cancelled = true }
func (j *join[T]) Await(a future.Awaiter) (T, error) { return future.Await(a, j) }

const polledAfterReady = "percore: a finished future was polled again"
