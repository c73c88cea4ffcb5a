package web

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/field"
	"github.com/percore/percore/web/internal/h1"
)

// maxOutput is how many bytes may wait behind those that the kernel is taking.
const maxOutput = 64 << 10

// collectWithin is how long a write that is in no hurry may keep its buffer.
const collectWithin = 20 * time.Millisecond

// An output is bytes to be sent.
type output struct {
	bytes []byte
	_     [40]byte // pads it to whole cache lines, which no other core then shares
}

var outputs = sync.Pool{New: func() any { return &output{bytes: make([]byte, 0, 2<<10)} }}

// A wire is an HTTP/1.1 connection, at either end: the source of the body that is
// coming in, and the sink of the message that is going out.
//
// Its input stays in the net.Conn until it is consumed, so whoever gets the
// connection next finds the rest there. It holds no buffer while it is idle.
//
// Up to three tasks wait on a wire: its owner, a reader and a writer. A socket
// keeps one waker for each direction, so it is given the wire, which wakes them all.
type wire struct {
	conn                  *net.Conn
	alarm                 alarm
	cx                    future.Context // hands out the wire as its waker
	owner, reader, writer future.Waker
	patience              time.Duration // for progress in a body

	// These are the input's.
	peeking net.SliceFuture
	wanted  int   // the size that peeking waits for, or zero if it is not pending
	inErr   error // why no more will arrive; io.EOF at a clean end
	body    h1.Body
	bodyErr error
	trailer *field.List
	readBy  instant

	// These are the output's.
	queued, sending *output // either may be nil
	writing         net.WriteFuture
	sendCx          future.Context // hands out a sendWaker
	unhurried       bool           // the next thing to happen is input, and nobody waits for the output
	outErr          error
	writeBy         instant
	chunked         bool

	// These say that a splice or a file is using conn itself, in that direction.
	inLent, outLent bool
	// starved says that the borrower of the output waits for something to send.
	starved bool
}

func (w *wire) open(cx *future.Context, conn *net.Conn, patience time.Duration) {
	w.conn, w.patience, w.cx = conn, patience, cx.WithWaker(w)
	w.sendCx = cx.WithWaker((*sendWaker)(w))
	w.alarm.bind(cx, w)
}

// Wake implements future.Waker.
func (w *wire) Wake() {
	for _, waiter := range [...]future.Waker{w.owner, w.reader, w.writer} {
		if waiter != nil {
			waiter.Wake()
		}
	}
	w.reader, w.writer = nil, nil
}

// A sendWaker wakes a wire for its write, unless that has gone well and is in no
// hurry to be collected. That saves half the polls of a request.
type sendWaker wire

func (s *sendWaker) Wake() {
	if w := (*wire)(s); !w.unhurried || !w.alarm.near(collectWithin) || w.queued != nil || !w.writing.Sent() {
		w.Wake()
	}
}

// An ownerWaker wakes a wire's owner alone. A reader or writer that woke the whole
// wire would wake itself, for ever.
type ownerWaker wire

func (w *ownerWaker) Wake() { w.owner.Wake() }

// more waits until the connection holds more than have bytes.
func (w *wire) more(have int) error {
	if w.inErr != nil {
		return w.inErr
	}
	if w.wanted != have+1 {
		w.stopReading()
		w.wanted, w.peeking = have+1, *w.conn.Peek(have + 1)
	}
	p := w.peeking.Poll(&w.cx)
	if !p.Ready {
		return errWait
	}
	w.wanted, w.inErr = 0, p.Err
	if p.Err == io.ErrUnexpectedEOF && have > 0 {
		w.inErr = io.EOF // only the caller knows what was expected
	}
	return w.inErr
}

func (w *wire) stopReading() {
	if w.wanted > 0 {
		w.wanted = 0
		w.peeking.Cancel()
		w.peeking.Poll(&w.cx) // which is ready at once
	}
}

// expect readies w for the body of m, whose head gave length.
func (w *wire) expect(m *message, length int64) {
	w.body, w.bodyErr, w.trailer, w.readBy = h1.NewBody(length), nil, &m.trailer, unset
}

// next is peek without a time limit.
func (w *wire) next(cx *future.Context) ([]byte, error) {
	for w.bodyErr == nil {
		held := w.conn.Buffered()
		skip, data, err := w.body.Next(held, w.trailer)
		w.conn.Discard(skip)
		switch {
		case err != nil:
			w.bodyErr = err
			continue
		case len(data) > 0:
			return data, nil
		case w.body.Ended():
			return nil, io.EOF
		}
		w.reader = cx.Waker()
		switch err := w.more(len(held) - skip); err {
		case errWait:
			return nil, errWait
		case io.EOF:
			w.bodyErr = w.body.EndOfStream()
		default:
			w.bodyErr = err
		}
	}
	return nil, w.bodyErr
}

