package web

import (
	"errors"
	"net/http"

	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/field"
)

// A version is a version of HTTP.
type version uint8

const (
	http11 version = iota
	http10
	http2
)

func (v version) String() string { return [...]string{"HTTP/1.1", "HTTP/1.0", "HTTP/2.0"}[v] }

// unknownLength is the length of a message that states none.
const unknownLength = -1

// A message is a request or a response, in terms that fit every version. Its
// slices lie in the memory of header.
type message struct {
	// header has a request's authority as its Host field. Its Epoch is the message's.
	header field.List
	// trailer is complete when the body has ended.
	trailer field.List
	particulars
}

// particulars is the part of a message that is cleared for the next.
type particulars struct {
	method string // of a request
	target []byte // as it was sent, in any of the forms of HTTP/1.1
	status int    // of a response
	reason []byte // nil for the usual one

	// length is what Content-Length says or is to say, or unknownLength.
	length int64
	// body is where the body is read from. It is nil for one that is written.
	body source
	// taken counts the bytes consumed from body.
	taken int64

	version  version
	bodiless bool // nothing follows the head, whatever length says
	upgrade  bool // it asks for another protocol, or switches to one
	expects  bool // its sender waits for 100 Continue, and has had none
	last     bool // its sender closes the connection after it
	reading  bool // a read of the body is pending

	exchange *exchange // of a request that a Server received
	upstream *Upstream // of a request that a Client made
	tag      any       // the user's

	path      []byte // cleaned from target on demand
	route     *route // that a Mux chose
	forwarded bool   // header has this proxy's X-Forwarded fields
}

func (m *message) reset() {
	m.header.Reset()
	m.trailer.Reset()
	m.particulars = particulars{length: unknownLength}
}

// at returns m, and panics if it has been reused since epoch.
func (m *message) at(epoch uint32) *message {
	if m == nil || m.header.Epoch != epoch {
		panic(usedLate)
	}
	return m
}

func (m *message) host() []byte {
	if f := m.header.First(field.Host); f != nil {
		return f.Value
	}
	return nil
}

// peek and consume are those of m's body, with the count kept.
func (m *message) peek(cx *future.Context) ([]byte, error) { return m.body.peek(cx) }

func (m *message) consume(n int) {
	m.taken += int64(n)
	m.body.consume(n)
	if _, replaced := m.body.(*wholeBody); !replaced {
		m.expects = false
	}
}

// methodName returns method as a string, without allocating for the usual ones.
func methodName(method []byte) string {
	for _, name := range [...]string{
		http.MethodGet, http.MethodPost, http.MethodHead, http.MethodPut, http.MethodDelete,
		http.MethodOptions, http.MethodPatch, http.MethodConnect, http.MethodTrace,
	} {
		if string(method) == name {
			return name
		}
	}
	return string(method)
}

// idempotent reports whether a request with method may be sent twice (RFC 9110, 9.2.2).
func idempotent(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}

// errWait means that a call cannot finish yet, and has registered its waker. The
// call is to be repeated, or may be abandoned. Different tasks of one core may
// use a stream's source and its sink.
var errWait = errors.New("the operation would wait")

// A source is a body that is being received.
type source interface {
	// peek returns the next bytes, at least one. They are valid until consume or
	// the end of the poll. At the end of the body the error is io.EOF, and the
	// trailer is in the message. Any error but errWait is permanent.
	peek(cx *future.Context) ([]byte, error)
	// consume takes the first n of the bytes that peek has just returned.
	consume(n int)
}

// A sink is a message that is being sent, from its head on. It holds a bounded
// number of bytes. Any error but errWait is permanent.
type sink interface {
	// write copies some of p, which is not empty. If it has no room, it flushes
	// and returns errWait. The caller keeps within the head's length.
	write(cx *future.Context, p []byte) (int, error)
	// end completes the message, even a bodiless one. It drops a trailer that
	// the framing cannot carry.
	end(trailer *field.List)
	// flush returns nil once all that the sink was given has left it.
	flush(cx *future.Context) error
}

// A serverStream is a server's side of one request and its response. Whatever
// it holds when its task's poll ends is sent without a call of flush.
type serverStream interface {
	source
	sink
	// sendInterim sends resp, whose status is 1xx, unless the client could not
	// understand it. It does not keep resp, and neither does sendHead.
	sendInterim(resp *message)
	// sendHead begins the final response.
	sendHead(resp *message)
	// hijack gives up the connection, once all has been flushed.
	hijack(cx *future.Context) (*net.Conn, error)
}

// A clientStream is a client's side of one request, whose head it has been given.
type clientStream interface {
	source
	sink
	// response fills resp, which has been reset, with the next head, interim or
	// final. It sets no limit on the wait. An error may match errUnanswered or
	// errUnprocessed.
	response(cx *future.Context, resp *message) error
	// hijack gives up the connection, after a 101.
	hijack(cx *future.Context) (*net.Conn, error)
	// close ends the stream in whatever state it is, so that a request that is
	// incomplete looks cut. No method may follow.
	close()
}

var (
	// errUnanswered means that a connection failed before any of the answer came.
	errUnanswered = errors.New("the server closed the connection without an answer")
	// errUnprocessed means that the server is sure not to have acted on a request.
	errUnprocessed = errors.New("the server did not take the request")
)
