package web

import (
	"bufio"
	"fmt"
	"io"
	stdnet "net"
	"net/http"
	"net/textproto"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/web/internal/field"
	"github.com/percore/percore/web/internal/h1"
)

// sniffSize is what http.DetectContentType looks at.
const sniffSize = 512

// A standardWriter is the http.ResponseWriter of a standard handler. A short
// response stays in it until the handler returns, and costs the core no visit.
type standardWriter struct {
	call         *standardCall
	resp         *message
	header       http.Header
	trailers     []string // the names that the head declared
	buffered     *output
	left         int64 // of a Content-Length, or else negative
	maxBodyBytes int64
	status       int // zero before WriteHeader
	err          error
	sniff        bool // the head has yet to get a Content-Type
	begun        bool // the core has the head
	hijackable   bool
}

func (w *standardWriter) open(c *standardCall, x *exchange) {
	w.call, w.resp, w.header, w.left = c, &x.resp, http.Header{}, unknownLength
	w.maxBodyBytes, w.hijackable = x.peer.server.maxBodyBytes(), x.req.version != http2
	for _, f := range x.resp.header.Fields { // which a core handler in front has set
		w.header.Add(string(f.Name), string(f.Value))
	}
}

func (w *standardWriter) Header() http.Header { return w.header }

func (w *standardWriter) WriteHeader(status int) {
	if w.status != 0 || w.err != nil {
		return
	}
	checkStatus(status, 100, 999)
	w.copyHeader()
	if status < 200 && status != http.StatusSwitchingProtocols {
		_, _ = w.do(&WriteFuture{w: w.call.w, interim: status}) // the next write has the error
		return
	}
	w.status, w.resp.status = status, status
	_, typed := w.header["Content-Type"]
	w.sniff = !typed && w.header["Content-Encoding"] == nil
	if dates, ok := w.header["Date"]; ok && len(dates) == 0 {
		w.resp.header.Fields = append(w.resp.header.Fields, field.Field{Kind: field.Date, Hop: true})
	}
}

