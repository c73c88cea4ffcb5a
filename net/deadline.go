package net

import (
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor/wheel"
)

// deadlines holds a socket's deadline in each direction. A timer is only a
// reason to look at when, so it stays set between operations, and moving a
// deadline away does not touch it.
type deadlines struct {
	when   [2]int64
	timers [2]wheel.Timer
}

// setInThePast is the deadline that had passed when it was set. That is how a
// caller interrupts an operation, which therefore gets no last attempt.
const setInThePast = 0

// deadlineEnds reports whether the deadline ends o. An operation that began in time gets
// one attempt after it, so what has arrived beats the timer. One that begins
// later gets none, so a peer cannot outlast the deadline by dripping bytes.
func (s *socket) deadlineEnds(cx *future.Context, o *op, dir poll.Dir) bool {
	d := s.deadlines
	if d.when[dir] == wheel.Never || !s.home.Expired(&d.timers[dir], d.when[dir]) {
		o.inTime = true
		return false
	}
	if !o.inTime || d.when[dir] == setInThePast {
		return true
	}
	o.inTime = false
	cx.Waker().Wake() // to end it, should that attempt have to wait
	return false
}

type readAlarm socket

func (s *readAlarm) Wake() { (*socket)(s).wake(poll.In) }

type writeAlarm socket

func (s *writeAlarm) Wake() { (*socket)(s).wake(poll.Out) }

func (s *socket) setDeadline(t time.Time, dirs ...poll.Dir) error {
	s.home.CheckCaller("a socket")
	if s.closed {
		return s.opError("set", ErrClosed)
	}
	if s.deadlines == nil {
		if t.IsZero() {
			return nil
		}
		s.deadlines = &deadlines{when: [2]int64{wheel.Never, wheel.Never}}
		s.deadlines.timers[poll.In].Waker = (*readAlarm)(s)
		s.deadlines.timers[poll.Out].Waker = (*writeAlarm)(s)
	}
	when := int64(wheel.Never)
	if !t.IsZero() {
		when = s.home.At(t)
		if when <= s.home.Now() {
			when = setInThePast
		}
	}
	for _, dir := range dirs {
		if when < s.deadlines.when[dir] {
			s.wake(dir)
		}
		s.deadlines.when[dir] = when
	}
	return nil
}

func (s *socket) clearDeadlines() {
	if d := s.deadlines; d != nil {
		s.home.Timers.Stop(&d.timers[poll.In])
		s.home.Timers.Stop(&d.timers[poll.Out])
		s.deadlines = nil
	}
}

// SetDeadline sets both the read and the write deadline.
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadline(t, poll.In, poll.Out) }

// SetReadDeadline makes the pending read and later ones fail from t on, with an
// error matching [os.ErrDeadlineExceeded]. No byte is lost by that, and the
// deadline can be moved afterwards. A read that was waiting still gets the bytes
// that have arrived, however late its core comes to look. The zero time means
// none. Setting a deadline makes no system call.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(t, poll.In) }

// SetWriteDeadline is like SetReadDeadline, for writes. One that times out
// returns the count of what it did send.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, poll.Out) }
