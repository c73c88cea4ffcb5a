package core

import (
	"context"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
)

// An Interval ticks at a fixed rate, without drift. Ticks that nobody was there
// to take are dropped, as a [time.Ticker]'s are. It belongs to the core that
// first waits on it, and needs no stopping.
type Interval struct {
	alarm   alarm
	period  time.Duration
	waiting bool
}

// NewInterval returns an Interval whose first tick comes one period after Tick
// is first polled. It panics unless period is positive.
func NewInterval(period time.Duration) *Interval {
	if period <= 0 {
		panic("percore: the period of an Interval must be positive, not " + period.String())
	}
	return &Interval{period: period}
}

// A TickFuture is the future returned by [Interval.Tick].
type TickFuture struct {
	interval           *Interval // nil once ready
	started, cancelled bool
}

// Tick returns a future of the time at which the next tick is due. One may wait
// at a time. Cancelling it leaves the tick for the next call.
func (i *Interval) Tick() *TickFuture { return &TickFuture{interval: i} }

// Poll implements [future.Future].
func (f *TickFuture) Poll(cx *future.Context) future.Poll[time.Time] {
	i := f.interval
	if i == nil {
		panic(polledAfterReady)
	}
	a := &i.alarm
	if !f.started {
		if f.cancelled {
			f.interval = nil
			return future.Fail[time.Time](context.Canceled)
		}
		first := a.home == nil
		a.bind(cx)
		if i.waiting {
			panic("percore: two Ticks are waiting on one Interval")
		}
		f.started = true
		if first {
			a.when = a.home.After(i.period)
		}
	}
	p := a.wait(cx, f.cancelled)
	i.waiting = !p.Ready
	if i.waiting {
		return future.Pending[time.Time]()
	}
	f.interval = nil
	if p.Err != nil {
		return future.Fail[time.Time](p.Err)
	}
	due, now := a.when, a.home.Now()
	a.when = reactor.Add(now-(now-due)%int64(i.period), i.period)
	return future.Done(a.home.Time(due), nil)
}

// Cancel implements [future.Future].
func (f *TickFuture) Cancel() { f.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *TickFuture) Await(a future.Awaiter) (time.Time, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}
