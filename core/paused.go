package core

import (
	"time"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor/wheel"
)

// A paused clock keeps pace with the real one while real I/O may be on its way, so
// that no timer fires sooner than it would have. These say for how long.
const (
	// outsiderPatience is for a peer that is not on the core. Its silence proves
	// nothing, so the core then refuses the mix.
	outsiderPatience = 2 * time.Second
	// visitorPatience is for a client or a datagram that a goroutine may be about to send.
	visitorPatience = 250 * time.Millisecond
	// deliveryPatience is for bytes that the kernel holds, and outlasts a delayed ACK.
	deliveryPatience = 50 * time.Millisecond
)

// A lull is a time in which nothing has happened on a core's descriptors.
type lull struct {
	flight  poll.Flight
	wakes   uint64
	since   int64 // by the real clock
	refused bool
}

// passTime moves a paused clock, and reports false if it has nowhere to go.
func (c *Core) passTime() bool {
	next := c.io.NextJump()
	if next == wheel.Never {
		return false
	}
	l, flight, start := &c.lull, c.io.Flight(), c.io.Elapsed()
	if wakes := c.stats.wakes[WokenByIO]; flight != l.flight || wakes != l.wakes {
		l.flight, l.wakes, l.since = flight, wakes, start
	}
	var patience time.Duration
	switch quiet := time.Duration(start - l.since); {
	case l.refused:
	case flight.Outsider:
		patience = outsiderPatience
	case flight.Visitor:
		patience = visitorPatience - quiet
	case flight.Undelivered > 0:
		patience = deliveryPatience - quiet
	}
	gap := time.Duration(next - c.io.Now())
	c.publish(true)
	for waited := time.Duration(0); waited < min(gap, patience); {
		c.io.Sleep(min(gap, patience)-waited, func() bool { return !c.hasWork() })
		waited = time.Duration(c.io.Elapsed() - start)
		if c.hasWork() {
			c.io.Jump(min(c.io.Now()+int64(waited), next))
			return true
		}
	}
	if flight.Outsider && gap > patience && !l.refused {
		l.refused = true
		c.log().Error("percore: Config.PauseClock cannot tell whether a real peer will answer before the next timer; "+
			"keep both ends on this core, use the real clock, or simulate the peer with package sim", "waited", patience, "timer", gap)
	}
	c.io.Jump(next)
	return true
}