// copyHeader puts the header, as it is now, in the response.
func (w *standardWriter) copyHeader() {
	l := &w.resp.header
	l.Fields, w.trailers, w.left = l.Fields[:0], nil, unknownLength
	names := make([]string, 0, 16)
	for name := range w.header {
		if field.IsToken(name) { // which one with http.TrailerPrefix is not
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		for _, value := range w.header[name] {
			addField(l, name, value)
			w.noteField(&l.Fields[len(l.Fields)-1])
		}
	}
}

func (w *standardWriter) noteField(f *field.Field) {
	switch f.Kind {
	case field.ContentLength:
		if length, ok := field.ParseLength(f.Value); ok && w.left == unknownLength {
			w.left = length
		} else {
			f.Kind, f.Hop = field.Other, true // net/http drops it too
		}
	case field.Trailer:
		for name := range field.Items(f.Value) {
			w.trailers = append(w.trailers, textproto.CanonicalMIMEHeaderKey(string(name)))
		}
	}
}

// do has the core do a write. Its failure is permanent.
func (w *standardWriter) do(f future.Future[int]) (n int, err error) {
	if w.err == nil {
		n, w.err = w.call.do(poll.Out, f)
	}
	return n, w.err
}

// admit begins the response, and checks that size more bytes may be written.
func (w *standardWriter) admit(size int64) error {
	w.WriteHeader(http.StatusOK)
	switch {
	case w.err != nil:
		return w.err
	case size > 0 && !h1.HasBody(http.MethodGet, w.status):
		return http.ErrBodyNotAllowed
	case w.left >= 0 && size > w.left:
		return http.ErrContentLength
	case w.left >= 0:
		w.left -= size
	}
	return nil
}

func (w *standardWriter) buffer() *output {
	if w.buffered == nil {
		w.buffered = outputs.Get().(*output)
	}
	return w.buffered
}

func (w *standardWriter) Write(p []byte) (int, error) {
	if err := w.admit(int64(len(p))); err != nil {
		return 0, err
	}
	b := w.buffer()
	if len(b.bytes)+len(p) <= maxStaged {
		b.bytes = append(b.bytes, p...)
		return len(p), nil
	}
	return w.send(p, w.call.w.Write(p))
}

func (w *standardWriter) WriteString(s string) (int, error) {
	if w.err != nil || len(w.buffer().bytes)+len(s) > maxStaged {
		return w.Write([]byte(s))
	}
	if err := w.admit(int64(len(s))); err != nil {
		return 0, err
	}
	w.buffered.bytes = append(w.buffered.bytes, s...)
	return len(s), nil
}

// send has the core write what is buffered and then do next, whose bytes begin with more.
func (w *standardWriter) send(more []byte, next future.Future[int]) (int, error) {
	b := w.buffer()
	w.fixHead(more)
	n, err := w.do(future.Then(w.call.w.Write(b.bytes), func(int) future.Future[int] { return next }))
	b.bytes = b.bytes[:0]
	return n, err
}

// fixHead completes the head, which is the core's from then on.
func (w *standardWriter) fixHead(more []byte) {
	if w.begun {
		return
	}
	w.begun = true
	start := w.buffer().bytes
	if len(start) < sniffSize && len(more) > 0 {
		start = slices.Concat(start, more[:min(len(more), sniffSize)])
	}
	if w.sniff && len(start) > 0 {
		field.Add(&w.resp.header, "Content-Type", http.DetectContentType(start))
	}
}

func (w *standardWriter) Flush() { _ = w.FlushError() }

func (w *standardWriter) FlushError() error {
	if err := w.admit(0); err != nil || w.status == http.StatusSwitchingProtocols {
		return err // Hijack sends a 101
	}
	_, err := w.send(nil, w.call.w.Flush())
	return err
}

// ReadFrom sends a file, as http.ServeContent passes it, without reading it here.
func (w *standardWriter) ReadFrom(src io.Reader) (int64, error) {
	if limited, ok := src.(*io.LimitedReader); ok && w.status != 0 && !w.sniff && limited.N > maxStaged && limited.N <= w.left {
		if file, offset, ok := sendable(limited); ok {
			return w.sendFile(file, offset, limited)
		}
	}
	return io.Copy(struct{ io.Writer }{w}, src)
}

// sendable returns the file that r reads and its position, if it has all that r allows.
func sendable(r *io.LimitedReader) (file *os.File, offset int64, ok bool) {
	file, ok = r.R.(*os.File)
	if !ok {
		return nil, 0, false
	}
	info, err := file.Stat()
	if err == nil {
		offset, err = file.Seek(0, io.SeekCurrent)
	}
	return file, offset, err == nil && info.Mode().IsRegular() && r.N <= info.Size()-offset
}

func (w *standardWriter) sendFile(file *os.File, offset int64, r *io.LimitedReader) (int64, error) {
	if err := w.admit(r.N); err != nil {
		return 0, err
	}
	count := func(n int64, err error) (int, error) { return int(n), err }
	n, err := w.send(nil, future.Map(w.call.w.SendFile(file, offset, r.N), count))
	r.N -= int64(n)
	if err == nil {
		_, err = file.Seek(int64(n), io.SeekCurrent)
	}
	return int64(n), err
}

// CloseNotify is deprecated in net/http, but frameworks assert it without a check.
func (w *standardWriter) CloseNotify() (gone <-chan bool) {
	c := w.call
	c.tell(func() {
		if c.gone == nil {
			c.gone = make(chan bool, 1)
		}
		gone = c.gone
	})
	return gone
}

func (w *standardWriter) EnableFullDuplex() error { return nil }

func (w *standardWriter) SetReadDeadline(t time.Time) error { return w.setDeadline(poll.In, t) }

func (w *standardWriter) SetWriteDeadline(t time.Time) error { return w.setDeadline(poll.Out, t) }

func (w *standardWriter) setDeadline(dir poll.Dir, t time.Time) error {
	w.call.tell(func() { w.call.deadlines[dir] = t })
	return nil
}

func (w *standardWriter) Hijack() (stdnet.Conn, *bufio.ReadWriter, error) {
	if !w.hijackable {
		return nil, nil, fmt.Errorf("%w: an HTTP/2 connection cannot be hijacked", http.ErrNotSupported)
	}
	if len(w.buffer().bytes) > 0 {
		w.Flush()
	}
	var conn stdnet.Conn
	headWaits := w.status != 0 && !w.begun
	_, err := w.do(future.Async(func(a future.Awaiter) (int, error) {
		x := w.call.w.x
		if headWaits {
			x.switchProtocols(&x.resp)
		}
		taken, err := x.takeConn().Await(a)
		if err != nil {
			return 0, err
		}
		conn, err = taken.HandOff().Await(a)
		if err != nil {
			_ = taken.Reset() // it may be closed already
		}
		return 0, err
	}))
	if err != nil {
		return nil, nil, err
	}
	w.err = http.ErrHijacked
	return conn, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)), nil
}

// conclude is called on the handler's goroutine once it has returned.
func (w *standardWriter) conclude() {
	if w.admit(0) != nil {
		return
	}
	w.fixHead(nil)
	w.err = errHandlerOver
	for name, values := range w.header {
		plain, prefixed := strings.CutPrefix(name, http.TrailerPrefix)
		if (prefixed || slices.Contains(w.trailers, name)) && field.IsToken(plain) && field.KindOf(plain) == field.Other {
			for _, value := range values {
				addField(&w.resp.trailer, plain, value)
			}
		}
	}
	slices.SortStableFunc(w.resp.trailer.Fields, func(a, b field.Field) int { return slices.Compare(a.Name, b.Name) })
}

// finish writes what the handler has left, on the core.
func (w *standardWriter) finish(t *core.Task) error {
	switch {
	case w.err != errHandlerOver:
		return &Error{http.StatusInternalServerError, w.err}
	case w.status == http.StatusSwitchingProtocols:
		return fmt.Errorf("the handler answered %d and did not hijack the connection", w.status)
	}
	b := w.buffered
	w.buffered = nil
	_, err := w.call.w.Write(b.bytes).Await(t)
	b.bytes = b.bytes[:0]
	outputs.Put(b)
	return err
}
