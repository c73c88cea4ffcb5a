package web

import (
	"io"
	"math"
	"slices"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll/bufpool"
	"github.com/percore/percore/web/internal/field"
	"github.com/percore/percore/web/internal/h2"
)

// An h2Stream is what both ends of an HTTP/2 stream have in common: the source of
// the body that is coming in, and the sink of the one that is going out.
//
// What has come and is not consumed waits in the core's buffers, and is bounded by
// the stream's window. What goes out is copied only as far as the peer's windows
// allow, so a stream that is stalled takes no room from the others.
type h2Stream struct {
	h2.Stream
	alarm   alarm
	trailer field.List // that came, until the body has been read
	h2Flow
}

// h2Flow is the part of an h2Stream that is cleared for the next.
type h2Flow struct {
	wire     *h2Wire
	patience time.Duration // for progress in a body
	reset    error         // why the stream closed early

	// These are the input's.
	reader   future.Waker
	input    bufpool.Chain
	received int64
	into     *message // gets the trailer
	readErr  error
	readBy   instant
	ended    bool // all of the message has come

	// These are the output's.
	writer     future.Waker
	wants      int    // the size of the write that waits in wire.blocked, or zero
	batch      uint64 // of the wire's output, that has the latest frame
	turn       uint64 // its place among the blocked
	writeBy    instant
	admitted   bool // its turn has come, and it has not written since
	inFlushing bool
}

// Data implements h2.Receiver.
func (s *h2Stream) Data(p []byte, end bool) {
	s.received += int64(len(p))
	s.input.Write(&s.alarm.home.Buffers, p)
	s.ended, s.readBy = end, unset
	wake(&s.reader)
	if end {
		wake(&s.writer) // who may have no reason to go on
	}
}

func (s *h2Stream) dropInput() { s.input.Discard(&s.alarm.home.Buffers, math.MaxInt) }

// Trailers implements h2.Receiver.
func (s *h2Stream) Trailers(h *h2.Head) {
	swapFields(&s.trailer, &h.Fields)
	s.Data(nil, true)
}

// Reset implements h2.Receiver.
func (s *h2Stream) Reset(err error) {
	s.reset = err
	s.wakeBoth()
}

func (s *h2Stream) wakeBoth() {
	wake(&s.reader)
	wake(&s.writer)
}

// swapFields exchanges the contents of two lists, which keep their epochs.
func swapFields(a, b *field.List) {
	*a, *b = *b, *a
	a.Epoch, b.Epoch = b.Epoch, a.Epoch
	a.Frozen, b.Frozen = b.Frozen, a.Frozen
}

// hasTrailer reports whether a message with that header has a trailer, as far as
// can be told yet. It then goes on without a length, or HTTP/1.1 could not carry it.
func (s *h2Stream) hasTrailer(header *field.List) bool {
	return len(s.trailer.Fields) > 0 || header.First(field.Trailer) != nil
}

func (s *h2Stream) peek(cx *future.Context) ([]byte, error) {
	switch {
	case s.readErr != nil:
		return nil, s.readErr
	case !s.input.Empty():
		return s.input.First(), nil
	case s.ended:
		if len(s.trailer.Fields) > 0 {
			swapFields(&s.into.trailer, &s.trailer)
		}
		s.readErr = io.EOF
		return nil, io.EOF
	case s.reset != nil:
		return nil, s.reset
	}
	return nil, s.awaitInput(cx)
}

func (s *h2Stream) awaitInput(cx *future.Context) error {
	// A client that expects 100 Continue is waiting too, for a proxy's upstream.
	if !s.into.expects && s.alarm.overdue(&s.readBy, s.patience) {
		s.readErr = errReadTimeout
		return s.readErr
	}
	s.reader = cx.WakerFor("an HTTP/2 body")
	return errWait
}

func (s *h2Stream) consume(n int) {
	s.input.Discard(&s.alarm.home.Buffers, n)
	s.readBy = unset
	proto := s.wire.proto
	before := len(proto.Out)
	proto.Consume(&s.Stream, n)
	if len(proto.Out) > before {
		s.wire.rouse()
	}
}

// frames is the wire's, for a call that sends part of the message.
func (s *h2Stream) frames() *h2.Conn {
	s.batch = s.wire.taken + 1
	return s.wire.frames()
}

func (s *h2Stream) write(cx *future.Context, p []byte) (int, error) {
	if s.reset != nil {
		return 0, s.reset
	}
	w := s.wire
	window := w.proto.Window(&s.Stream)
	if size := min(len(p), window, w.room()); size > 0 && s.wants == 0 {
		s.admitted, s.writeBy = false, unset
		return s.frames().Send(&s.Stream, p[:size], false), nil
	}
	if window > 0 {
		s.writeBy = unset // the wire has its own timeout
	} else if s.alarm.overdue(&s.writeBy, s.patience) {
		w.frames().Reset(&s.Stream, h2.Cancel)
		s.Reset(errWriteTimeout)
		return 0, s.reset
	}
	if s.wants == 0 {
		w.block(s)
	}
	s.wants, s.writer = len(p), cx.WakerFor("an HTTP/2 window")
	return 0, errWait
}

func (s *h2Stream) end(trailer *field.List) {
	switch {
	case !s.Sending():
	case len(trailer.Fields) > 0:
		s.frames().SendTrailers(&s.Stream, trailer)
	default:
		s.frames().End(&s.Stream)
	}
}

// release cancels the stream unless it is closed, and readies s for the next.
func (s *h2Stream) release() {
	w := s.wire
	if s.Sending() || s.Receiving() || s.admitted {
		w.frames()
	}
	w.proto.Release(&s.Stream)
	if s.wants > 0 {
		w.blocked = without(w.blocked, s)
	}
	if s.inFlushing {
		w.flushing = without(w.flushing, s)
	}
	s.dropInput()
	s.alarm.stop()
	s.trailer.Reset()
	s.h2Flow = h2Flow{}
}

func without[T comparable](list []T, unwanted T) []T {
	return slices.DeleteFunc(list, func(v T) bool { return v == unwanted })
}
