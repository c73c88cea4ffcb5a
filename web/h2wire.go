package web

import (
	"cmp"
	"crypto/tls"
	"io"
	"slices"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/h2"
)

const (
	// These are the names of the versions in a TLS handshake.
	h1Protocol, h2Protocol = "http/1.1", "h2"
	// maxBacklog is the output at which a connection stops taking input. Bodies
	// stop at maxOutput, so only a peer that asks without reading gets this far.
	maxBacklog = 1 << 20
	// readsPerPoll bounds the input between two looks at the streams.
	readsPerPoll = 16
	// trimAfter is the silence after which a connection gives up its spare memory.
	trimAfter = 100 * time.Millisecond
)

// h2Shared is what the HTTP/2 connections of a core share.
type h2Shared struct {
	scratch  h2.Head
	requests freeList[h2Request]
	calls    freeList[h2Call]
	pools    map[*Upstream]*h2Pool
	kept     int // bytes of request bodies, in case their streams are refused
}

var h2Cores core.Local[h2Shared]

// A freeList keeps a bounded number of values for reuse on one core.
type freeList[T any] []*T

const maxFree = 1024

// get returns nil if there is none.
func (l *freeList[T]) get() *T {
	last := len(*l) - 1
	if last < 0 {
		return nil
	}
	v := (*l)[last]
	(*l)[last], *l = nil, (*l)[:last]
	return v
}

func (l *freeList[T]) put(v *T) {
	if len(*l) < maxFree {
		*l = append(*l, v)
	}
}

// An h2Wire is an HTTP/2 connection, at either end. One task owns it and does all
// its I/O. Streams only append frames and wake that task, which runs after the
// others that are ready, and so sends all their frames in one write.
//
// It is open until finish is called. It then sends what is left, ends its stream,
// reads until the peer has ended its own, and is closed.
type h2Wire struct {
	wire   wire
	proto  *h2.Conn
	shared *h2Shared
	out    *output // lends its memory to proto.Out; nil while that is empty

	// blocked holds the streams that wait for a window or for room, in their turn.
	blocked []*h2Stream
	turns   uint64
	// flushing holds the streams that wait for a write to end.
	flushing       []*h2Stream
	taken, written uint64 // batches of output

	heard  instant // when the latest input came
	trimBy instant
	ending future.Future[struct{}] // the CloseWrite
	endBy  instant

	undelivered int // at the latest look
	deliverBy   instant

	polling   bool // the owner is at work, and looks at the output last
	patient   bool // input is read to its end after a write has failed
	untrimmed bool
	finishing bool
	lingering bool
	closed    bool
}

func (w *h2Wire) open(cx *future.Context, conn *net.Conn, patience time.Duration) {
	w.wire.open(cx, conn, patience)
	w.shared = h2Cores.Get(core.Of(cx))
	w.heard = w.wire.alarm.now()
}

// checkTLS ends a connection whose version of TLS is too old for HTTP/2.
func (w *h2Wire) checkTLS(state *tls.ConnectionState) {
	if state != nil && state.Version < tls.VersionTLS12 {
		w.frames().Fail(h2.InadequateSecurity, "HTTP/2 needs TLS 1.2 or later")
	}
}

// frames returns proto for a call that may append frames, and sees to their sending.
func (w *h2Wire) frames() *h2.Conn {
	if w.out == nil {
		w.out = outputs.Get().(*output)
		w.proto.Out = append(w.out.bytes, w.proto.Out...)
	}
	w.rouse()
	return w.proto
}

// rouse has the owner poll, unless it is about to look anyway.
func (w *h2Wire) rouse() {
	if !w.polling && w.wire.owner != nil {
		w.wire.owner.Wake()
	}
}

func (w *h2Wire) room() int { return maxOutput - len(w.proto.Out) }

func (w *h2Wire) backlogged() bool { return len(w.proto.Out) > maxBacklog }

// receive feeds proto what has arrived. Afterwards wire.inErr tells whether more can.
func (w *h2Wire) receive() {
	conn := w.wire.conn
	for range readsPerPoll {
		if w.backlogged() || w.proto.Err() != nil || w.wire.more(0) != nil {
			return
		}
		w.heard, w.trimBy, w.untrimmed = w.wire.alarm.now(), unset, true
		held := conn.Buffered()
		_ = w.frames().Feed(held, time.Duration(w.heard)) // the owner looks at Err
		conn.Discard(len(held))
	}
	w.wire.owner.Wake()
}

// abandon ends the streams of a connection whose input has ended.
func (w *h2Wire) abandon() {
	switch err := w.wire.inErr; err {
	case nil:
	case io.EOF:
		w.proto.Abandon(io.ErrUnexpectedEOF)
	default:
		w.proto.Abandon(err)
	}
}

// block puts s in line. If another took the room for which it was admitted, it
// keeps its turn.
func (w *h2Wire) block(s *h2Stream) {
	if !s.admitted {
		w.turns++
		s.turn = w.turns
	}
	at, _ := slices.BinarySearchFunc(w.blocked, s, func(a, b *h2Stream) int { return cmp.Compare(a.turn, b.turn) })
	w.blocked = slices.Insert(w.blocked, at, s)
}

