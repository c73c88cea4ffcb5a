package proxy

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

const (
	eventQueueLen = 1024
	// flushTimeout is how long a stopping proxy waits for each of its two logs.
	flushTimeout = time.Second
	// warningInterval is the least time between two warnings of one kind.
	warningInterval = 10 * time.Second
)

// A queue carries items from the cores to a goroutine that may block.
type queue[T any] struct {
	items         chan T
	closing, done chan struct{}
	dropped       atomic.Int64
}

// start has a goroutine call handle with each item, and finish after the last.
func (q *queue[T]) start(size int, handle func(T), finish func()) {
	q.items, q.closing, q.done = make(chan T, size), make(chan struct{}), make(chan struct{})
	handleRest := func() {
		for len(q.items) > 0 {
			handle(<-q.items)
		}
	}
	go func() {
		defer close(q.done)
		defer finish()
		for {
			select {
			case item := <-q.items:
				handle(item)
				handleRest()
			case <-q.closing:
				handleRest()
				return
			}
		}
	}()
}

// offer queues item if there is room.
func (q *queue[T]) offer(item T) bool {
	select {
	case q.items <- item:
		return true
	default:
		return false
	}
}

// close waits until what is queued has been handled, but not for a stuck output.
func (q *queue[T]) close() {
	close(q.closing)
	select {
	case <-q.done:
	case <-time.After(flushTimeout):
	}
}

type event struct {
	handler slog.Handler
	record  slog.Record
}

// An eventLog holds what the proxy and its runtime have to say.
type eventLog = queue[event]

func newEventLog() *eventLog {
	events := new(eventLog)
	events.start(eventQueueLen, func(e event) {
		if e.handler.Handle(context.Background(), e.record) != nil {
			events.dropped.Add(1)
		}
	}, func() {})
	return events
}

// A queuedHandler is a slog.Handler that never blocks.
type queuedHandler struct {
	slog.Handler
	events *eventLog
}

func (h queuedHandler) Handle(_ context.Context, r slog.Record) error {
	if !h.events.offer(event{h.Handler, r.Clone()}) {
		h.events.dropped.Add(1)
	}
	return nil
}

func (h queuedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return queuedHandler{h.Handler.WithAttrs(attrs), h.events}
}

func (h queuedHandler) WithGroup(name string) slog.Handler {
	return queuedHandler{h.Handler.WithGroup(name), h.events}
}

// A throttle keeps a recurring fault from flooding the log.
type throttle struct{ quietUntil atomic.Int64 }

func (t *throttle) allow(c clock) bool {
	now, until := c.uptime(), t.quietUntil.Load()
	return int64(now) >= until && t.quietUntil.CompareAndSwap(until, int64(now+warningInterval))
}
