package net

import (
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

// Reads and writes spell out the loop of future.AwaitFunc, with these two parts.
// Its indirect calls and its Poll values would be a quarter of their cost.

// heed cancels o if r is cancelled, and returns the Context in which r runs.
func (o *op) heed(r *coro.Routine) *future.Context {
	o.cancelled = o.cancelled || r.Cancelled()
	return r.Context.(*future.Context)
}

// payForFailure charges r for an Await that may have failed before it spent
// anything. A loop that ignores errors would otherwise keep its core for ever.
func payForFailure(r *coro.Routine) {
	if !r.Context.(*future.Context).Spend() {
		r.Suspend()
	}
}
