package wheel_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/reactor/wheel"
)

const tick = 1 << 13

type wakerFunc func()

func (f wakerFunc) Wake() { f() }

func Example() {
	var w wheel.Wheel
	late := wheel.Timer{Waker: wakerFunc(func() { fmt.Println("an hour") })}
	soon := wheel.Timer{Waker: wakerFunc(func() { fmt.Println("a second") })}
	w.Set(&late, int64(time.Hour))
	w.Set(&soon, int64(time.Second))
	for w.Len() > 0 {
		w.Advance(w.Next())
	}
	// Output:
	// a second
	// an hour
}

// A setting is what the model knows of a timer that is set.
type setting struct {
	id  int
	due uint64 // in ticks
}

func TestWheelAgreesWithASortedList(t *testing.T) {
	seeds := uint64(100)
	if testing.Short() {
		seeds = 10
	}
	for seed := range seeds {
		rng := rand.New(rand.NewPCG(seed, 0))
		// Spans are spread over every scale up to the run's own: 2^58 ns is nine years.
		scale := 15 + rng.IntN(45)
		span := func() int64 { return rng.Int64N(1 << rng.IntN(scale)) }
		var (
			w      wheel.Wheel
			now    int64
			timers [24]wheel.Timer
			model  []setting // in firing order
			fired  []int
		)
		for id := range timers {
			timers[id].Waker = wakerFunc(func() { fired = append(fired, id) })
		}
		later := func() int64 { return now + min(span(), math.MaxInt64-now) }
		forget := func(id int) { model = slices.DeleteFunc(model, func(s setting) bool { return s.id == id }) }
		set := func(id int, when int64) {
			w.Set(&timers[id], when)
			forget(id)
			model = append(model, setting{id, max((uint64(max(when, 0))+tick-1)/tick, uint64(now)/tick)})
			slices.SortStableFunc(model, func(a, b setting) int { return cmp.Compare(a.due, b.due) })
		}
		advance := func(to int64) {
			now, fired = to, nil
			w.Advance(now)
			var want []int
			for ; len(model) > 0 && model[0].due <= uint64(now)/tick; model = model[1:] {
				want = append(want, model[0].id)
			}
			require.Equal(t, want, fired, "seed %d", seed)
			for _, id := range fired {
				require.LessOrEqual(t, timers[id].When(), now, "seed %d: early", seed)
				require.False(t, timers[id].IsSet(), "seed %d", seed)
			}
		}
		for range 1000 {
			switch id := rng.IntN(len(timers)); rng.IntN(12) {
			case 0:
				set(id, now-span())
			case 1:
				set(id, wheel.Never-rng.Int64N(3)*tick)
			case 2:
				set(id, timers[rng.IntN(len(timers))].When())
			case 3:
				w.Stop(&timers[id])
				forget(id)
			case 4, 5:
				advance(later())
			case 6:
				if next := w.Next(); next < 1<<60 {
					advance(max(next, now))
				}
			default:
				set(id, later())
			}
			require.Equal(t, len(model), w.Len(), "seed %d", seed)
			if len(model) > 0 {
				require.LessOrEqual(t, uint64(w.Next()), model[0].due*tick, "seed %d: would oversleep", seed)
			}
		}
		advance(math.MaxInt64)
	}
}

func TestSleepingUntilNextReachesADistantTimerInFewSteps(t *testing.T) {
	const when = int64(200*365*24*time.Hour) + 12345
	var w wheel.Wheel
	var now, firedAt int64
	w.Set(&wheel.Timer{Waker: wakerFunc(func() { firedAt = now })}, when)
	for range 9 {
		now = min(w.Next(), when+tick)
		w.Advance(now)
	}
	assert.GreaterOrEqual(t, firedAt, when)
	assert.Less(t, firedAt, when+tick)
	assert.EqualValues(t, wheel.Never, w.Next())
}

func TestNeverDoesNotCome(t *testing.T) {
	var w wheel.Wheel
	w.Set(&wheel.Timer{Waker: wakerFunc(func() { t.Error("fired") })}, wheel.Never)
	assert.EqualValues(t, wheel.Never, w.Next())
	w.Advance(math.MaxInt64)
	assert.Equal(t, 1, w.Len())
}

func TestClockGoingBackFiresNothing(t *testing.T) {
	var w wheel.Wheel
	w.Advance(int64(time.Minute))
	w.Set(&wheel.Timer{Waker: wakerFunc(func() {})}, int64(time.Hour))
	w.Advance(0)
	w.Advance(-1)
	assert.Equal(t, 1, w.Len())
}

func TestTimersAllocateNothing(t *testing.T) {
	var w wheel.Wheel
	timer := wheel.Timer{Waker: wakerFunc(func() {})}
	var now int64
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		w.Set(&timer, now+int64(time.Second))
		now += int64(time.Minute)
		w.Advance(now)
	}))
}
