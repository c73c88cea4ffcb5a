package world_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// exhausted is a host that has no descriptors left.
type exhausted struct{ world.World }

func (exhausted) Socket(int, int) (int, error) { return -1, unix.EMFILE }

func ExampleEnter() {
	leave := world.Enter(exhausted{world.Real})
	defer leave()
	_, err := world.Current().Socket(unix.AF_INET, unix.SOCK_STREAM)
	fmt.Println(err)
	// Output: too many open files
}

func TestAWorldIsCurrentOnlyForTheGoroutineThatEnteredIt(t *testing.T) {
	outer, inner := &exhausted{world.Real}, &exhausted{world.Real}
	leaveOuter := world.Enter(outer)
	leaveInner := world.Enter(inner)
	assert.Same(t, inner, world.Current())
	other := make(chan world.World)
	go func() { other <- world.Current() }()
	assert.Same(t, world.Real, <-other)
	leaveInner()
	assert.Same(t, outer, world.Current())
	leaveOuter()
	assert.Same(t, world.Real, world.Current())
}

func TestWaitTakesTheFirstReadySignalAndNoOther(t *testing.T) {
	a, b := make(chan struct{}, 1), make(chan struct{}, 1)
	a <- struct{}{}
	b <- struct{}{}
	assert.Equal(t, 1, world.Real.Wait(0, nil, a, b))
	assert.Equal(t, 2, world.Real.Wait(0, nil, a, b))
	assert.Equal(t, world.TimedOut, world.Real.Wait(time.Millisecond, nil, a, b))
	world.Real.AfterFunc(time.Millisecond, func() { close(b) })
	assert.Equal(t, 1, world.Real.Wait(world.Forever, a, b))
}

func TestTimeoutsEndContextsAndSleeps(t *testing.T) {
	ctx, cancel := world.WithTimeout(t.Context(), world.Real, time.Millisecond)
	defer cancel()
	assert.False(t, world.Sleep(ctx, world.Real, time.Hour))
	assert.True(t, world.Sleep(context.Background(), world.Real, world.Forever), "a negative sleep is none")
	ctx, cancel = world.WithTimeout(t.Context(), world.Real, 0)
	defer cancel()
	assert.Error(t, ctx.Err())
}

func TestAGroupWaitsForThreadsThatTakeTurnsAtALock(t *testing.T) {
	group, lock := world.NewGroup(world.Real), world.NewLock(world.Real)
	group.Wait()
	var holders, done atomic.Int64
	for range 8 {
		group.Go(func() {
			lock.Lock()
			defer lock.Unlock()
			assert.EqualValues(t, 1, holders.Add(1))
			world.Real.Wait(time.Millisecond)
			holders.Add(-1)
			done.Add(1)
		})
	}
	group.Wait()
	assert.EqualValues(t, 8, done.Load())
}
