package core

import (
	"context"
	"errors"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

// All returns a future that runs each body as a task, beside the task that polls
// it, and waits until all have ended. At the first error it aborts the rest, and
// that error is its result:
//
//	_, err := core.All(readRequests, writeReplies).Await(t)
//
// A body that panics fails with a [*PanicError]. If that is not the first error,
// it is logged.
//
// Cancelling the future aborts the tasks, and still waits for them to unwind.
//
//go:noinline
func All(bodies ...func(t *Task) error) future.Awaitable[struct{}] {
	site := coro.CallSite()
	var set *JoinSet[struct{}]
	var firstErr error
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[struct{}] {
		c := Of(cx)
		if set == nil {
			if cancelled {
				return future.Fail[struct{}](context.Canceled)
			}
			set = newJoinSet[struct{}](c.current.Load())
			for _, body := range bodies {
				h := newGo(body, site)
				h.task.claim()
				set.add(h)
			}
		}
		set.resume(true)
		for !set.finished.Empty() {
			h := set.take()
			if firstErr == nil {
				firstErr = h.err
			} else if p, ok := errors.AsType[*PanicError](h.err); ok {
				c.logPanic(&h.task, p)
			}
		}
		if cancelled || firstErr != nil {
			set.Close()
		}
		if set.Len() == 0 {
			return future.Done(struct{}{}, firstErr)
		}
		set.waiter = cx.WakerFor("its tasks")
		return future.Pending[struct{}]()
	})
}
