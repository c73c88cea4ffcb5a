package core

import (
	"time"

	"github.com/percore/percore/internal/reactor/wheel"
)

// loop turns until the core stops, and waits whenever it has no work.
func (c *Core) loop() {
	c.thread.Claim()
	defer c.thread.Disown() // this goroutine ends with the loop
	for c.turn() {
		if c.hasWork() {
			c.publish(false)
		} else if !c.passTime() {
			c.idle()
		}
	}
}

// turn gathers wake-ups, polls tasks for a bounded time, and then enters the kernel
// once, both to hand over what the tasks started and to collect what has finished.
// It reports false, and polls nothing, if the core is to stop.
func (c *Core) turn() bool {
	c.answer()
	now := c.io.Now()
	c.passDeadlines(now)
	if c.phase == stopped {
		return false
	}
	if c.io.Paused() {
		now = c.io.Elapsed()
	}
	if c.traceUntil != 0 && now > c.traceUntil {
		c.traceUntil = 0
	}
	c.turns.Add(1)
	if c.hasWork() { // a signal, too, makes a core turn
		c.runtime.watchdog.rouse()
	}

	c.source = WokenByTask
	c.scheduler.run(now)
	c.current.Store(nil)

	c.source = WokenByIO
	c.io.Driver.Poll(0)
	return true
}

// answer takes the messages and wake-ups of other threads.
func (c *Core) answer() {
	if c.io.Alerted() {
		c.source = WokenRemotely
		c.io.Answer()
		c.takeWoken()
	}
}

func (c *Core) hasWork() bool {
	return c.scheduler.runnable > 0 || c.io.Alerted() || c.runtime.unplaced.length.Load() > 0
}

// idle waits for work or for the next timer, spinning first if that has paid.
func (c *Core) idle() {
	start := c.io.Elapsed()
	next := c.io.Timers.Next()
	now := start
	// Socket buffers hide a wake-up from a bulk stream, so spinning would only cost CPU.
	bulk := c.io.Bulk
	c.io.Bulk = false
	spin := !bulk && c.spinner.pays(start)
	if spin {
		for end := min(next, start+c.spinner.limit); now < end && !c.hasWork(); {
			// Whoever else wants this CPU may be the one we are waiting for.
			yieldCPU()
			before := now
			now = c.io.Elapsed()
			if now-before > max(c.spinner.limit, minCrowding) {
				c.spinner.crowded(now)
			}
			c.io.Driver.Poll(0)
		}
		c.stats.Spinning += time.Duration(now - start)
		c.idleTime += now - start
	}
	slept := !c.hasWork() && (next > now || c.io.Paused())
	if !slept {
		c.publish(false)
	} else {
		timeout := time.Duration(next - now)
		if next == wheel.Never || c.io.Paused() {
			timeout = -1
		}
		c.stats.Sleeps++
		c.publish(true)
		c.reminder.renew(now)
		c.io.Sleep(timeout, func() bool { return c.runtime.unplaced.length.Load() == 0 })
		asleep := now
		now = c.io.Elapsed()
		c.idleTime += now - asleep
	}
	c.spinner.observe(now-start, c.hasWork(), spin, slept)
}
