package future

import (
	"cmp"
	"context"

	"github.com/percore/percore/internal/coro"
)

// A Branch is one future of a [Select] or [Join]. [Case] makes one.
// A wake-up polls every branch that is not ready, so for a great many futures
// a task each is cheaper.
type Branch interface {
	// advance polls the branch unless it is ready, and reports whether this
	// call finished it.
	advance(cx *Context, cancelled bool) (finished bool, err error)
	// claim panics at its second call: a finished branch would never wake its group.
	claim()
}

// An Outcome is a Branch that holds its future's result once the Select or
// Join has finished.
type Outcome[T any] struct {
	Value T
	Err   error

	future  Future[T] // nil once ready
	claimed bool
}

// Case wraps f for use in one [Select] or [Join].
func Case[T any](f Future[T]) *Outcome[T] { return &Outcome[T]{future: f} }

func (o *Outcome[T]) claim() {
	if o.claimed {
		panic("percore: a Case was used twice: make one for each Select or Join")
	}
	o.claimed = true
}

func (o *Outcome[T]) advance(cx *Context, cancelled bool) (bool, error) {
	f := o.future
	if f == nil {
		return false, nil
	}
	o.future = nil // a branch that panics is not polled again
	p := pollChild(f, cx, cancelled)
	if !p.Ready {
		o.future = f
		return false, nil
	}
	o.Value, o.Err = p.Value, p.Err
	return true, p.Err
}

// Select runs the branches until one is ready, cancels the others and waits
// for them, then returns the index and error of the first. It prefers earlier
// branches. A cancelled branch may have succeeded all the same: look at every
// [Outcome] whose value must not be lost, or protect its future with [Lend].
//
// Cancelling Select cancels every branch. The first to succeed regardless is
// then the one returned; if none does, the index is -1.
func Select(branches ...Branch) Awaitable[int] {
	if len(branches) == 0 {
		panic("percore: Select needs at least one branch")
	}
	g := newGroup(branches)
	first, firstErr := -1, context.Canceled
	return Func(func(cx *Context, cancelled bool) Poll[int] {
		ready := g.poll(cx, cancelled, func(i int, err error) bool {
			if first < 0 && (err == nil || !cancelled) {
				first, firstErr = i, err
			}
			return true
		})
		if !ready {
			return Pending[int]()
		}
		return Done(first, firstErr)
	})
}

// Join runs the branches until all are ready and returns the first error that
// any of them met. Cancelling it cancels every branch.
func Join(branches ...Branch) Awaitable[struct{}] { return join(branches, false) }

// TryJoin is like [Join], but the first error cancels the other branches.
func TryJoin(branches ...Branch) Awaitable[struct{}] { return join(branches, true) }

func join(branches []Branch, stopOnError bool) Awaitable[struct{}] {
	g := newGroup(branches)
	var firstErr error
	return Func(func(cx *Context, cancelled bool) Poll[struct{}] {
		ready := g.poll(cx, cancelled, func(_ int, err error) bool {
			if firstErr == nil {
				firstErr = err
			}
			return stopOnError && err != nil
		})
		if !ready {
			return Pending[struct{}]()
		}
		return Done(struct{}{}, firstErr)
	})
}

// A group polls branches until all are ready.
type group struct {
	branches []Branch
	left     int
	stopping bool
	// panicked is held back until the other branches have finished, since they
	// may have lent memory to the kernel or be parked on a coroutine.
	panicked *coro.Panic
}

func newGroup(branches []Branch) *group {
	for _, b := range branches {
		b.claim()
	}
	return &group{branches: branches, left: len(branches)}
}

// poll reports whether every branch is ready. It calls finished as each one
// becomes so, which says whether to cancel the rest.
func (g *group) poll(cx *Context, cancelled bool, finished func(i int, err error) (stop bool)) bool {
	g.stopping = g.stopping || cancelled
	// Every branch gets the whole budget, and the task pays for the dearest. If
	// they shared it, the early ones could use it up at every poll, even by
	// waiting, and the later ones would never run.
	thread := cx.thread
	budget := thread.Budget
	for i := 0; i < len(g.branches); i++ {
		var done bool
		var err error
		least := thread.Budget
		thread.Budget = budget
		p := coro.Catch(func() { done, err = g.branches[i].advance(cx, g.stopping) })
		thread.Budget = min(thread.Budget, least)
		if p == nil && !done {
			continue
		}
		g.panicked = cmp.Or(g.panicked, p)
		g.left--
		if (finished(i, err) || p != nil) && !g.stopping {
			g.stopping = true
			i = -1 // the earlier branches have not heard of it
		}
	}
	if g.left == 0 && g.panicked != nil {
		panic(g.panicked)
	}
	return g.left == 0
}
