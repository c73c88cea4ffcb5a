package reactor

import (
	"context"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/world"
)

// Work is a blocking job. It is given the World of the core that awaits it.
type Work[T any] func(ctx context.Context, w world.World) (T, error)

// Blocking is [Offload] in the lane FileWork.
func Blocking[T any](what string, work Work[T]) future.Awaitable[T] {
	return Offload(FileWork, what, work)
}

// NameLookUp is what a task awaits while a name is resolved.
const NameLookUp = "a name look-up"

// Offload returns a future that runs work on a worker of the given lane, and tells
// the inspector that it awaits what. A panic in work is raised again by Poll.
//
// Cancelling it withdraws a job that has not started. Otherwise it cancels
// work's context and waits for work's own result.
func Offload[T any](lane Lane, what string, work Work[T]) future.Awaitable[T] {
	c := &call[T]{job: job{lane: lane}, what: what, work: work}
	return future.Func(c.poll)
}

type call[T any] struct {
	job
	what   string
	work   Work[T]
	ctx    context.Context
	cancel context.CancelFunc
	waiter future.Waker

	finished bool
	value    T
	err      error
}

func (c *call[T]) perform() { c.value, c.err = c.work(c.ctx, c.home.World) }

func (c *call[T]) done() {
	c.finished = true
	c.waiter.Wake()
}

func (c *call[T]) poll(cx *future.Context, cancelled bool) future.Poll[T] {
	if c.home == nil {
		if cancelled {
			return future.Fail[T](context.Canceled)
		}
		c.ctx, c.cancel = context.WithCancel(context.Background())
		c.owner = c
		From(cx).offload(&c.job)
	}
	c.home.Check(cx, "a blocking job")
	if c.finished || cancelled {
		c.cancel()
	}
	switch {
	case c.finished && c.panicked != nil:
		panic(c.panicked)
	case c.finished:
		return future.Done(c.value, c.err)
	case cancelled && c.home.withdraw(&c.job):
		return future.Fail[T](context.Canceled)
	}
	c.waiter = cx.WakerFor(c.what)
	return future.Pending[T]()
}
