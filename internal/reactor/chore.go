package reactor

// A Chore is work for the core itself, which has no task to wake. Waking it only
// schedules the work, for between two polls, when no timer wheel or driver is
// calling and either may be used.
type Chore struct {
	Home *Reactor
	Work func()
}

// Wake implements future.Waker.
func (c *Chore) Wake() { c.Home.Post(c.Work) }
