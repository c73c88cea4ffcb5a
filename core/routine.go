package core

import (
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

// A Routine is a reusable form of [Async] that allocates nothing. A hand-written
// future embeds one to run straight-line code now and then: it borrows a
// coroutine from its core for each run, and has no stack in between.
//
// The zero Routine is ready for Start. It must not be copied during a run.
type Routine struct {
	body      func(t *Task) error // nil unless a run has been started and is not over
	t         Task                // zero until the run's first Poll
	err       error
	cancelled bool
}

// Start sets body as the code of the next run, which begins at the next Poll.
// Unlike that of Async, body runs even if it is cancelled first, so that its
// defers do. Start panics unless the last run is over: Poll has been ready, or
// has raised that run's panic.
func (r *Routine) Start(body func(t *Task) error) {
	if r.body != nil {
		panic("percore: a Routine was started again before it was ready")
	}
	*r = Routine{body: body}
}

// Poll implements [future.Future]. A panic in the body, or a call to
// [runtime.Goexit], becomes a panic in Poll.
func (r *Routine) Poll(cx *future.Context) future.Poll[struct{}] {
	if r.body == nil {
		panic("percore: a Routine was polled without a Start")
	}
	c := Of(cx)
	if r.t.task == nil {
		r.t = Task{c.thread.Start((*routineBody)(r)).Ticket(), c.current.Load()}
	}
	coroutine := coro.RoutineOf(&r.t.ticket)
	coroutine.Context = cx
	if r.cancelled {
		coroutine.Cancel()
	}
	if !coroutine.Resume(c.thread) {
		return future.Pending[struct{}]()
	}
	err := r.err
	r.err = nil
	return future.Done(struct{}{}, err)
}

// Cancel cancels what the body is awaiting and everything it awaits later. It
// has no effect on later runs.
func (r *Routine) Cancel() { r.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (r *Routine) Await(a future.Awaiter) (struct{}, error) {
	return future.AwaitFunc(a, r.Poll, r.Cancel)
}

// routineBody keeps Run out of Routine's methods.
type routineBody Routine

func (r *routineBody) Run() {
	defer func() { r.body = nil }()
	r.err = r.body(&r.t)
}
