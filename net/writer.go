package net

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
)

// A Writer lets the tasks of a core share the writing side of a connection. It
// takes each message whole or not at all, and sends what it took during one turn
// of the core's loop together in the next, with no call of Flush. While idle it
// holds no buffer and, after a moment, no task. In steady use it allocates nothing.
//
// While it holds bytes, it is the connection's pending write and obeys the write
// deadline. Once a send fails, every later operation fails with that error. Await
// Flush before closing the connection: if bytes are left, the peer is reset, so
// that a stream that was cut never looks complete.
type Writer struct {
	conn  *Conn
	limit int
	err   error

	buffers     []*bufpool.Buffer // hold the bytes from sent to taken
	taken, sent int64

	writes, flushes line
	spare           line
	flusher         flusher
}

// NewWriter returns a Writer for conn that holds at most limit bytes, or else
// one longer message. It must be called on conn's core, and panics if limit is not
// positive or conn already has a Writer.
func NewWriter(conn *Conn, limit int) *Writer {
	conn.home.CheckCaller("a socket")
	if limit <= 0 {
		panic(fmt.Sprintf("percore: NewWriter with a limit of %d bytes", limit))
	}
	if conn.output().writer != nil {
		panic("percore: the connection already has a Writer: share that one")
	}
	w := &Writer{conn: conn, limit: limit}
	w.flusher.writer, conn.out.writer = w, w
	return w
}

// A WriterFuture is the future of an operation of a [Writer].
type WriterFuture struct {
	writer *Writer
	p      []byte
	rest   [][]byte
	place  *place // nil unless it waits in line
	op     op
	flush  bool

	framed  bool // p follows a prefix
	framing Framing
}

// Write returns a future that copies the message p into w. If there is no room,
// it waits behind those that came first. A message beyond the limit waits until
// w is empty. If it fails or is cancelled, none of p is sent; if not, all of p is,
// whatever becomes of the task.
func (w *Writer) Write(p []byte) *WriterFuture { return &WriterFuture{writer: w, p: p} }

// WriteVector is like Write, for one message that is given in parts.
func (w *Writer) WriteVector(parts [][]byte) *WriterFuture {
	return &WriterFuture{writer: w, rest: parts}
}

// Flush returns a future that is ready when the kernel has all that w had taken
// at its first poll. Cancelling it only ends the wait.
func (w *Writer) Flush() *WriterFuture { return &WriterFuture{writer: w, flush: true} }

// Cancel implements [future.Future].
func (f *WriterFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *WriterFuture) Await(a future.Awaiter) (struct{}, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}

// Poll implements [future.Future].
func (f *WriterFuture) Poll(cx *future.Context) future.Poll[struct{}] {
	if f.op.finished {
		panic(polledAfterReady)
	}
	w := f.writer
	w.conn.home.Check(cx, "a Writer")
	var err error
	switch {
	case f.flush && f.place != nil && w.sent >= f.place.need:
	case f.op.cancelled:
		err = context.Canceled
	case w.err != nil || w.conn.closed:
		err = cmp.Or(w.err, w.conn.opError("write", ErrClosed))
	case f.place == nil && !cx.Spend():
		return future.Pending[struct{}]()
	case !f.flush:
		err = f.write(cx)
	case w.held() > 0:
		err = f.wait(cx, &w.flushes, w.taken, "flush")
	}
	if isWait(err) {
		return future.Pending[struct{}]()
	}
	f.op.finished = true
	if f.place != nil {
		f.place.leave(&w.spare)
		f.place = nil
		w.admit()
		w.flusher.waiterLeft()
	}
	return future.Done(struct{}{}, err)
}

func (f *WriterFuture) write(cx *future.Context) error {
	w, c, size := f.writer, f.writer.conn, len(f.p)
	for _, p := range f.rest {
		size += len(p)
	}
	prefix := make([]byte, 0, binary.MaxVarintLen64)
	if f.framed {
		if err := f.framing.check(uint64(size)); err != nil {
			return c.opError("write", err)
		}
		prefix = f.framing.Prefix.append(prefix, size)
		size += len(prefix)
	}
	switch {
	case size == 0:
		return nil
	case w.writes.first() != f.place || !w.fits(int64(size)):
		return f.wait(cx, &w.writes, int64(size), "room in a Writer")
	case w.held() == 0 && c.busy[poll.Out]:
		return c.opError("write", errBusy[poll.Out])
	case w.held() == 0:
		c.busy[poll.Out] = true
		w.flusher.rouse(cx)
	}
	w.take(prefix)
	w.take(f.p)
	for _, p := range f.rest {
		w.take(p)
	}
	return nil
}

func (f *WriterFuture) wait(cx *future.Context, l *line, need int64, what string) error {
	if f.place == nil {
		f.place = l.join(&f.writer.spare, need)
	}
	f.place.waker = cx.WakerFor(what)
	return poll.ErrWait
}

func (w *Writer) held() int64          { return w.taken - w.sent }
func (w *Writer) fits(size int64) bool { return w.held() == 0 || size <= int64(w.limit)-w.held() }

func (w *Writer) take(p []byte) {
	w.taken += int64(len(p))
	for len(p) > 0 {
		if n := len(w.buffers); n == 0 || w.buffers[n-1].End == bufpool.Size {
			w.buffers = append(w.buffers, w.conn.home.Buffers.Get())
		}
		b := w.buffers[len(w.buffers)-1]
		n := copy(b.Mem[b.End:], p)
		b.End, p = b.End+n, p[n:]
	}
}

// admit wakes the first write in line if it can end. As it leaves, it wakes the next.
func (w *Writer) admit() {
	if p := w.writes.first(); p != nil && (w.err != nil || w.fits(p.need)) {
		p.waker.Wake()
	}
}
