package reactor

import (
	"time"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor/wheel"
	"github.com/percore/percore/internal/world"
)

// A Clock counts nanoseconds since its runtime started.
type Clock struct {
	source world.Clock
	epoch  time.Time
	paused bool
	recent int64
	passed int64 // deadlines up to this have passed; see Advance
}

// NewClock returns a clock that stands at zero. A paused one moves only by
// [Clock.Jump].
func NewClock(source world.Clock, paused bool) Clock {
	return Clock{source: source, epoch: source.Now(), paused: paused}
}

// Elapsed returns the World's time, even of a paused clock. Any goroutine may call it.
func (c *Clock) Elapsed() int64 { return int64(c.source.Since(c.epoch)) }

// Now reads the clock.
func (c *Clock) Now() int64 {
	if !c.paused {
		c.recent = c.Elapsed()
	}
	return c.recent
}

// Recent returns the last reading, which is from this turn of the core's loop.
func (c *Clock) Recent() int64 { return c.recent }

// Paused reports whether the clock is paused.
func (c *Clock) Paused() bool { return c.paused }

// After returns the reading d from now, or wheel.Never if there is none.
func (c *Clock) After(d time.Duration) int64 { return Add(c.Now(), d) }

// Add returns the reading d after when, or wheel.Never if there is none.
func Add(when int64, d time.Duration) int64 { return when + min(max(int64(d), 0), wheel.Never-when) }

// At returns the reading at t, which is zero for times before the clock started.
func (c *Clock) At(t time.Time) int64 { return max(int64(t.Sub(c.epoch)), 0) }

// Time returns the time of a reading.
func (c *Clock) Time(when int64) time.Time { return c.epoch.Add(time.Duration(when)) }

// NextJump returns the timer to which a paused clock may move, or wheel.Never. The
// clock holds still while a job or a file operation is outstanding.
func (r *Reactor) NextJump() int64 {
	if !r.paused || r.outstanding > 0 {
		return wheel.Never
	}
	return r.Timers.Next()
}

// Jump moves a paused clock forward to when.
func (c *Clock) Jump(when int64) { c.recent = max(c.recent, when) }

// Flight says what a jump could overtake.
func (r *Reactor) Flight() poll.Flight { return r.Table.Flight(&r.doorbell.fd) }

// Advance lets the deadlines up to now pass, and fires their timers. Reading the
// clock does not, so that the core can first deliver what arrived before them.
func (r *Reactor) Advance(now int64) {
	r.passed = now
	r.Timers.Advance(now)
}

// Expired reports whether the deadline when has passed. If not, it sets t to
// wake t.Waker by then; a timer that is already set earlier is left alone, so
// that a deadline which keeps moving away costs nothing.
func (r *Reactor) Expired(t *wheel.Timer, when int64) bool {
	if r.passed >= when {
		r.Timers.Stop(t)
		return true
	}
	if !t.IsSet() || t.When() > when {
		r.Timers.Set(t, when)
	}
	return false
}
