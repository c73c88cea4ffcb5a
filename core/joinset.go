package core

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

// A JoinSet is a group of tasks that end with it: those that are still running
// are aborted when the set is closed, or when the task that made it ends. It
// keeps each result until Next or Wait takes it.
//
// A JoinSet and its tasks belong to one core, and one task may wait on it at a
// time. A panic in one of them is logged as well as kept, since Wait gives only
// the first error.
type JoinSet[T any] struct {
	owner    *task
	running  map[*member[T]]struct{}
	finished []*JoinHandle[T]
	waiter   future.Waker
	closed   bool
}

// A member is woken when its task ends.
type member[T any] struct {
	set    *JoinSet[T]
	handle *JoinHandle[T]
}

func (m *member[T]) Wake() {
	s := m.set
	delete(s.running, m)
	s.finished = append(s.finished, m.handle)
	if s.waiter != nil {
		s.waiter.Wake()
	}
}

// ownerEnded is woken when the task that made the set ends.
type ownerEnded[T any] JoinSet[T]

func (s *ownerEnded[T]) Wake() { (*JoinSet[T])(s).Close() }

// NewJoinSet returns an empty set, whose tasks will run in t's queue.
func NewJoinSet[T any](t *Task) *JoinSet[T] {
	future.ContextOf(t) // panics if t is not the caller's
	return newJoinSet[T](t.task)
}

func newJoinSet[T any](owner *task) *JoinSet[T] {
	return &JoinSet[T]{owner: owner, running: map[*member[T]]struct{}{}}
}

// Spawn starts a task in the set that polls f.
//
//go:noinline
func (s *JoinSet[T]) Spawn(f future.Future[T]) *JoinHandle[T] {
	return s.add(newHandle(f, coro.CallSite()))
}

// Go starts body as a task in the set.
//
//go:noinline
func (s *JoinSet[T]) Go(body func(t *Task) (T, error)) *JoinHandle[T] {
	return s.add(newGoWithValue(body, coro.CallSite()))
}

func (s *JoinSet[T]) add(h *JoinHandle[T]) *JoinHandle[T] {
	s.check()
	m := &member[T]{s, h}
	s.running[m] = struct{}{}
	h.task.wakeAtEnd(m)
	if s.closed || s.owner.finished {
		h.Abort()
	} else {
		s.owner.wakeAtEnd((*ownerEnded[T])(s))
	}
	return start(s.owner, h)
}

func (s *JoinSet[T]) check() { s.owner.queue.core.io.CheckCaller("a JoinSet") }

// untie keeps a long-lived owner from holding on to every set it ever made.
func (s *JoinSet[T]) untie() {
	if e := s.owner.extra; e != nil {
		delete(e.atEnd, (*ownerEnded[T])(s))
	}
}

// Len counts the tasks that are running or whose results have not been taken.
func (s *JoinSet[T]) Len() int { return len(s.running) + len(s.finished) }

// Close aborts the set's tasks, and any that are added later. Next and Wait
// still give their results.
func (s *JoinSet[T]) Close() {
	s.check()
	s.closed = true
	s.untie()
	for m := range s.running {
		m.handle.Abort()
	}
}

// Next returns a future of the result of the next task to end, or of [io.EOF]
// if Len is zero. Cancelling it leaves the tasks and their results alone.
//
// So that the set does not look empty, a task's own io.EOF is reported as
// [io.ErrUnexpectedEOF]. Its handle still has the original.
func (s *JoinSet[T]) Next() future.Awaitable[T] {
	waiting := false
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[T] {
		s.resume(waiting)
		switch {
		case cancelled:
			return future.Fail[T](context.Canceled)
		case len(s.finished) > 0:
			h := s.take()
			if errors.Is(h.err, io.EOF) {
				return future.Done(h.value, fmt.Errorf("%w: a task ended with %q", io.ErrUnexpectedEOF, h.err.Error()))
			}
			return future.Done(h.value, h.err)
		case len(s.running) == 0:
			return future.Fail[T](io.EOF)
		}
		s.waiter, waiting = cx.WakerFor("a JoinSet"), true
		return future.Pending[T]()
	})
}

// resume begins a poll of Next or Wait, which says whether it is the waiter.
func (s *JoinSet[T]) resume(waiting bool) {
	if s.check(); s.waiter != nil && !waiting {
		panic("percore: two futures are waiting on one JoinSet")
	}
	s.waiter = nil
}

func (s *JoinSet[T]) take() *JoinHandle[T] {
	h := s.finished[0]
	if s.finished[0], s.finished = nil, s.finished[1:]; s.Len() == 0 {
		s.untie()
	}
	return h
}

// Wait returns a future that waits until every task has ended. It yields the
// values of those that succeeded, in the order in which they ended, and the
// first error. That error closes the set, and so does cancelling the future,
// which still waits for the tasks to unwind.
func (s *JoinSet[T]) Wait() future.Awaitable[[]T] {
	var values []T
	var firstErr error
	waiting := false
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[[]T] {
		s.resume(waiting)
		for len(s.finished) > 0 {
			if h := s.take(); h.err == nil {
				values = append(values, h.value)
			} else if firstErr == nil {
				firstErr = h.err
			}
		}
		if (cancelled || firstErr != nil) && !s.closed {
			s.Close()
		}
		if len(s.running) == 0 {
			return future.Done(values, firstErr)
		}
		s.waiter, waiting = cx.WakerFor("a JoinSet"), true
		return future.Pending[[]T]()
	})
}
