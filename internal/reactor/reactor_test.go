package reactor_test

import (
	"math"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/ring/ringdriver"
)

func TestAddNeitherGoesBackNorOverflows(t *testing.T) {
	assert.Equal(t, []int64{15, 5, wheel.Never}, []int64{reactor.Add(5, 10), reactor.Add(5, -10), reactor.Add(5, math.MaxInt64)})
}

// eachLevel runs test with an open reactor, whose inbox test must close.
func eachLevel(t *testing.T, test func(t *testing.T, r *reactor.Reactor)) {
	levels, _ := backend.Choices("auto")
	for _, level := range levels {
		t.Run(level.Name, func(t *testing.T) {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			r := new(reactor.Reactor)
			r.World = world.Real
			var err error
			r.Driver, err = level.Open(&r.Table, ringdriver.Options{Entries: 8, Buffers: 4})
			if err != nil {
				t.Skip(err)
			}
			require.NoError(t, r.Open(reactor.NewClock(world.Real, true), reactor.NewWorkers(2)))
			defer r.Close()
			test(t, r)
		})
	}
}

// turnUntil serves r, sleeping without a time limit, so a lost wake-up hangs it.
func turnUntil(r *reactor.Reactor, done func() bool) {
	for r.Answer(); !done(); r.Answer() {
		r.Sleep(-1, func() bool { return !done() })
	}
}

func TestNoPostIsSleptOnOrReordered(t *testing.T) {
	const senders, posts = 2, 1000
	eachLevel(t, func(t *testing.T, r *reactor.Reactor) {
		defer r.CloseInbox()
		var next [senders]int
		for s := range senders {
			go func() {
				answered := make(chan struct{}, 1)
				for i := 0; i < posts; i += 2 {
					r.Post(func() { assert.Equal(t, i, next[s]); next[s]++ })
					r.Post(func() { next[s]++; answered <- struct{}{} })
					<-answered
				}
			}()
		}
		turnUntil(r, func() bool { return next == [senders]int{posts, posts} })
	})
}

func TestPostEitherRunsOrIsRefused(t *testing.T) {
	eachLevel(t, func(t *testing.T, r *reactor.Reactor) {
		ran, accepted := 0, make(chan int)
		go func() {
			n := 0
			for ; r.Post(func() { ran++ }); n++ {
				runtime.Gosched()
			}
			accepted <- n
		}()
		turnUntil(r, func() bool { return ran > 100 })
		r.CloseInbox()
		assert.Equal(t, <-accepted, ran)
	})
}

func TestSleepReturnsAtOnceIfThereIsWork(t *testing.T) {
	eachLevel(t, func(t *testing.T, r *reactor.Reactor) {
		defer r.CloseInbox()
		r.Sleep(-1, func() bool { assert.True(t, r.Asleep()); return false })
		r.Sleep(-1, func() bool { r.Alert(); return true })
		assert.True(t, r.Alerted())
		r.Sleep(-1, func() bool { t.Error("it slept on an alert"); return false })
		r.Answer()
		assert.False(t, r.Alerted() || r.Asleep())
	})
}

func TestFileOpHoldsAPausedClockAndCanBeReused(t *testing.T) {
	eachLevel(t, func(t *testing.T, r *reactor.Reactor) {
		defer r.CloseInbox()
		name := t.TempDir() + "/file"
		require.NoError(t, os.WriteFile(name, []byte("abcdef"), 0o600))
		file, err := os.Open(name)
		require.NoError(t, err)
		defer file.Close()

		wakes := 0
		op := &reactor.FileOp{OnDone: func() { wakes++ }}
		r.Timers.Set(&wheel.Timer{}, int64(time.Hour))
		for i, want := range []string{"abc", "def"} {
			buf := make([]byte, 3)
			op.Reset()
			op.Code, op.Sys, op.Offset = poll.ReadAt, int(file.Fd()), int64(3*i)
			op.Gather(buf)
			r.Submit(op)
			assert.EqualValues(t, wheel.Never, r.NextJump())
			turnUntil(r, func() bool { return op.Done })
			assert.Equal(t, want, string(buf[:op.N]))
		}
		assert.Equal(t, 2, wakes)
		require.NotEqualValues(t, wheel.Never, r.NextJump())
		r.Jump(r.NextJump())
		assert.Positive(t, r.Now())
	})
}

type resource struct{ released int }

func (r *resource) Release() { r.released++ }

func TestCloseReleasesWhatIsStillTracked(t *testing.T) {
	eachLevel(t, func(t *testing.T, r *reactor.Reactor) {
		kept, dropped := new(resource), new(resource)
		r.Track(kept)
		r.Track(dropped)
		r.Untrack(dropped)
		assert.Equal(t, 1, r.Descriptors())
		r.CloseInbox()
		t.Cleanup(func() { assert.Equal(t, []int{1, 0}, []int{kept.released, dropped.released}) })
	})
}

func TestDeadlineThatMovesAwayLeavesItsTimerAlone(t *testing.T) {
	r, timer := new(reactor.Reactor), new(wheel.Timer)
	for _, c := range [][2]int64{{500, 500}, {900, 500}, {100, 100}} {
		assert.False(t, r.Expired(timer, c[0]))
		assert.Equal(t, c[1], timer.When())
	}
	assert.True(t, r.Expired(timer, 0))
	assert.False(t, timer.IsSet())
}
