package main

import (
	"context"
	"sync"
	"time"

	"github.com/percore/percore/future"
)

// An alarm is a future that is ready some time after its first poll. It works
// under any executor, a core included.
type alarm struct {
	after     time.Duration
	timer     *time.Timer
	cancelled bool
	finished  bool

	mu    sync.Mutex // the timer fires on another goroutine
	rang  bool
	waker future.Waker
}

func (a *alarm) Poll(cx *future.Context) future.Poll[struct{}] {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.finished:
		panic("a finished alarm was polled again")
	case a.rang: // success beats cancellation
		a.finished = true
		return future.Done(struct{}{}, nil)
	case a.cancelled:
		a.finished = true
		if a.timer != nil {
			a.timer.Stop()
		}
		return future.Fail[struct{}](context.Canceled)
	case a.timer == nil: // futures are lazy
		a.timer = time.AfterFunc(a.after, a.ring)
	}
	// Each poll may bring another waker, and only the latest counts. Storing it
	// under the lock under which rang was read means that no ring is missed.
	a.waker = cx.Waker()
	return future.Pending[struct{}]()
}

// Cancel only takes note: the owner polls next.
func (a *alarm) Cancel() { a.cancelled = true }

func (a *alarm) ring() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rang = true
	a.waker.Wake()
}
