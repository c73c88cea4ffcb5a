package core

import (
	"context"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
)

// longPast is a deadline that has passed on every core.
const longPast = 0

// An alarm is a deadline on a core's clock. It binds to a core when first set.
type alarm struct {
	timer wheel.Timer
	home  *reactor.Reactor
	when  int64
}

func (a *alarm) bind(cx *future.Context) *reactor.Reactor {
	if a.home == nil {
		a.home = reactor.From(cx)
	}
	a.home.Check(cx, "a timer")
	return a.home
}

// passed reports whether the deadline has passed, and if not arranges a wake-up.
func (a *alarm) passed(cx *future.Context) bool {
	if a.bind(cx).Expired(&a.timer, a.when) {
		return true
	}
	a.timer.Waker = cx.Waker()
	return false
}

func (a *alarm) stop() {
	if a.timer.IsSet() {
		a.home.Timers.Stop(&a.timer)
	}
}

// wait is the Poll of a future that waits for nothing but a.
func (a *alarm) wait(cx *future.Context, cancelled bool) future.Poll[struct{}] {
	switch {
	case a.passed(cx):
		return future.Done(struct{}{}, nil)
	case cancelled:
		a.stop()
		return future.Fail[struct{}](context.Canceled)
	}
	cx.WakerFor("a timer")
	return future.Pending[struct{}]()
}

type sleep struct {
	alarm                        // when is a duration until started
	started, cancelled, finished bool
}

// Sleep returns a future that is ready d after its first poll. It is never
// early, and has a resolution of 8 µs. Cancelling it only ends the wait.
func Sleep(d time.Duration) future.Awaitable[struct{}] { return &sleep{alarm: alarm{when: int64(d)}} }

// SleepUntil is like [Sleep], but is ready at t by [Core.Now].
func SleepUntil(t time.Time) future.Awaitable[struct{}] {
	var a alarm
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[struct{}] {
		if a.home == nil {
			if cancelled {
				return future.Fail[struct{}](context.Canceled)
			}
			a.when = a.bind(cx).At(t)
			if a.when <= a.home.Recent() {
				a.when = longPast
			}
		}
		return a.wait(cx, cancelled)
	})
}

func (s *sleep) Poll(cx *future.Context) future.Poll[struct{}] {
	if s.finished {
		panic(polledAfterReady)
	}
	if !s.started {
		if s.cancelled {
			s.finished = true
			return future.Fail[struct{}](context.Canceled)
		}
		s.started = true
		if home := s.bind(cx); s.when > 0 {
			s.when = home.After(time.Duration(s.when))
		}
	}
	p := s.wait(cx, s.cancelled)
	s.finished = p.Ready
	return p
}

func (s *sleep) Cancel()                                  { s.cancelled = true }
func (s *sleep) Await(a future.Awaiter) (struct{}, error) { return future.Await(a, s) }
