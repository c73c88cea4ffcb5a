package core

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/list"
)

// A JoinSet is a group of tasks that end with it: those that are still running
// are aborted when the set is closed, or when the task that made it ends. It
// keeps each result until Next or Wait takes it.
//
// A JoinSet and its tasks belong to one core, and one task may wait on it at a
// time. A panic in one of them is logged as well as kept, since Wait gives only
// the first error. An error that is still there when the set ends is logged like
// that of any task that nobody joins.
type JoinSet[T any] struct {
	owner             *task
	atOwnersEnd       list.Node[dependent]
	running, finished list.Queue[*member[T]]
	members           int
	waiter            future.Waker
	closed            bool
}

// A member is a task of a set.
type member[T any] struct {
	set    *JoinSet[T]
	handle *JoinHandle[T]
	inSet  list.Node[*member[T]] // running or finished
	atEnd  list.Node[dependent]
}

func (m *member[T]) taskEnded() {
	s := m.set
	s.running.Remove(&m.inSet)
	s.finished.Push(&m.inSet)
	if s.waiter != nil {
		s.waiter.Wake()
	}
}

// disown leaves the member's error, now or to come, to be logged unless it is taken.
func (m *member[T]) disown() {
	t := &m.handle.task
	if t.finished {
		t.queue.core.noteFailure(t)
	} else {
		t.extra.inSet = false
	}
}

// taskEnded is for the owner.
func (s *JoinSet[T]) taskEnded() { s.Close() }

// NewJoinSet returns an empty set, whose tasks will run in t's queue.
func NewJoinSet[T any](t *Task) *JoinSet[T] {
	future.ContextOf(t) // panics if t is not the caller's
	return newJoinSet[T](t.task)
}

func newJoinSet[T any](owner *task) *JoinSet[T] {
	s := &JoinSet[T]{owner: owner}
	s.atOwnersEnd.Value = s
	return s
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
	m := &member[T]{set: s, handle: h}
	m.inSet.Value, m.atEnd.Value = m, m
	s.running.Push(&m.inSet)
	s.members++
	h.task.more().atEnd.Push(&m.atEnd)
	if s.closed || s.owner.finished {
		h.Abort()
	} else {
		h.task.extra.inSet = true
		s.tie()
	}
	return start(s.owner, h)
}

func (s *JoinSet[T]) check() { s.owner.queue.core.io.CheckCaller("a JoinSet") }

// tie has the owner's end close s.
func (s *JoinSet[T]) tie() {
	if atEnd := &s.owner.more().atEnd; !atEnd.Holds(&s.atOwnersEnd) {
		atEnd.Push(&s.atOwnersEnd)
	}
}

// untie keeps a long-lived owner from holding on to every set it ever made.
func (s *JoinSet[T]) untie() {
	if e := s.owner.extra; e != nil {
		e.atEnd.Remove(&s.atOwnersEnd)
	}
}

// Len counts the tasks that are running or whose results have not been taken.
func (s *JoinSet[T]) Len() int { return s.members }

// Close aborts the set's tasks, and any that are added later. Next and Wait
// still give their results.
func (s *JoinSet[T]) Close() {
	s.check()
	if s.closed {
		return
	}
	s.closed = true
	s.untie()
	for m := range s.finished.All() {
		m.disown()
	}
	for m := range s.running.All() {
		m.disown()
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
		case !s.finished.Empty():
			h := s.take()
			if errors.Is(h.err, io.EOF) {
				return future.Done(h.value, fmt.Errorf("%w: a task ended with %q", io.ErrUnexpectedEOF, h.err.Error()))
			}
			return future.Done(h.value, h.err)
		case s.running.Empty():
			return future.Fail[T](io.EOF)
		}
		s.waiter, waiting = cx.WakerFor("a JoinSet"), true
		return future.Pending[T]()
	})
}

// resume begins a poll of Next or Wait, which says whether it is the waiter.
func (s *JoinSet[T]) resume(waiting bool) {
	s.check()
	if s.waiter != nil && !waiting {
		panic("percore: two futures are waiting on one JoinSet")
	}
	s.waiter = nil
}

func (s *JoinSet[T]) take() *JoinHandle[T] {
	h := s.finished.Pop().handle
	h.task.claim()
	s.members--
	if s.members == 0 {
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
		for !s.finished.Empty() {
			if h := s.take(); h.err == nil {
				values = append(values, h.value)
			} else if firstErr == nil {
				firstErr = h.err
			}
		}
		if cancelled || firstErr != nil {
			s.Close()
		}
		if s.running.Empty() {
			return future.Done(values, firstErr)
		}
		s.waiter, waiting = cx.WakerFor("a JoinSet"), true
		return future.Pending[[]T]()
	})
}
