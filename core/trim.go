package core

import "time"

// trimPeriod is how long a pooled coroutine must go unused to be given back.
const trimPeriod = 2 * time.Second

// trimLater has the core trim its pool of coroutines after a period. The timer
// is not the core's own, which would move a paused clock.
func (c *Core) trimLater() {
	c.stopTrim = c.io.World.AfterFunc(trimPeriod, func() { c.io.Post(c.trim) })
}

// trim ends unused coroutines, a batch in each turn.
func (c *Core) trim() {
	if c.thread.Trim() {
		c.io.Post(c.trim)
	}
}
