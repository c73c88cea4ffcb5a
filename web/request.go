package web

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/field"
)

// A Request is one that a [Server] received, or that [Client.NewRequest] made.
type Request struct {
	m     *message
	epoch uint32
}

func requestOf(m *message) Request { return Request{m, m.header.Epoch} }

func (r Request) message() *message { return r.m.at(r.epoch) }

// Method returns the method, such as "GET".
func (r Request) Method() string { return r.message().method }

// Proto returns the version in which the request came: "HTTP/1.0", "HTTP/1.1"
// or "HTTP/2.0".
func (r Request) Proto() string { return r.message().version.String() }

// Host returns the Host field, with its port if it has one.
func (r Request) Host() string { return string(r.message().host()) }

// AppendHost appends to p what Host would return.
func (r Request) AppendHost(p []byte) []byte { return append(p, r.message().host()...) }

// Target returns the target exactly as it was sent, such as "/a%20b?q=1".
// Decide what a request may do by its Path instead.
func (r Request) Target() string { return string(r.message().target) }

// AppendTarget appends to p what Target would return.
func (r Request) AppendTarget(p []byte) []byte { return append(p, r.message().target...) }

// SetTarget replaces the target. It fails unless target is an escaped path, with
// or without a query.
func (r Request) SetTarget(target string) error {
	m := r.message()
	if !strings.HasPrefix(target, "/") || strings.ContainsFunc(target, func(c rune) bool { return c <= ' ' || c == 0x7f || c == '#' }) {
		return fmt.Errorf("the target %q is not an escaped path", target)
	}
	m.target, m.path, m.route = field.Keep(&m.header, target), nil, nil
	return nil
}

// Path returns the target's path as routing sees it: unescaped, and then without
// empty segments and dot segments. That of "/a/%2e%2e//b/?q=1" is "/b/".
func (r Request) Path() string { return string(r.message().cleanPath()) }

// AppendPath appends to p what Path would return.
func (r Request) AppendPath(p []byte) []byte { return append(p, r.message().cleanPath()...) }

// Query returns what follows the target's question mark, for [net/url.ParseQuery].
func (r Request) Query() string {
	_, query := r.message().splitTarget()
	return strings.TrimPrefix(string(query), "?")
}

// Header returns the header fields, Host among them.
func (r Request) Header() Header { return headerOf(&r.message().header) }

// Trailer returns the trailer fields, which are there once the body has ended.
func (r Request) Trailer() Header { return headerOf(&r.message().trailer) }

// ContentLength returns the length of the body, or -1 if that is not known.
func (r Request) ContentLength() int64 {
	if m := r.message(); !m.bodiless {
		return m.length
	}
	return 0
}

// Upgrade returns the protocols that an HTTP/1.1 client asks to switch to, such
// as "websocket", or "". See [ResponseWriter.Upgrade].
func (r Request) Upgrade() string {
	if m := r.message(); m.upgrade {
		return r.Header().Get("Upgrade")
	}
	return ""
}

// Read returns a future that waits for the body, copies up to len(p) bytes of it
// to p and yields their count, or [io.EOF] at its end. A client that waits for
// 100 Continue is sent that first. Cancelling it leaves every byte for the next
// read. If the client is at fault, the error is an [*Error].
func (r Request) Read(p []byte) *ReadFuture { return &ReadFuture{m: r.m, epoch: r.epoch, p: p} }

// ReadAll returns a future of the rest of the body. If that is more than limit
// bytes, it fails with an [*Error] of status 413. When it fails or is cancelled,
// it yields what it had read.
func (r Request) ReadAll(limit int) *ReadAllFuture {
	tooLarge := &Error{http.StatusRequestEntityTooLarge, errBodyTooLarge}
	return &ReadAllFuture{read: *r.Read(nil), limit: limit, tooLarge: tooLarge}
}

// SetBody makes p the body that is read or sent, in place of any other. It is
// how a hook passes on a body that it has read. The caller must not change p.
func (r Request) SetBody(p []byte) { r.message().setBody(p) }

// SetBodyFunc is like SetBody, for a body that is streamed by calls of read, which
// behaves as an [io.Reader] does but awaits. Length is -1 if it is not known. A
// trailer may be set until read returns [io.EOF].
func (r Request) SetBodyFunc(length int64, read func(t *core.Task, p []byte) (int, error)) {
	m := r.message()
	m.body, m.length, m.taken, m.bodiless = &producedBody{read: read, left: max(length, unknownLength)}, max(length, unknownLength), 0, length == 0
}

// SetTag attaches a value to the request, for a later hook or its [Record].
func (r Request) SetTag(tag any) { r.message().tag = tag }

// Tag returns what SetTag attached, or nil.
func (r Request) Tag() any { return r.message().tag }

// RemoteAddr returns the client's address. It is nil if no Server received r.
func (r Request) RemoteAddr() net.Addr { return r.peer().Remote }

// LocalAddr returns the address that the client connected to, or nil likewise.
func (r Request) LocalAddr() net.Addr { return r.peer().Local }

// TLS returns the state of the client's connection, or nil if that is in clear
// text. The caller must not modify it.
func (r Request) TLS() *tls.ConnectionState { return r.peer().TLS }

func (r Request) peer() ConnInfo {
	if x := r.message().exchange; x != nil {
		return x.peer.ConnInfo
	}
	return ConnInfo{}
}