// admit wakes as many blocked streams, in their turn, as the output has room for.
func (w *h2Wire) admit() {
	if len(w.blocked) == 0 {
		return
	}
	room, before := w.room(), len(w.blocked)
	w.blocked = slices.DeleteFunc(w.blocked, func(s *h2Stream) bool {
		size := min(s.wants, w.proto.Window(&s.Stream))
		if room <= 0 || size == 0 {
			return false
		}
		room -= size
		s.wants, s.admitted = 0, true
		wake(&s.writer)
		return true
	})
	// A stream whose write was cancelled will not use its turn, nor wake the owner.
	if room <= 0 && 0 < len(w.blocked) && len(w.blocked) < before {
		w.wire.owner.Wake()
	}
}

// send advances the output, and closes the connection if that fails.
func (w *h2Wire) send() {
	wasBacklogged := w.backlogged()
	for !w.closed {
		switch err := w.wire.send(); {
		case err == errWait:
			if wasBacklogged && !w.backlogged() {
				w.wire.owner.Wake()
			}
			return
		case err != nil:
			w.failWriting(err)
			return
		}
		w.noteWritten()
		if w.out == nil && len(w.proto.Out) == 0 {
			break
		}
		w.take()
	}
	if wasBacklogged {
		w.wire.owner.Wake()
	}
}

// take hands the frames to the wire, which has none.
func (w *h2Wire) take() {
	out := w.out
	if out == nil {
		out = new(output)
	}
	w.out, out.bytes = nil, w.proto.Take()
	if len(out.bytes) == 0 {
		outputs.Put(out)
		return
	}
	w.wire.queued = out
	w.taken++
}

// resume is send for only the write that is pending.
func (w *h2Wire) resume() {
	switch err := w.wire.send(); err {
	case nil:
		w.noteWritten()
	case errWait:
	default:
		w.failWriting(err)
	}
}

// failWriting reacts to a write that has failed. What the server said before it
// hung up may be unread, and a GOAWAY there tells which requests to send again.
func (w *h2Wire) failWriting(err error) {
	wire := &w.wire
	if !w.patient || w.finishing || err == error(errWriteTimeout) || wire.inErr != nil || wire.alarm.overdue(&w.endBy, lingerQuiet) {
		w.fail(err)
	}
}

func (w *h2Wire) noteWritten() {
	if w.written == w.taken {
		return
	}
	w.written = w.taken
	for _, s := range w.flushing {
		s.inFlushing = false
		wake(&s.writer)
	}
	clear(w.flushing)
	w.flushing = w.flushing[:0]
}

// fail ends a connection on which nothing more can be delivered.
func (w *h2Wire) fail(err error) {
	if w.closed {
		return
	}
	w.closed = true
	w.proto.Abandon(err)
	w.wire.close(false)
	w.taken++
	w.noteWritten()
}

// tidy gives up spare memory once the peer has been silent for a while.
func (w *h2Wire) tidy() {
	if !w.untrimmed || !w.wire.alarm.overdue(&w.trimBy, trimAfter) {
		return
	}
	w.untrimmed = false
	w.proto.Trim()
	if len(w.blocked)+len(w.flushing) == 0 {
		w.blocked, w.flushing = nil, nil
	}
}

// finish advances the end of a connection that has no streams left. Closing while
// the peer still sends would reset it, and destroy the frames it has not read.
func (w *h2Wire) finish() {
	w.finishing = true
	w.send()
	if w.closed {
		return
	}
	wire := &w.wire
	if wire.flushed() && !w.lingering && wire.inErr == nil {
		w.lingering, w.ending, wire.readBy = true, wire.conn.CloseWrite(), unset
	}
	if w.ending != nil && w.ending.Poll(&wire.cx).Ready {
		w.ending = nil
	}
	limit := lingerLimit
	if w.proto.Err() != nil {
		limit = lingerQuiet // it may be a flood that we are reading
	}
	for wire.more(0) == nil {
		wire.conn.Discard(len(wire.conn.Buffered()))
		wire.readBy = unset
	}
	if !wire.flushed() {
		return
	}
	switch {
	case wire.inErr != nil:
	case !wire.alarm.overdue(&w.endBy, limit) && !wire.alarm.overdue(&wire.readBy, lingerQuiet):
		return
	case w.proto.Err() == nil && w.delivering():
		w.endBy, wire.readBy = unset, unset
		wire.owner.Wake() // to begin both waits again
		return
	}
	w.closed = true
	wire.close(true)
}

// delivering reports whether the kernel still holds frames for a peer that has not
// stalled. That peer will answer them with WINDOW_UPDATE, however quiet it is now.
func (w *h2Wire) delivering() bool {
	if left := w.wire.conn.Undelivered(); left != w.undelivered {
		w.undelivered, w.deliverBy = left, unset
	}
	return w.undelivered > 1 && !w.wire.alarm.overdue(&w.deliverBy, w.wire.patience)
}

// wake wakes a waiter, if there is one, and forgets it.
func wake(waiter *future.Waker) {
	if w := *waiter; w != nil {
		*waiter = nil
		w.Wake()
	}
}
