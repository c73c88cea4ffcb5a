package web

import (
	"context"
	"errors"
	"fmt"

	"github.com/percore/percore/future"
)

var (
	errTwoWrites  = errors.New("another write of this response is pending")
	errOverLength = errors.New("the body is longer than its Content-Length")
	errAnswered   = errors.New("the response is complete")
	errBegun      = errors.New("the response has begun")
)

// A ResponseWriter is how a [Handler] answers. The status and header are fixed
// by the first Write or Flush.
//
// What is written is sent when the handler returns or waits, so a stream needs no
// Flush. A short body that is written without waiting gets a Content-Length. A
// handler that sets one itself must write exactly that much. The body of an
// answer to HEAD, or of a status that has none, is dropped.
type ResponseWriter struct {
	x     *exchange
	epoch uint32
}

func writerOf(x *exchange) ResponseWriter { return ResponseWriter{x, x.req.header.Epoch} }

func (w ResponseWriter) exchange() *exchange {
	w.x.req.at(w.epoch)
	return w.x
}

// Header returns the header fields of the response.
func (w ResponseWriter) Header() Header { return headerOf(&w.exchange().resp.header) }

// Trailer returns the trailer fields, which may be set until the handler returns.
// HTTP/1.0 cannot carry them, nor HTTP/1.1 if the handler sets a Content-Length.
func (w ResponseWriter) Trailer() Header { return headerOf(&w.exchange().resp.trailer) }

// Begun reports whether the status and header are fixed.
func (w ResponseWriter) Begun() bool { return w.exchange().stage != open }

// SetStatus sets the status, which is 200 otherwise. It panics unless status is
// from 200 to 999 and the response has not begun.
func (w ResponseWriter) SetStatus(status int) {
	w.Header().change()
	checkStatus(status, 200, 999)
	w.x.resp.status = status
}

func checkStatus(status, least, most int) {
	if status < least || status > most {
		panic(fmt.Sprintf("percore: the status %d is not from %d to %d", status, least, most))
	}
}

// Interim sends an informational response, such as 103 Early Hints, with the
// header as it is now. It panics unless status is from 102 to 199 and the
// response has not begun. Its future is that of a Flush that fixes nothing.
func (w ResponseWriter) Interim(status int) *WriteFuture {
	w.Header().change()
	checkStatus(status, 102, 199)
	return &WriteFuture{w: w, interim: status}
}

// AvailableBuffer returns an empty slice to append to and pass to the very next
// Write, which saves an allocation and a copy. It must not be kept.
func (w ResponseWriter) AvailableBuffer() []byte {
	x := w.exchange()
	if cap(x.staged) == 0 {
		x.staged = make([]byte, 0, 1<<10)
	}
	return x.staged[len(x.staged):]
}

// Write returns a future that adds all of p to the body, or else yields an error
// beside the count of what it did add. So does cancelling it. It waits only if
// the client is behind, and does not keep p.
func (w ResponseWriter) Write(p []byte) *WriteFuture { return &WriteFuture{w: w, p: p} }

// WriteString is like Write, for a string.
func (w ResponseWriter) WriteString(s string) *WriteFuture { return &WriteFuture{w: w, text: s} }

// Flush returns a future that is ready when the head and all that was written
// have been sent. Cancelling it only ends the wait.
func (w ResponseWriter) Flush() *WriteFuture { return &WriteFuture{w: w, flush: true} }

// A WriteFuture is the future of an operation of a [ResponseWriter]. One may be
// pending at a time.
type WriteFuture struct {
	w       ResponseWriter
	p       []byte // with text, what is still to be added
	text    string
	n       int
	interim int // a status that is still to be sent
	flush   bool
	yield   bool // it is to let other tasks run, once
	// direct is nil unless the connection itself is sending some of p.
	direct future.Future[int]

	claimed, cancelled, finished bool
}

// Poll implements [future.Future].
func (f *WriteFuture) Poll(cx *future.Context) future.Poll[int] {
	if f.finished {
		panic(polledAfterReady)
	}
	x := f.w.exchange()
	err := f.advance(cx, x)
	if err == errWait {
		return future.Pending[int]()
	}
	f.finished = true
	if f.claimed {
		x.writing = false
		x.rouse()
	}
	return future.Done(f.n, err)
}

func (f *WriteFuture) advance(cx *future.Context, x *exchange) error {
	if f.direct != nil {
		if err := f.collect(cx, x); err != nil {
			return err
		}
		if len(f.p) == 0 {
			return nil // success beats cancellation
		}
	}
	switch {
	case x.sendErr != nil:
		return x.sendErr
	case f.cancelled:
		return context.Canceled
	case !f.claimed:
		if err := f.claim(x); err != nil {
			return err
		}
	}
	for len(f.p) > 0 || len(f.text) > 0 {
		if err := f.add(cx, x); err != nil {
			return err
		}
	}
	if f.yield {
		f.yield = false
		cx.Waker().Wake()
		return errWait
	}
	if !f.flush {
		return nil
	}
	if err := x.push(cx); err != nil {
		return err
	}
	return x.noteSend(x.stream.flush(cx))
}

func (f *WriteFuture) claim(x *exchange) error {
	switch {
	case x.writing:
		return errTwoWrites
	case x.stage >= complete:
		return errAnswered
	case f.interim != 0 && x.stage != open:
		return errBegun
	}
	x.writing, f.claimed = true, true
	if f.interim != 0 {
		f.flush = true
		x.sendHeaderAs(f.interim)
		return nil
	}
	if err := x.begin(); err != nil {
		return err
	}
	size := len(f.p) + len(f.text)
	switch {
	case x.resp.bodiless:
		// Bytes that are dropped fill no buffer, so an endless body would keep the core.
		f.yield = x.written%maxOutput+int64(size) >= maxOutput
		f.p, f.text = nil, ""
		f.count(x, size)
	case x.resp.length != unknownLength && int64(size) > x.resp.length-x.written:
		return errOverLength
	}
	return nil
}

// sendHeaderAs sends the response's header so far, with an interim status.
func (x *exchange) sendHeaderAs(status int) {
	final := x.resp.status
	x.resp.status = status
	x.sendInterim(&x.resp)
	x.resp.status = final
}

func (f *WriteFuture) count(x *exchange, n int) {
	f.n += n
	x.written += int64(n)
}

// add takes some of the bytes, or makes room for them.
func (f *WriteFuture) add(cx *future.Context, x *exchange) error {
	room := maxStaged - len(x.staged)
	switch {
	case len(f.p) > 0 && len(f.p) <= room:
		x.staged = append(x.staged, f.p...)
		f.count(x, len(f.p))
		f.p = nil
	case len(f.text) > 0 && room > 0:
		n := min(len(f.text), room)
		x.staged = append(x.staged, f.text[:n]...)
		f.count(x, n)
		f.text = f.text[n:]
	case len(x.staged) > 0 || x.stage == begun:
		return x.push(cx)
	case len(f.p) >= minDirect && x.plainWire() != nil:
		return f.sendDirectly(cx, x)
	default:
		n, err := x.stream.write(cx, f.p)
		f.count(x, n)
		f.p = f.p[n:]
		return x.noteSend(err)
	}
	return nil
}

// Cancel implements [future.Future].
func (f *WriteFuture) Cancel() { f.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *WriteFuture) Await(a future.Awaiter) (int, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}
