package net

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

const (
	// The kernel does not announce acknowledgements, so it is asked, ever less often.
	firstCloseCheck, lastCloseCheck = time.Millisecond, 100 * time.Millisecond
	// senderSilence is how long a peer that was still sending must have stopped.
	senderSilence = 500 * time.Millisecond
	// closeGrace is how long an aborted task goes on delivering.
	closeGrace = 250 * time.Millisecond
)

// inputEnded reports whether all input has been read, up to the end of the stream.
// It is for a connection whose input is no longer wanted, since it may drop a byte.
func (c *Conn) inputEnded() bool {
	if c.closing.Load() || c.busy[poll.In] {
		return false
	}
	_, err := c.read(make([]byte, 1))
	return err == io.EOF
}

// closeGently closes c without the loss of anything that was written. A socket
// that is closed while input is unread, or that gets more afterwards, is reset and
// drops what it has not delivered. So input is discarded until the peer has ended
// its stream or has acknowledged ours.
func (c *Conn) closeGently(t *core.Task, patience time.Duration) {
	if c.closing.Load() {
		return
	}
	if c.busy[poll.Out] || !c.inputEnded() {
		l := &lingerer{conn: c, patience: patience}
		_, _ = core.Shield(closeGrace, core.Async(l.deliver)).Await(t) // Close resets the peer if bytes are left
	}
	_ = c.Close() // it may be closed already
}

// A lingerer keeps a connection open for the sake of its output.
type lingerer struct {
	conn      *Conn
	patience  time.Duration
	lastInput time.Time
}

func (l *lingerer) deliver(t *core.Task) (struct{}, error) {
	c := l.conn
	if err := c.SetDeadline(time.Time{}); err != nil {
		return struct{}{}, err
	}
	input := t.Go(l.discard) // meanwhile, for a peer that reads only when it has written all
	if c.out != nil && c.out.writer != nil {
		flush := func() future.Awaitable[struct{}] { return c.out.writer.Flush() }
		if err := l.persist(t, flush); err != nil {
			return struct{}{}, err
		}
	}
	if c.busy[poll.Out] { // a task that the handler left behind, which Close would cut short
		return struct{}{}, c.Reset()
	}
	if err := l.persist(t, c.CloseWrite); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, l.persist(t, func() future.Awaitable[struct{}] { return l.settled(input) })
}

func (l *lingerer) discard(t *core.Task) error {
	for {
		buf, err := l.conn.Receive().Await(t)
		if err != nil {
			return nil
		}
		buf.Release()
		l.lastInput = t.Core().Now()
	}
}

// settled returns a future that is ready when closing can do no harm.
func (l *lingerer) settled(input *core.JoinHandle[struct{}]) future.Awaitable[struct{}] {
	return core.Async(func(t *core.Task) (struct{}, error) {
		for pause := firstCloseCheck; ; pause = min(2*pause, lastCloseCheck) {
			_, err := core.Timeout(pause, input.Join()).Await(t)
			if !errors.Is(err, os.ErrDeadlineExceeded) {
				return struct{}{}, err
			}
			// The one is for the end of the stream, whose acknowledgement is delayed.
			delivered := l.conn.fd.Kind != poll.TCP || l.queued() <= 1
			if delivered && t.Core().Now().Sub(l.lastInput) >= senderSilence {
				return struct{}{}, nil
			}
		}
	})
}

// persist awaits step, and does so again for as long as the peer takes bytes.
func (l *lingerer) persist(t *core.Task, step func() future.Awaitable[struct{}]) error {
	for {
		before := l.owed()
		_, err := core.Timeout(l.patience, step()).Await(t)
		if !errors.Is(err, os.ErrDeadlineExceeded) || l.owed() == before {
			return err
		}
	}
}

// owed counts the bytes that the peer has yet to take.
func (l *lingerer) owed() int64 {
	n := l.queued()
	if out := l.conn.out; out != nil && out.writer != nil {
		n += out.writer.held()
	}
	return n
}

// queued counts the bytes that the kernel holds for the peer.
func (l *lingerer) queued() int64 {
	if l.conn.closed {
		return 0
	}
	return int64(l.conn.fd.Undelivered())
}
