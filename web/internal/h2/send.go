package h2

import (
	"net/http"
	"slices"
	"strconv"

	"github.com/percore/percore/web/internal/field"
)

// A RequestHead is what a client sends beside the fields.
type RequestHead struct {
	Method string
	TLS    bool // the scheme is https
	// Authority is left out if it is empty. Host fields always are.
	Authority, Path []byte
}

// Entries of the static table.
const (
	staticGet   = markIndexed | 2
	staticPost  = markIndexed | 3
	staticRoot  = markIndexed | 4
	staticHTTP  = markIndexed | 6
	staticHTTPS = markIndexed | 7
	staticOK    = markIndexed | 8
)

// Request opens s, for which there must be [Conn.Room], with a request. The framing
// is never taken from the fields: length is stated unless it is negative. With
// end, the request has no body.
func (c *Conn) Request(s *Stream, head RequestHead, fields *field.List, length int64, end bool) {
	if c.Room() == 0 {
		panic("percore: no room for another HTTP/2 stream")
	}
	c.lastID = (c.lastID + 1) | 1
	c.open(s, c.lastID)
	s.bodiless = head.Method == http.MethodHead
	s.headSent = true

	start, out := c.beginBlock(fields)
	switch head.Method {
	case http.MethodGet:
		out = c.encoder.static(out, staticGet, nameMethod, http.MethodGet)
	case http.MethodPost:
		out = c.encoder.static(out, staticPost, nameMethod, http.MethodPost)
	default:
		out = c.encoder.known(out, nameMethod, []byte(head.Method))
	}
	if head.Method != http.MethodConnect {
		if head.TLS {
			out = c.encoder.static(out, staticHTTPS, nameScheme, "https")
		} else {
			out = c.encoder.static(out, staticHTTP, nameScheme, "http")
		}
		if string(head.Path) == "/" {
			out = c.encoder.static(out, staticRoot, namePath, "/")
		} else {
			out = c.encoder.known(out, namePath, head.Path)
		}
	}
	if len(head.Authority) > 0 {
		out = c.encoder.known(out, nameAuthority, head.Authority)
	}
	c.endBlock(s, start, c.appendFields(out, request, fields, length), end)
}

// Respond is like Request, for an interim or final response on a stream that is
// [Stream.Sending]. The status has three digits.
func (c *Conn) Respond(s *Stream, status int, fields *field.List, length int64, end bool) {
	if status >= 200 {
		s.headSent = true
		c.resets.earn(&resetRate, 1)
	}
	start, out := c.beginBlock(fields)
	if status == http.StatusOK {
		out = c.encoder.static(out, staticOK, nameStatus, "200")
	} else {
		digits := [...]byte{byte('0' + status/100), byte('0' + status/10%10), byte('0' + status%10)}
		out = c.encoder.known(out, nameStatus, digits[:])
	}
	c.endBlock(s, start, c.appendFields(out, response, fields, length), end)
}

// SendTrailers ends our message on a stream that is [Stream.Sending].
func (c *Conn) SendTrailers(s *Stream, fields *field.List) {
	start, out := c.beginBlock(fields)
	c.endBlock(s, start, c.appendFields(out, trailers, fields, -1), true)
}

// appendFields leaves out the fields that HTTP/2 forbids, or that came for one hop.
func (c *Conn) appendFields(out []byte, kind blockKind, l *field.List, length int64) []byte {
	for i := range l.Fields {
		switch f := &l.Fields[i]; {
		case f.Kind == field.TE:
			// This one goes on, since trailers do, and gRPC servers insist on it.
			if kind == request && field.HasItem(f.Value, "trailers") {
				out = c.encoder.known(out, nameTE, []byte("trailers"))
			}
		case f.Hop, f.Kind == field.ContentLength, f.Kind == field.Host && kind != response, forbidden(f.Kind, f.Name):
		default:
			out = c.encoder.field(out, f.Name, field.Trim(f.Value))
		}
	}
	if length >= 0 {
		var digits [20]byte
		out = c.encoder.known(out, nameLength, strconv.AppendInt(digits[:0], length, 10))
	}
	return out
}

// beginBlock leaves room for a frame's header at start.
func (c *Conn) beginBlock(fields *field.List) (start int, out []byte) {
	return len(c.Out), c.encoder.begin(appendHeader(c.Out, 0, frameHeaders, 0, 0), fields.Sensitive)
}

// endBlock makes frames of the block that follows the header at start.
func (c *Conn) endBlock(s *Stream, start int, out []byte, end bool) {
	if !s.sending {
		panic("percore: a head was sent on an HTTP/2 stream that has ended")
	}
	s.latest, s.batch = start, c.batch
	kind, flags := frameHeaders, uint8(0)
	if end {
		flags = flagEndStream
	}
	for len(out)-start-headerSize > maxPayload {
		appendHeader(out[:start], maxPayload, kind, flags, s.id)
		start += headerSize + maxPayload
		out = slices.Insert(out, start, make([]byte, headerSize)...)
		kind, flags = frameContinuation, 0
	}
	appendHeader(out[:start], len(out)-start-headerSize, kind, flags|flagEndHeaders, s.id)
	c.Out = out
	c.earn()
	if end {
		c.endSending(s)
	}
}

// Send takes as much of p as the windows allow, for a stream that is
// [Stream.Sending], and returns the count. With end, taking all of p ends the message.
func (c *Conn) Send(s *Stream, p []byte, end bool) int {
	if !s.sending {
		panic("percore: data was sent on an HTTP/2 stream that has ended")
	}
	n := min(len(p), c.Window(s))
	end = end && n == len(p)
	if n == 0 && !end {
		return 0
	}
	s.sendWindow -= n
	c.sendWindow -= n
	for p = p[:n]; len(p) > maxPayload; p = p[maxPayload:] {
		c.appendData(s, p[:maxPayload], 0)
	}
	if end {
		c.appendData(s, p, flagEndStream)
		c.endSending(s)
	} else {
		c.appendData(s, p, 0)
	}
	return n
}

// End ends our message on a stream that is [Stream.Sending], and whose final head
// was sent. It needs no frame of its own unless the latest has been taken.
func (c *Conn) End(s *Stream) {
	if s.batch != c.batch {
		c.Send(s, nil, true)
		return
	}
	c.Out[s.latest+flagsAt] |= flagEndStream
	c.endSending(s)
}

func (c *Conn) appendData(s *Stream, p []byte, flags uint8) {
	s.latest, s.batch = len(c.Out), c.batch
	c.Out = append(appendHeader(c.Out, len(p), frameData, flags, s.id), p...)
	c.earn()
	c.empties.earn(&emptyRate, len(p)/bytesPerEmpty)
}
