package net

import (
	"errors"
	"slices"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
)

const (
	// flusherLinger is how long a flusher outlasts its work, since starting one allocates.
	flusherLinger = 100 * time.Millisecond
	// flusherGrace is how long an aborted flusher sends on with nobody waiting,
	// so that the tasks that were aborted with it can reach their shields.
	flusherGrace = 20 * time.Millisecond
	// maxParts bounds the buffers of one write.
	maxParts = 256
)

// A flusher is the future of the task that sends a Writer's bytes. That it is a
// task of its own is why no writer's fate can cut a message.
type flusher struct {
	writer *Writer
	write  WriteFuture // of parts, if there are any
	parts  [][]byte
	waker  future.Waker // nil before the task's first poll
	timer  wheel.Timer
	until  int64 // when to end if idle
	giveUp int64 // when its grace ends; zero until it is aborted

	drain future.Future[struct{}] // nil unless it is pending

	running bool
	brief   bool // the runtime is draining, which an idle flusher must not hold up
	due     bool // the turn in which the first bytes came is over
	aborted bool
}

// rouse is called as the Writer takes its first bytes.
func (f *flusher) rouse(cx *future.Context) {
	if f.running {
		f.wake()
		return
	}
	f.running, f.aborted = true, false
	core.Spawn(core.Of(cx), f)
}

func (f *flusher) wake() {
	if f.waker != nil {
		f.waker.Wake()
	}
}

func (f *flusher) waiterLeft() {
	if f.aborted {
		f.wake()
	}
}

func (f *flusher) Cancel() { f.aborted = true }

func (f *flusher) Poll(cx *future.Context) future.Poll[struct{}] {
	w, home := f.writer, f.writer.conn.home
	f.waker = cx.WakerFor("a message to send")
	f.timer.Waker = f.waker
	if f.drain == nil && !f.brief {
		f.watchDrain(cx)
	}
	if f.aborted && f.giveUp == 0 {
		f.giveUp = home.After(flusherGrace)
	}
	if w.held() > 0 && !f.due {
		f.due = true
		f.waker.Wake() // a task that wakes itself runs in the next turn
		return future.Pending[struct{}]()
	}
	for w.held() > 0 {
		if !f.send(cx) {
			return future.Pending[struct{}]()
		}
	}
	f.due = false
	if w.err == nil && !w.conn.closed && !f.aborted && !f.brief && !home.Expired(&f.timer, f.until) {
		return future.Pending[struct{}]()
	}
	home.Timers.Stop(&f.timer)
	if f.drain != nil {
		f.drain.Cancel()
		f.drain.Poll(cx)
	}
	*f = flusher{writer: w}
	w.buffers, w.spare = nil, line{}
	return future.Done(struct{}{}, nil)
}

// watchDrain sets brief when the drain begins. With a waker of its own, that
// future need not be polled for each message.
func (f *flusher) watchDrain(cx *future.Context) {
	drain, alarm := core.Draining(), cx.WithWaker((*drainAlarm)(f))
	f.brief = drain.Poll(&alarm).Ready
	if !f.brief {
		f.drain = drain
	}
}

type drainAlarm flusher

func (a *drainAlarm) Wake() {
	a.brief = true
	(*flusher)(a).wake()
}

// send advances the write of what the Writer held when that write began, and
// reports whether it has ended.
func (f *flusher) send(cx *future.Context) bool {
	w, c := f.writer, f.writer.conn
	if len(f.parts) == 0 {
		for _, b := range w.buffers[:min(len(w.buffers), maxParts)] {
			f.parts = append(f.parts, b.Bytes())
		}
		f.write = WriteFuture{conn: c, rest: f.parts, op: op{claimed: true}}
	}
	// A runtime that is stopping still serves the tasks that wait under a shield.
	if f.aborted && w.writes.first() == nil && w.flushes.first() == nil && c.home.Expired(&f.timer, f.giveUp) {
		f.write.Cancel()
	}
	before := f.write.sent
	p := f.write.Poll(cx)
	w.release(f.write.sent - before)
	if p.Ready {
		clear(f.parts)
		f.parts, f.until = f.parts[:0], reactor.Add(c.home.Recent(), flusherLinger)
		w.err = p.Err
		if w.err != nil {
			w.discard()
		}
		c.busy[poll.Out] = w.held() > 0
	}
	w.admit()
	for p := range w.flushes.All() {
		if w.err == nil && p.need > w.sent {
			break
		}
		p.waker.Wake()
	}
	return p.Ready
}

// release lets go of the first n bytes, which have been sent.
func (w *Writer) release(n int) {
	w.sent += int64(n)
	emptied := 0
	for n > 0 {
		b := w.buffers[emptied]
		step := min(n, b.End-b.Start)
		b.Start += step
		n -= step
		if b.Start == b.End {
			w.conn.home.Buffers.Put(b)
			emptied++
		}
	}
	if len(w.buffers) <= maxParts {
		w.buffers = slices.Delete(w.buffers, 0, emptied)
	} else { // moving the rest after each send would cost the square of a long message
		clear(w.buffers[:emptied])
		w.buffers = w.buffers[emptied:]
	}
}

// discard drops the bytes that will never be sent, and sees to it that the peer
// is reset, whoever closes the descriptor.
func (w *Writer) discard() {
	w.conn.fd.DropInput()
	for _, b := range w.buffers {
		w.conn.home.Buffers.Put(b)
	}
	w.buffers, w.taken = nil, w.sent
}

// closeWriter tells c's Writer, if it has one, that c is closed. It reports
// whether all that the Writer took was sent.
func (c *Conn) closeWriter() (complete bool) {
	if c.out == nil || c.out.writer == nil {
		return true
	}
	w := c.out.writer
	w.flusher.wake()
	return w.err == nil && w.held() == 0
}

// retireWriter parts c from its Writer, if it has one, so that c's next user can
// make another. It refuses if not all that the Writer took was sent.
func (c *Conn) retireWriter() bool {
	if c.out == nil || c.out.writer == nil {
		return true
	}
	if !c.closeWriter() {
		return false
	}
	w := c.out.writer
	w.err = c.opError("write", errRetired)
	w.admit()
	c.out.writer = nil
	return true
}

var errRetired = errors.New("the Writer's connection was put back in its Pool")