func (w *wire) peek(cx *future.Context) ([]byte, error) {
	data, err := w.next(cx)
	if err == errWait && w.alarm.overdue(&w.readBy, w.patience) {
		w.bodyErr = errReadTimeout
		return nil, w.bodyErr
	}
	return data, err
}

func (w *wire) consume(n int) {
	w.conn.Discard(n)
	w.body.Take(int64(n))
	w.progressed()
}

// progressed restarts the waits of both directions, since a peer may well leave
// one alone while it is busy with the other.
func (w *wire) progressed() { w.readBy, w.writeBy = unset, unset }

// output returns the buffer to append to.
func (w *wire) output() *output {
	if w.queued == nil {
		w.queued = outputs.Get().(*output)
	}
	return w.queued
}

func (w *wire) room() int {
	if w.queued == nil {
		return maxOutput
	}
	return maxOutput - len(w.queued.bytes)
}

func (w *wire) write(cx *future.Context, p []byte) (int, error) {
	if w.room() <= 0 {
		_ = w.flush(cx) // room and outErr tell how it went
	}
	switch {
	case w.outErr != nil:
		return 0, w.outErr
	case w.room() <= 0:
		return 0, errWait
	}
	p = p[:min(len(p), w.room())]
	out := w.output()
	if w.chunked {
		out.bytes = h1.AppendChunk(out.bytes, p)
	} else {
		out.bytes = append(out.bytes, p...)
	}
	return len(p), nil
}

// endHead appends what ends a head, and sets the framing of the body.
func (w *wire) endHead(chunked bool) {
	out := w.output()
	if chunked {
		out.bytes = append(out.bytes, "Transfer-Encoding: chunked\r\n"...)
	}
	out.bytes = append(out.bytes, '\r', '\n')
	w.chunked = chunked
}

func (w *wire) end(trailer *field.List) {
	if w.chunked {
		out := w.output()
		out.bytes = h1.AppendLastChunk(out.bytes, trailer)
		w.chunked = false
	}
}

func (w *wire) flushed() bool { return w.queued == nil && w.sending == nil }

func (w *wire) flush(cx *future.Context) error {
	if w.flushed() {
		return w.outErr
	}
	w.writer, w.unhurried = cx.Waker(), false
	return w.send()
}

// send is flush for the owner, who is always woken.
func (w *wire) send() error {
	for w.outErr == nil && !w.flushed() {
		fresh := w.sending == nil
		if fresh {
			w.sending, w.queued = w.queued, nil
			w.writing, w.writeBy = *w.conn.Write(w.sending.bytes), unset
		}
		p := w.writing.Poll(&w.sendCx)
		switch {
		case p.Ready:
			w.sending.bytes = w.sending.bytes[:0]
			outputs.Put(w.sending)
			w.sending, w.outErr = nil, p.Err
			w.progressed()
		case fresh: // the wait for a stalled peer begins with the next look
			w.alarm.within(collectWithin)
			return errWait
		case w.stalled():
			w.outErr = errWriteTimeout
		default:
			return errWait
		}
	}
	return w.outErr
}

// stalled reports whether a pending write has made no progress for too long.
func (w *wire) stalled() bool {
	if !w.alarm.overdue(&w.writeBy, w.patience) {
		return false
	}
	// A slow peer can take long to make the room for which the kernel wakes us.
	idle, known := w.conn.SendIdle()
	if !known || idle >= w.patience {
		return true
	}
	w.writeBy = unset
	return w.alarm.overdue(&w.writeBy, w.patience-idle)
}

// release ends w's use of a connection on which no write is pending, and returns it.
func (w *wire) release() *net.Conn {
	w.stopReading()
	w.alarm.stop()
	w.inErr, w.outErr, w.bodyErr = net.ErrClosed, net.ErrClosed, net.ErrClosed
	return w.conn
}

// close closes the connection, and resets it unless clean. The buffer of a
// pending write is left to the garbage collector, since the kernel may hold it.
func (w *wire) close(clean bool) {
	conn := w.release()
	if clean && w.flushed() {
		_ = conn.Close() // it may be closed already
	} else {
		_ = conn.Reset()
	}
	w.Wake()
}

// A rawEnd is a source or sink that may be a wire, whose bytes need no framing.
type rawEnd interface{ raw() *wire }

func (w *wire) raw() *wire { return w }

func isCancellation(err error) bool { return errors.Is(err, context.Canceled) }
