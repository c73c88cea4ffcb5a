package future_test

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/future"
)

func TestSelectPrefersEarlierBranchesAndLeavesTheRestUnstarted(t *testing.T) {
	first, second := future.Case(future.Ready("a", errBroken)), future.Case(ready(2))
	assert.Equal(t, future.Done(0, errBroken), future.Select(first, second).Poll(newExecutor().cx))
	assert.Equal(t, "a", first.Value)
	assert.ErrorIs(t, second.Err, context.Canceled)
}

func TestSelectKeepsTheValueOfALoserThatSucceeded(t *testing.T) {
	e, slow := newExecutor(), new(op)
	loser := future.Case(slow)
	f := future.Select(loser, future.Case(ready(1)))
	require.False(t, f.Poll(e.cx).Ready)
	require.True(t, slow.cancelled)
	slow.finish(7, nil)
	assert.Equal(t, future.Done(1, nil), f.Poll(e.cx))
	assert.Equal(t, 7, loser.Value)
}

func TestCancelledSelectReturnsABranchThatSucceeded(t *testing.T) {
	for err, want := range map[error]future.Poll[int]{nil: future.Done(1, nil), context.Canceled: future.Done(-1, context.Canceled)} {
		e, a, b := newExecutor(), new(op), new(op)
		f := future.Select(future.Case(a), future.Case(b))
		f.Poll(e.cx)
		f.Cancel()
		a.finish(0, context.Canceled)
		require.False(t, f.Poll(e.cx).Ready)
		b.finish(0, err)
		assert.Equal(t, want, f.Poll(e.cx))
	}
}

func TestOnlyTryJoinCancelsAtAnError(t *testing.T) {
	for cancels, join := range map[bool]func(...future.Branch) future.Awaitable[struct{}]{false: future.Join, true: future.TryJoin} {
		e, o := newExecutor(), new(op)
		f := join(future.Case(o), future.Case(future.Ready(0, errBroken)))
		require.False(t, f.Poll(e.cx).Ready)
		assert.Equal(t, cancels, o.cancelled)
		o.finish(0, context.Canceled)
		assert.Equal(t, errBroken, f.Poll(e.cx).Err)
		assert.Equal(t, future.Done(struct{}{}, nil), join().Poll(e.cx))
	}
}

func TestFirstPanicIsRaisedOnceTheOtherBranchesHaveFinished(t *testing.T) {
	for name, start := range map[string]func(...future.Branch) func(*future.Context) bool{
		"Select": poller(future.Select), "Join": poller(future.Join), "TryJoin": poller(future.TryJoin),
	} {
		e, quiet, loud := newExecutor(), new(op), new(op)
		poll := start(
			future.Case(awaiting(quiet)),
			future.Case(future.Map(loud, func(int, error) (int, error) { panic("consequence") })),
			future.Case(async(func(future.Awaiter) { panic("cause") })),
		)
		require.False(t, poll(e.cx), name)
		require.True(t, quiet.cancelled && loud.cancelled, name)
		loud.finish(0, context.Canceled)
		require.False(t, poll(e.cx), name)
		quiet.finish(1, nil)
		assert.Equal(t, "cause", panicOf(t, func() { poll(e.cx) }), name)
		assert.True(t, quiet.collected, name)
	}
}

func poller[T any](combine func(...future.Branch) future.Awaitable[T]) func(...future.Branch) func(*future.Context) bool {
	return func(branches ...future.Branch) func(*future.Context) bool {
		f := combine(branches...)
		return func(cx *future.Context) bool { return f.Poll(cx).Ready }
	}
}

func TestSelectThatCouldNeverFinishPanics(t *testing.T) {
	assert.Panics(t, func() { future.Select() }) //percore:ok making it is what is tested
	c := future.Case(ready(1))
	future.Select(c).Poll(newExecutor().cx)
	assert.Contains(t, panicOf(t, func() { future.Select(c) }), "Case was used twice") //percore:ok making it is what is tested
	c = future.Case(ready(1))
	assert.Contains(t, panicOf(t, func() { future.Join(c, c) }), "Case was used twice") //percore:ok making it is what is tested
}

// A forest grows random trees of combinators, each of which yields the sum of
// its children's values, so that a lost value shows in the root's.
type forest struct {
	rng     *rand.Rand
	leaves  []*op
	handed  int // values that Then gave to its next
	started int // Async bodies that have not returned
}

func (f *forest) grow(depth int) future.Future[int] {
	if depth == 0 {
		f.leaves = append(f.leaves, new(op))
		return f.leaves[len(f.leaves)-1]
	}
	child := func() future.Future[int] { return f.grow(f.rng.IntN(depth)) }
	switch f.rng.IntN(6) {
	case 0:
		return future.Map(child(), same)
	case 1:
		// Then drops the value beside an error, so collect it first.
		first := future.Map(child(), func(value int, err error) (int, error) { f.handed += value; return 0, err })
		return future.Then(first, func(int) future.Future[int] { return child() })
	case 2:
		return future.Async(func(a future.Awaiter) (int, error) {
			f.started++
			defer func() { f.started-- }()
			first, _ := future.Await(a, child())
			_, _ = future.Yield().Await(a)
			second, err := future.Await(a, child())
			return first + second, err
		})
	case 3:
		return sum(future.Select, child(), child(), child())
	case 4:
		return sum(future.Join, child(), child(), child())
	}
	return sum(future.TryJoin, child(), child(), child())
}

func sum[T any](combine func(...future.Branch) future.Awaitable[T], x, y, z future.Future[int]) future.Future[int] {
	a, b, c := future.Case(x), future.Case(y), future.Case(z)
	return future.Map(combine(a, b, c), func(_ T, err error) (int, error) { return a.Value + b.Value + c.Value, err })
}

func (f *forest) inFlight() (ops []*op) {
	for _, o := range f.leaves {
		if o.polls > 0 && !o.outcome.Ready {
			ops = append(ops, o)
		}
	}
	return ops
}

func TestRandomTreesLoseNoValueAndLeaveNothingRunning(t *testing.T) {
	seeds := uint64(2000)
	if testing.Short() {
		seeds = 200
	}
	e := newCore(t)
	for seed := range seeds {
		f := &forest{rng: rand.New(rand.NewPCG(seed, 0))}
		root, cancelAt, produced := f.grow(5), f.rng.IntN(20), 0
		var p future.Poll[int]
		for step := 0; !p.Ready; step++ {
			require.Less(t, step, 10_000, "seed %d: no progress", seed)
			if step == cancelAt {
				root.Cancel()
			}
			e.wakes, e.thread.Budget = 0, 1+f.rng.IntN(8)
			p = root.Poll(e.cx)
			for _, o := range f.inFlight() {
				require.False(t, p.Ready, "seed %d: an operation was abandoned", seed)
				// An Await that is out of budget hears of it at the next poll.
				require.True(t, o.cancelled || step < cancelAt || e.wakes > 0, "seed %d: cancellation did not arrive", seed)
				if e.wakes > 0 && f.rng.IntN(3) > 0 {
					continue
				}
				switch n := f.rng.IntN(6); {
				case n < 3 && o.cancelled:
					o.finish(0, context.Canceled)
				case n == 0:
					o.finish(0, errBroken)
				default:
					value := 1 + f.rng.IntN(1000)
					produced += value
					o.finish(value, nil)
				}
			}
			require.True(t, p.Ready || e.wakes > 0, "seed %d: pending with nothing to wake it", seed)
		}
		require.Equal(t, produced, p.Value+f.handed, "seed %d", seed)
		require.Zero(t, f.started, "seed %d", seed)
	}
}
