package web

import (
	"cmp"
	"errors"
	"io"

	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

const (
	// minSplice is the least of a body that is worth the relay's path.
	minSplice = 48 << 10
	// maxReplay is how much of a streamed body is kept, so that it can be sent again.
	maxReplay = 64 << 10
	// maxH2Replay takes its place while an HTTP/2 server may yet refuse the stream.
	// Until then no more is sent than its first window, which is rarely larger.
	maxH2Replay = 2 << 20
)

// A transfer passes the body of a message to a sink, each piece as it comes, and
// reads only as fast as the sink takes it.
type transfer struct {
	from *message
	to   sink

	// While keep is positive, kept is all that has been taken from the message,
	// and the sink has been given the first replayed bytes of it.
	kept           []byte
	keep, replayed int

	// A splice goes from the connection of one wire to that of the other.
	splice    net.CopyFuture
	src, dst  *wire // nil unless it is pending
	spliced   int64
	maySplice bool

	ended             bool // the sink has the end
	readErr, writeErr error
}

// begin readies t for the body of from, of which it keeps up to keep bytes.
func (t *transfer) begin(from *message, keep int, maySplice bool) {
	if from.length > int64(keep) {
		keep = 0
	}
	*t = transfer{from: from, kept: t.kept[:0], keep: keep, maySplice: maySplice}
}

// keepUpTo changes how much is kept of a body that can still be restarted, and
// lets go of a copy that is past that.
func (t *transfer) keepUpTo(keep int) {
	switch {
	case len(t.kept) <= keep && t.canRestart():
		t.keep = keep
	case t.replayed == len(t.kept):
		t.kept, t.keep, t.replayed = nil, 0, 0
	}
}

// canRestart reports whether all of the body can still be sent.
func (t *transfer) canRestart() bool {
	_, whole := t.from.body.(*wholeBody)
	return t.readErr == nil && (whole || t.from.taken == int64(len(t.kept)))
}

// restart aims t at a sink that has none of the body.
func (t *transfer) restart(to sink) {
	if whole, ok := t.from.body.(*wholeBody); ok {
		whole.at, t.from.taken, t.keep = 0, 0, 0
	}
	t.to, t.replayed, t.ended, t.writeErr = to, 0, false, nil
}

// over reports whether there is nothing more for advance to do.
func (t *transfer) over() bool { return t.ended || t.readErr != nil || t.writeErr != nil }

// advance moves what it can. Unless t is then over, it has registered its waker.
// A body that fails to be read is not flushed, so that a message which is wrong
// from the start never leaves.
func (t *transfer) advance(cx *future.Context) {
	for !t.over() {
		var err error
		if t.src != nil || t.wantsSplice() {
			err = t.advanceSplice(cx)
		} else {
			err = t.step(cx)
		}
		if err == errWait {
			return
		}
	}
}

func (t *transfer) peek(cx *future.Context) ([]byte, error) {
	switch {
	case t.replayed < len(t.kept):
		return t.kept[t.replayed:], nil
	case t.from.bodiless:
		return nil, io.EOF
	}
	return t.from.peek(cx)
}

func (t *transfer) step(cx *future.Context) error {
	data, err := t.peek(cx)
	switch {
	case err == io.EOF:
		t.to.end(&t.from.trailer)
		t.ended = true
		return nil
	case err == errWait:
		if t.failed(t.to.flush(cx)) {
			return nil
		}
		return errWait
	case err != nil:
		t.readErr = err
		return nil
	}
	n, err := t.to.write(cx, data)
	if t.failed(err) || n == 0 {
		return err
	}
	t.took(data[:n])
	return nil
}

// failed notes an error of the sink, and reports whether it is one.
func (t *transfer) failed(err error) bool {
	if err != errWait {
		t.writeErr = err
	}
	return t.writeErr != nil
}

func (t *transfer) took(data []byte) {
	if t.replayed < len(t.kept) {
		t.replayed += len(data)
		return
	}
	if len(t.kept)+len(data) <= t.keep {
		t.kept = append(t.kept, data...)
		t.replayed = len(t.kept)
	} else {
		t.keep = 0
	}
	t.from.consume(len(data))
}

// wantsSplice reports whether the rest of the body can go unseen from one
// socket to the other, and is large enough for that.
func (t *transfer) wantsSplice() bool {
	if !t.maySplice || t.keep > 0 || t.from.bodiless || t.from.expects || t.from.length-t.from.taken < minSplice {
		return false
	}
	src, rawSource := t.from.body.(rawEnd)
	_, rawSink := t.to.(rawEnd)
	return rawSource && rawSink && src.raw().inErr == nil && len(src.raw().conn.Buffered()) == 0
}

func (t *transfer) advanceSplice(cx *future.Context) error {
	if t.src == nil {
		if err := t.to.flush(cx); err != nil {
			t.failed(err)
			return err
		}
		t.src, t.dst = t.from.body.(rawEnd).raw(), t.to.(rawEnd).raw()
		t.src.stopReading()
		t.src.inLent, t.dst.outLent = true, true
		t.splice, t.spliced = *t.dst.conn.WriteFrom(t.src.conn, t.src.body.Left()), 0
		t.dst.writeBy = unset
	}
	if t.pollSplice(cx) {
		return nil
	}
	t.src.reader, t.dst.writer = cx.Waker(), cx.Waker()
	writing := t.splice.Writing()
	t.dst.starved = !writing
	switch {
	case writing && t.dst.outErr == nil && t.dst.stalled():
		t.dst.outErr = errWriteTimeout
	case !writing && t.src.bodyErr == nil && t.src.alarm.overdue(&t.src.readBy, t.src.patience):
		t.src.bodyErr = errReadTimeout
	default:
		return errWait
	}
	t.splice.Cancel()
	return nil
}

// pollSplice reports whether the splice has ended. A failure is left in the wire
// that had it, where the next step finds it.
func (t *transfer) pollSplice(cx *future.Context) bool {
	src, dst := t.src, t.dst
	p := t.splice.Poll(cx)
	if n := t.splice.Sent() - t.spliced; n > 0 {
		t.spliced += n
		t.from.taken += n
		src.body.Take(n)
		src.progressed()
		dst.progressed()
	}
	if !p.Ready {
		return false
	}
	t.src, t.dst = nil, nil
	src.inLent, dst.outLent, dst.starved = false, false, false
	if p.Err == nil {
		return true
	}
	t.maySplice = false
	if op, ok := errors.AsType[*net.OpError](p.Err); ok && op.Op == "write" {
		dst.outErr = cmp.Or(dst.outErr, p.Err)
	} else if !isCancellation(p.Err) {
		src.bodyErr = cmp.Or(src.bodyErr, p.Err)
	}
	t.writeErr = dst.outErr
	return true
}

// stop ends a pending splice, and reports whether none is left.
func (t *transfer) stop(cx *future.Context) bool {
	if t.src == nil {
		return true
	}
	t.splice.Cancel()
	return t.pollSplice(cx)
}
