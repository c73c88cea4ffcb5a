package core

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/percore/percore/future"
)

type timeoutError struct{}

func (timeoutError) Error() string   { return "timed out" }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }
func (timeoutError) Is(target error) bool {
	return target == os.ErrDeadlineExceeded || target == context.DeadlineExceeded
}

// Timeout returns a future that runs f, cancels it d after the first poll, and
// waits for its outcome. If f gives up because of that, its value is kept and
// its error is replaced by one that matches both [os.ErrDeadlineExceeded] and
// [context.DeadlineExceeded]. Cancelling the Timeout cancels f.
//
// What has arrived beats the timer: even if d is not positive, the core looks at
// its sockets and polls f before it cancels it. So an operation that need not
// wait succeeds.
func Timeout[T any](d time.Duration, f future.Future[T]) future.Awaitable[T] {
	l := &limited[T]{future: f, limit: d}
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[T] {
		if cancelled {
			f.Cancel()
		}
		p := l.poll(cx, !cancelled)
		if l.expired && !cancelled && errors.Is(p.Err, context.Canceled) {
			p.Err = timeoutError{}
		}
		return p
	})
}

// Shield returns a future that runs f and keeps cancellation from it for d,
// counted from when that cancellation arrives. It lets an aborted task await
// its clean-up:
//
//	defer core.Shield(time.Second, conn.Write(goodbye)).Await(t)
//
// A runtime that is stopping waits only for Config.AbortTimeout.
func Shield[T any](d time.Duration, f future.Future[T]) future.Awaitable[T] {
	l := &limited[T]{future: f, limit: d}
	return future.Func(l.poll)
}

// limited is a future that is cancelled some time after a countdown begins.
type limited[T any] struct {
	future  future.Future[T]
	limit   time.Duration
	alarm   alarm
	expired bool
}

func (l *limited[T]) poll(cx *future.Context, counting bool) future.Poll[T] {
	if counting && l.alarm.home == nil {
		home, limit := l.alarm.bind(cx), l.limit
		if !home.Paused() {
			limit = max(limit, 1) // a simulated clock may not have moved since the core looked at its sockets
		}
		l.alarm.when = home.After(limit)
	}
	p := l.future.Poll(cx) // before the alarm: success beats cancellation
	if !p.Ready && counting && !l.expired && l.alarm.passed(cx) {
		l.expired = true
		l.future.Cancel()
		p = l.future.Poll(cx)
	}
	if p.Ready {
		l.alarm.stop()
	}
	return p
}
