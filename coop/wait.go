package coop

import (
	"sync"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/reactor"
)

// A guard protects the state of a channel or lock: with a mutex that is never
// held across a wait, or by admitting only one core.
type guard struct {
	home *reactor.Reactor // nil if shared
	mu   sync.Mutex
	due  future.Waker
}

func (g *guard) lock() {
	if g.home != nil {
		g.home.CheckCaller("a local channel")
	} else {
		g.mu.Lock()
	}
}

func (g *guard) unlock() {
	due := g.due
	g.due = nil
	if g.home == nil {
		g.mu.Unlock()
	}
	if due != nil {
		due.Wake()
	}
}

// wake calls w by the time unlock returns. The last waker, usually the only one,
// is called outside the mutex: it may make a system call, and the core that it
// rouses comes straight for the mutex.
func (g *guard) wake(w future.Waker) {
	if g.due != nil {
		g.due.Wake()
	}
	g.due = w
}

// A waiter is a pending future's place in a queue. It is not part of the future,
// which can therefore stay on its caller's stack.
type waiter[T any] struct {
	place list.Node[*waiter[T]]
	waker future.Waker
	value T
	state waitState
}

type waitState uint8

const (
	queued    waitState = iota
	served              // it was given what it waited for
	dismissed           // it left the queue with nothing set aside
)

// maxSpare bounds the waiters that a queue keeps after a burst.
const maxSpare = 1024

// A queue holds waiters in order of arrival, and recycles them.
type queue[T any] struct {
	list.Queue[*waiter[T]]
	spare  list.Queue[*waiter[T]]
	spares int
}

func (q *queue[T]) push(value T) *waiter[T] {
	var w *waiter[T]
	if q.spares > 0 {
		q.spares--
		w = q.spare.Pop()
	} else {
		w = new(waiter[T])
	}
	w.place.Value, w.value = w, value
	q.Push(&w.place)
	return w
}

// serve takes the first waiter off q, wakes it and returns its value.
func (q *queue[T]) serve(g *guard) T {
	w := q.Pop()
	w.state = served
	g.wake(w.waker)
	return w.value
}

// dismiss empties q and wakes its waiters.
func (q *queue[T]) dismiss(g *guard) {
	for !q.Empty() {
		w := q.Pop()
		w.state = dismissed
		g.wake(w.waker)
	}
}

// leave ends the wait of w, which must then be dropped, and returns its state.
func (q *queue[T]) leave(w *waiter[T]) waitState {
	state := w.state
	q.Remove(&w.place)
	if q.spares < maxSpare {
		*w = waiter[T]{}
		w.place.Value = w
		q.spare.Push(&w.place)
		q.spares++
	}
	return state
}

// A wait is the state that this package's concrete futures have in common.
type wait[T any] struct {
	waiter              *waiter[T] // nil until a poll has had to queue
	cancelled, finished bool
}

// begin reports whether a poll may go on. If not, it must return pending.
func (w *wait[T]) begin(cx *future.Context) bool {
	if w.finished {
		panic("percore: a finished future was polled again")
	}
	return w.cancelled || w.waiter != nil || cx.Spend()
}

func (w *wait[T]) finish(err error) future.Poll[struct{}] {
	w.waiter, w.finished = nil, true
	return future.Done(struct{}{}, err)
}
