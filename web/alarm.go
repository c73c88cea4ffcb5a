package web

import (
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
)

// An instant is a reading of the core's clock.
type instant = int64

// unset is the value of a deadline whose wait has not begun.
const unset instant = 0

// An alarm serves any number of deadlines with one timer, and never reads the
// clock. It must not be copied once it is bound.
type alarm struct {
	home  *reactor.Reactor
	timer wheel.Timer
}

// bind ties a to the core that is polling. When a deadline passes, w is woken.
func (a *alarm) bind(cx *future.Context, w future.Waker) {
	a.home, a.timer.Waker = reactor.From(cx), w
}

// now returns the time of this turn of the core's loop.
func (a *alarm) now() instant { return a.home.Recent() }

// overdue reports whether a wait has lasted for limit, and otherwise sees to a
// wake-up by then. An unset deadline begins the wait. A negative limit is none.
// Ask only after the awaited thing has failed to arrive: data beats a timer.
func (a *alarm) overdue(deadline *instant, limit time.Duration) bool {
	if limit < 0 {
		return false
	}
	if *deadline == unset {
		*deadline = max(reactor.Add(a.now(), limit), unset+1)
	}
	wasSet := a.timer.IsSet()
	expired := a.home.Expired(&a.timer, *deadline)
	if expired && wasSet { // for another deadline
		a.home.Timers.Set(&a.timer, a.timer.When())
	}
	return expired
}

// within sees to a wake-up in at most d.
func (a *alarm) within(d time.Duration) { a.home.Expired(&a.timer, reactor.Add(a.now(), d)) }

// near reports whether a wake-up is due in at most d.
func (a *alarm) near(d time.Duration) bool {
	return a.timer.IsSet() && a.timer.When() <= a.now()+int64(d)
}

func (a *alarm) stop() { a.home.Timers.Stop(&a.timer) }
