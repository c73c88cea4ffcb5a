package core

import (
	"context"
	"errors"

	"github.com/percore/percore/future"
)

var errTwoJoins = errors.New("percore: two Joins are waiting for one task")

// A JoinFuture is the future returned by [JoinHandle.Join].
type JoinFuture[T any] struct {
	handle *JoinHandle[T] // nil once ready
	// waiting says that it holds the task's joining bit. That lets it write
	// task.joiner while joinerSet is clear; the task reads it only if that is set.
	waiting   bool
	cancelled bool
}

// Join returns a future of the task's result. It needs no core, so a goroutine
// can wait for it with [future.BlockOn]. One Join may wait at a time, and any
// number may follow. Cancelling it ends the wait and leaves the task alone.
func (h *JoinHandle[T]) Join() *JoinFuture[T] { return &JoinFuture[T]{handle: h} }

// Poll implements [future.Future].
func (f *JoinFuture[T]) Poll(cx *future.Context) future.Poll[T] {
	h := f.handle
	if h == nil {
		panic(polledAfterReady)
	}
	f.handle = nil
	t := &h.task
	switch {
	case h.Finished():
	case f.cancelled:
		if !f.waiting || t.state.And(^uint32(joining|joinerSet))&resultSet == 0 {
			return future.Fail[T](context.Canceled)
		}
	default:
		var before uint32
		if f.waiting {
			before = t.state.And(^uint32(joinerSet))
		} else {
			before = t.state.Or(joining)
		}
		if !f.waiting && before&(joining|resultSet) == joining {
			return future.Fail[T](errTwoJoins)
		}
		if before&resultSet != 0 {
			break
		}
		t.joiner = cx.WakerFor("a task")
		if t.state.Or(joinerSet)&resultSet == 0 {
			f.handle, f.waiting = h, true
			return future.Pending[T]()
		}
	}
	if h.err != nil {
		t.claim()
	}
	return future.Done(h.value, h.err)
}

// Cancel implements [future.Future].
func (f *JoinFuture[T]) Cancel() { f.cancelled = true }

// Await implements [future.Awaitable].
func (f *JoinFuture[T]) Await(a future.Awaiter) (T, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}
