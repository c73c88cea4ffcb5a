package core

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/percore/percore/internal/world"
)

const (
	// joinGrace is the least time that a failed task has to be joined in, and the
	// time between two reviews.
	joinGrace = time.Second
	// maxFailureLines bounds what one review logs.
	maxFailureLines = 5
	// maxFailures bounds the tasks that wait for one review.
	maxFailures = 1 << 14
)

// ordinaryEnds are the errors with which a healthy server's tasks end all day.
var ordinaryEnds = []error{
	io.EOF, context.Canceled, net.ErrClosed, os.ErrClosed, io.ErrClosedPipe,
	syscall.ECONNRESET, syscall.EPIPE, syscall.ENOTCONN, ErrStopped,
}

// ordinary reports whether err is nil or an ordinary end, with no other error
// joined to it.
func ordinary(err error) bool {
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		if joined, ok := inner.(interface{ Unwrap() []error }); ok {
			return !slices.ContainsFunc(joined.Unwrap(), func(part error) bool { return !ordinary(part) })
		}
	}
	return err == nil || slices.ContainsFunc(ordinaryEnds, func(end error) bool { return errors.Is(err, end) })
}

// noteFailure has the error of t, which has its result, logged unless it is joined.
func (c *Core) noteFailure(t *task) {
	err := t.body.failure()
	if err == nil || t.state.Load()&claimed != 0 || t.extra != nil && t.extra.inSet || ordinary(err) {
		return
	}
	c.runtime.failures.add(t)
}

// A failureLog holds failed tasks for a while, and then logs those that nobody
// has joined. It does so off the cores, since a logger may block.
type failureLog struct {
	logger    *slog.Logger
	threads   world.Threads
	reviewing sync.Mutex // held while logging, and taken before mu

	mu         sync.Mutex
	due, fresh []*task     // for the next review, and the one after it
	omitted    int         // failures that no line has told of
	callOff    func() bool // the next review; nil if none is to come
}

func (l *failureLog) add(t *task) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.callOff == nil:
		l.due = []*task{t}
		l.schedule()
	case len(l.fresh) < maxFailures:
		l.fresh = append(l.fresh, t)
	default:
		l.omitted++
	}
}

func (l *failureLog) schedule() {
	l.callOff = l.threads.AfterFunc(joinGrace, func() { l.review(false) })
}

// flush reviews every task at once, and waits for that until giveUp is closed.
func (l *failureLog) flush(giveUp <-chan struct{}) {
	done := make(chan struct{})
	l.threads.Go(func() {
		defer close(done)
		l.review(true)
	})
	l.threads.Wait(world.Forever, done, giveUp)
}

// takeDue returns the tasks whose time is up, or all, and sets the next review.
func (l *failureLog) takeDue(all bool) (tasks []*task, omitted int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	tasks, omitted = l.due, l.omitted
	l.due, l.fresh, l.omitted = l.fresh, nil, 0
	if all {
		tasks, l.due = append(tasks, l.due...), nil
	}
	if l.callOff != nil {
		l.callOff()
		l.callOff = nil
	}
	if len(l.due) > 0 {
		l.schedule()
	}
	return tasks, omitted
}

// review logs one line for each place that spawned a task that is still unjoined.
func (l *failureLog) review(all bool) {
	l.reviewing.Lock()
	defer l.reviewing.Unlock()
	tasks, omitted := l.takeDue(all)
	type line struct {
		first *task
		times int
	}
	var lines []line
	for _, t := range tasks {
		if t.state.Load()&claimed != 0 {
			continue
		}
		switch i := slices.IndexFunc(lines, func(l line) bool { return l.first.site == t.site }); {
		case i >= 0:
			lines[i].times++
		case len(lines) < maxFailureLines:
			lines = append(lines, line{t, 1})
		default:
			omitted++
		}
	}
	for i, line := range lines {
		t := line.first
		attrs := []any{"core", t.queue.core.index, "task", t.label(), "spawned", t.origin(), "error", t.body.failure(), "times", line.times}
		if i == len(lines)-1 && omitted > 0 {
			attrs = append(attrs, "omitted", omitted)
		}
		l.logger.Error("percore: a task failed and nobody has joined it", attrs...)
	}
}
