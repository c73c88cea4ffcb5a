package web

import (
	"context"
	"errors"
	"io"
	stdnet "net"
	"net/http"
	"net/textproto"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/web/internal/field"
)

// requestParts holds what an http.Request points to, to save allocations.
type requestParts struct {
	ctx    serverContext
	url    url.URL
	values [12]string
}

// A serverContext is the root of a request's context.
type serverContext struct{ local stdnet.Addr }

// someServer tells a handler that its panics are caught. Without one,
// httputil.ReverseProxy would let a cut body look whole.
var someServer = new(http.Server)

func (*serverContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*serverContext) Done() <-chan struct{}       { return nil }
func (*serverContext) Err() error                  { return nil }

func (c *serverContext) Value(key any) any {
	switch key {
	case http.ServerContextKey:
		return someServer
	case http.LocalAddrContextKey:
		return c.local
	}
	return nil
}

// prepare makes the arguments of the handler, which share no memory with x.
func (c *standardCall) prepare(x *exchange) error {
	m := &x.req
	text := copyHead(m)
	r := http.Request{
		Method: m.method, RequestURI: text[:len(m.target)], Proto: m.version.String(), ProtoMajor: 1, ProtoMinor: 1,
		Body: http.NoBody, Close: m.last, RemoteAddr: x.peer.remoteText(), TLS: x.peer.TLS,
	}
	switch m.version {
	case http10:
		r.ProtoMinor = 0
	case http2:
		r.ProtoMajor, r.ProtoMinor = 2, 0
	}
	if err := c.setURL(&r); err != nil {
		return &Error{http.StatusBadRequest, err}
	}
	c.setHeader(&r, m, text[len(m.target):])
	if !m.bodiless {
		c.body.call = c
		r.Body, r.ContentLength = &c.body, m.length
		if m.length == unknownLength && m.version != http2 {
			r.TransferEncoding = []string{"chunked"}
		}
	}
	c.parts.ctx.local = x.peer.Local
	ctx, cancel := context.WithCancel(&c.parts.ctx)
	c.request, c.endCtx = r.WithContext(ctx), cancel
	for name, value := range m.pathValues {
		c.request.SetPathValue(name, string(value))
	}
	c.body.trailer = r.Trailer
	c.writer.open(c, x)
	return nil
}

// copyHead returns m's target and then each name, in canonical form, and value.
func copyHead(m *message) string {
	scratch := outputs.Get().(*output)
	p := append(scratch.bytes, m.target...)
	for i := range m.header.Fields {
		f := &m.header.Fields[i]
		start := len(p)
		p = append(append(p, f.Name...), f.Value...)
		canonicalize(p[start:][:len(f.Name)])
	}
	text := string(p)
	scratch.bytes = p[:0]
	outputs.Put(scratch)
	return text
}

// canonicalize is textproto.CanonicalMIMEHeaderKey, in place.
func canonicalize(name []byte) {
	upper := true
	for i, c := range name {
		c = field.Lower(c)
		if upper && c-'a' < 26 {
			c -= 'a' - 'A'
		}
		name[i], upper = c, c == '-'
	}
}

func (c *standardCall) setURL(r *http.Request) (err error) {
	path, query, _ := strings.Cut(r.RequestURI, "?")
	switch {
	case r.Method == http.MethodConnect:
		c.parts.url.Host = r.RequestURI
	case isPlainPath(path) && !strings.HasSuffix(r.RequestURI, "?"):
		c.parts.url.Path, c.parts.url.RawQuery = path, query
	default:
		r.URL, err = url.ParseRequestURI(r.RequestURI)
		return err
	}
	r.URL = &c.parts.url
	return nil
}

// isPlainPath reports whether path is the same escaped and unescaped.
func isPlainPath(path string) bool {
	for i := range len(path) {
		if c := path[i]; field.Lower(c)-'a' >= 26 && (c < '-' || c > '9') && c != '_' {
			return false
		}
	}
	return strings.HasPrefix(path, "/")
}

// setHeader fills r from the fields of m, whose copies are text.
func (c *standardCall) setHeader(r *http.Request, m *message, text string) {
	r.Header = make(http.Header, len(m.header.Fields))
	values := c.parts.values[:]
	if len(m.header.Fields) > len(values) {
		values = make([]string, len(m.header.Fields))
	}
	for i := range m.header.Fields {
		f := &m.header.Fields[i]
		name, value := text[:len(f.Name)], text[len(f.Name):][:len(f.Value)]
		text = text[len(name)+len(value):]
		switch earlier := r.Header[name]; {
		case f.Kind == field.Host:
			r.Host = value
		case f.Kind == field.TransferEncoding:
		case f.Kind == field.Trailer && !m.bodiless:
			declareTrailers(r, f.Value)
		case earlier != nil:
			r.Header[name] = append(earlier, value)
		default:
			values[i] = value
			r.Header[name] = values[i : i+1 : i+1]
		}
	}
}

func declareTrailers(r *http.Request, names []byte) {
	if r.Trailer == nil {
		r.Trailer = http.Header{}
	}
	for name := range field.Items(names) {
		r.Trailer[textproto.CanonicalMIMEHeaderKey(string(name))] = nil
	}
}

// A standardBody is the Body of a standard handler's request.
type standardBody struct {
	call    *standardCall
	trailer http.Header // of the request, if that declared any
	ended   atomic.Bool
	closed  atomic.Bool
}

func (b *standardBody) Read(p []byte) (int, error) {
	switch {
	case b.ended.Load():
		return 0, io.EOF
	case b.closed.Load():
		return 0, http.ErrBodyReadAfterClose
	case len(p) == 0:
		return 0, nil
	}
	n, err := b.call.do(poll.In, b.fill(p))
	switch {
	case err == io.EOF:
		b.ended.Store(true)
	case err == errHandlerOver:
		err = http.ErrBodyReadAfterClose
	case errors.Is(err, errBodyTooLarge):
		err = &http.MaxBytesError{Limit: b.call.writer.maxBodyBytes}
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// fill returns a future that reads as much as has arrived, and the end if that
// follows, because each operation costs two wake-ups.
func (b *standardBody) fill(p []byte) future.Future[int] {
	r := Request{&b.call.w.x.req, b.call.w.epoch}
	read := r.Read(p)
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[int] {
		if cancelled {
			read.Cancel()
		}
		result := read.Poll(cx)
		for result.Ready && result.Err == nil {
			data, err := r.m.peek(cx)
			if err == io.EOF {
				result.Err = err
			}
			n := copy(p[result.Value:], data)
			if n == 0 {
				break
			}
			r.m.consume(n)
			result.Value += n
		}
		if result.Err == io.EOF {
			b.passTrailer(r.Trailer())
		}
		return result
	})
}

func (b *standardBody) passTrailer(trailer Header) {
	for name, value := range trailer.All() {
		if b.trailer == nil {
			b.trailer = http.Header{}
			b.call.request.Trailer = b.trailer
		}
		b.trailer.Add(name, value)
	}
}

func (b *standardBody) Close() error {
	b.closed.Store(true)
	return nil
}
