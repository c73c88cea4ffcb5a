package web

import (
	"fmt"
	"net/http"
)

// A Response is a server's answer to a [Client] or a [ReverseProxy].
type Response struct {
	m     *message
	epoch uint32
	call  *call // nil unless it is the user's to close
}

func (r Response) message() *message { return r.m.at(r.epoch) }

// Status returns the status, such as 200.
func (r Response) Status() int { return r.message().status }

// SetStatus replaces the status. It panics unless that is from 200 to 999.
func (r Response) SetStatus(status int) {
	checkStatus(status, 200, 999)
	m := r.message()
	m.status, m.reason = status, nil
}

// Proto is like [Request.Proto].
func (r Response) Proto() string { return r.message().version.String() }

// Header returns the header fields.
func (r Response) Header() Header { return headerOf(&r.message().header) }

// Trailer returns the trailer fields, which are there once the body has ended.
func (r Response) Trailer() Header { return headerOf(&r.message().trailer) }

// ContentLength returns the length that the head states, or -1.
func (r Response) ContentLength() int64 { return r.message().length }

// Read is like [Request.Read]. A body that is cut gives an error, never io.EOF.
func (r Response) Read(p []byte) *ReadFuture { return &ReadFuture{m: r.m, epoch: r.epoch, p: p} }

// ReadAll is like [Request.ReadAll], with status 502 for a body past the limit.
func (r Response) ReadAll(limit int) *ReadAllFuture {
	tooLarge := &Error{http.StatusBadGateway, fmt.Errorf("the response's body is larger than %d bytes", limit)}
	return &ReadAllFuture{read: *r.Read(nil), limit: limit, tooLarge: tooLarge}
}

// SetBody is like [Request.SetBody].
func (r Response) SetBody(p []byte) { r.message().setBody(p) }

// Close ends a response that a Client yielded. It must be called on the core,
// when no read is pending. The connection is reused if the body was read to its
// end. Further calls do nothing, and so does a call in a ReverseProxy's hook or
// on the zero Response, which comes with an error.
func (r Response) Close() {
	if c := r.call; c != nil && r.m.header.Epoch == r.epoch {
		c.closeStream()
		c.end()
	}
}
