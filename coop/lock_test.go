package coop_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/coop"
)

// A lock is any of the three seen as a semaphore.
type lock struct {
	size    int
	weights []int
	acquire func(n int) *coop.AcquireFuture
	try     func(n int) bool
	release func(n int)
}

func TestSemaphoreAgreesWithModel(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		s := coop.NewSemaphore(5)
		checkLock(t, r, lock{5, []int{0, 1, 1, 2, 3, 5}, s.Acquire, s.TryAcquire, s.Release})
	})
}

func TestMutexAgreesWithModel(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		var m coop.Mutex
		checkLock(t, r, lock{
			1, []int{1},
			func(int) *coop.AcquireFuture { return m.Lock() },
			func(int) bool { return m.TryLock() },
			func(int) { m.Unlock() },
		})
	})
}

func TestRWMutexAgreesWithModel(t *testing.T) {
	const read, write = 1, 1000
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		var m coop.RWMutex
		checkLock(t, r, lock{
			write, []int{read, read, write},
			func(n int) *coop.AcquireFuture { return either(n == read, m.RLock, m.Lock)() },
			func(n int) bool { return either(n == read, m.TryRLock, m.TryLock)() },
			func(n int) { either(n == read, m.RUnlock, m.Unlock)() },
		})
	})
}

func either[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

// checkLock compares l with a line of requests, in which each one is granted if
// it fits together with the holders and all the requests before it.
func checkLock(t *testing.T, r *rand.Rand, l lock) {
	type request struct {
		*probe[struct{}]
		n int
	}
	var holders []int
	var line []request
	fits := func(requests []request, n int) bool {
		for _, held := range holders {
			n += held
		}
		for _, req := range requests {
			n += req.n
		}
		return n <= l.size
	}
	for step := range 300 {
		n := l.weights[r.IntN(len(l.weights))]
		switch op := r.IntN(8); {
		case op == 0:
			want := fits(line, n)
			require.Equal(t, want, l.try(n))
			if want {
				holders = append(holders, n)
			}
		case op <= 2 && fits(line, n):
			require.Equal(t, succeeded, newProbe(l.acquire(n)).poll())
			holders = append(holders, n)
		case op <= 2:
			line = append(line, request{pending(t, l.acquire(n)), n})
		case op <= 4 && len(holders) > 0:
			i := r.IntN(len(holders))
			l.release(holders[i])
			holders = slices.Delete(holders, i, i+1)
		case len(line) > 0:
			i := r.IntN(len(line))
			if op == 5 {
				require.Equal(t, cancelled, line[i].cancel())
			} else if fits(line[:i+1], 0) {
				require.Equal(t, succeeded, line[i].poll())
				holders = append(holders, line[i].n)
			} else {
				require.False(t, line[i].poll().Ready)
				break
			}
			line = slices.Delete(line, i, i+1)
		}
		for i, req := range line {
			require.Equal(t, fits(line[:i+1], 0), req.woken, "step %d", step)
		}
	}
}

func TestMisusedLocksSaySo(t *testing.T) {
	s := coop.NewSemaphore(2)
	assert.EqualError(t, newProbe(s.Acquire(3)).poll().Err, "coop: cannot acquire 3 permits from a Semaphore of 2")
	assert.Error(t, newProbe(s.Acquire(-1)).poll().Err)
	assert.False(t, s.TryAcquire(-1))
	assert.PanicsWithValue(t, "coop: Release(1) of a Semaphore with 0 permits held", func() { s.Release(1) })
	assert.Panics(t, func() { s.Release(-1) })
	assert.True(t, s.TryAcquire(2), "the semaphore is unharmed")

	assert.PanicsWithValue(t, "coop: Unlock of a Mutex that is not locked", new(coop.Mutex).Unlock)
	var read, written coop.RWMutex
	assert.Panics(t, read.RUnlock)
	require.True(t, read.TryRLock() && written.TryLock())
	assert.PanicsWithValue(t, "coop: Unlock of an RWMutex that is not locked for writing", read.Unlock)
	assert.PanicsWithValue(t, "coop: RUnlock of an RWMutex that is not locked for reading", written.RUnlock)
}

func TestNotifyAgreesWithModel(t *testing.T) {
	type waiter struct {
		*probe[struct{}]
		byOne, byAll bool
	}
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		var n coop.Notify
		var line []*waiter
		stored := false
		notifyOne := func() {
			if i := slices.IndexFunc(line, func(w *waiter) bool { return !w.byOne && !w.byAll }); i >= 0 {
				line[i].byOne = true
			} else {
				stored = true
			}
		}
		for step := range 300 {
			switch op := r.IntN(16); {
			case op == 0:
				n.NotifyAll()
				for _, w := range line {
					w.byAll = true
				}
			case op < 4:
				n.NotifyOne()
				notifyOne()
			case op < 9 && stored:
				require.Equal(t, succeeded, newProbe(n.Wait()).poll())
				stored = false
			case op < 9:
				line = append(line, &waiter{probe: pending(t, n.Wait())})
			case len(line) > 0:
				i := r.IntN(len(line))
				if w := line[i]; op < 12 {
					require.Equal(t, cancelled, w.cancel())
					if w.byOne {
						notifyOne()
					}
				} else if w.byOne || w.byAll {
					require.Equal(t, succeeded, w.poll())
				} else {
					require.False(t, w.poll().Ready)
					break
				}
				line = slices.Delete(line, i, i+1)
			}
			for _, w := range line {
				require.Equal(t, w.byOne || w.byAll, w.woken, "step %d", step)
			}
		}
	})
}

func TestNotifyAllReachesAWaitThatWasNotYetPolled(t *testing.T) {
	var n coop.Notify
	early := n.Wait()
	n.NotifyAll()
	assert.Equal(t, succeeded, newProbe(early).poll())
	pending(t, n.Wait()) //percore:ok a probe polls it
}
