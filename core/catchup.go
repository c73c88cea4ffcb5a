package core

import "time"

const (
	// A timer that is later than minStall shows that the core was held up.
	minStall = int64(2 * time.Millisecond)
	// Catching up may take maxRounds, and catchUpFactor times the lateness, but no
	// longer than maxCatchUp: peers that keep sending must not put a deadline off.
	maxRounds     = 6
	catchUpFactor = 10
	maxCatchUp    = int64(time.Second)
)

// A catchUp keeps timers waiting after a stall, until the tasks have dealt with
// what arrived meanwhile. That can take several rounds, as for a long ReadFull.
// In a round, each task that was runnable at its start is polled.
type catchUp struct {
	until    int64 // zero unless timers are waiting
	turned   int64 // when the latest turn began
	rounds   int
	roundEnd uint64 // by CoreStats.Polls
	arrivals uint64 // the count when the round began, or when deadlines last passed
}

// passDeadlines fires the timers that are due, but first delivers the I/O and the
// results that have arrived. An operation then sees both, and prefers its success.
func (c *Core) passDeadlines(now int64) {
	if c.io.Timers.Due(now) {
		c.source = WokenByIO
		c.io.Drain()
		c.answer()
		if !c.io.Paused() && c.catchingUp(now) {
			return
		}
	}
	c.catchUp = catchUp{arrivals: c.arrivals()}
	c.source = WokenByTimer
	c.io.Advance(now)
}

func (c *Core) arrivals() uint64 { return c.stats.wakes[WokenByIO] + c.stats.wakes[WokenRemotely] }

func (c *Core) catchingUp(now int64) bool {
	u := &c.catchUp
	if u.until == 0 {
		late := now - c.io.Timers.Next()
		if late < minStall {
			return false
		}
		u.until = now + min(catchUpFactor*late, maxCatchUp)
	} else if now-u.turned >= maxCatchUp { // a second stall, which has not spent the rounds
		u.until = now + maxCatchUp
	}
	u.turned = now
	switch {
	case c.scheduler.runnable == 0 || now >= u.until:
		return false
	case c.stats.Polls < u.roundEnd:
		return true
	case u.rounds == maxRounds || u.arrivals == c.arrivals():
		return false
	}
	u.rounds++
	u.roundEnd, u.arrivals = c.stats.Polls+uint64(c.scheduler.runnable), c.arrivals()
	return true
}
