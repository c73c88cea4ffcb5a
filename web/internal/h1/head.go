// Package h1 is the syntax of HTTP/1.0 and 1.1 (RFC 9112). It does no I/O.
//
// It refuses whatever two parsers could read differently, even where the RFC
// lets a recipient mend it.
package h1

import (
	"bytes"
	"net/http"

	"github.com/percore/percore/web/internal/field"
)

// MaxLine is the length of the longest request line or status line.
const MaxLine = 16 << 10

// maxOptions bounds the names in Connection fields, each of which costs a search.
const maxOptions = 32

// An Error says what is wrong with a message.
type Error struct {
	// Status is the answer to a request that is wrong in this way.
	Status int
	Cause  string
}

// Error returns the cause.
func (e *Error) Error() string { return e.Cause }

func malformed(cause string) error { return &Error{http.StatusBadRequest, cause} }

var (
	errBareLF       = malformed("a line ends without CR LF")
	errLineTooLong  = &Error{http.StatusRequestURITooLong, "the first line is too long"}
	errHeadTooLarge = &Error{http.StatusRequestHeaderFieldsTooLarge, "the fields are too large"}
	errManyFields   = &Error{http.StatusRequestHeaderFieldsTooLarge, "there are too many fields"}
	errNotHTTP      = malformed("the first line is not HTTP")
	errVersion      = &Error{http.StatusHTTPVersionNotSupported, "the version is not HTTP/1.0 or 1.1"}
)

var crlf, emptyLine = []byte("\r\n"), []byte("\r\n\r\n")

// The lengths of a body that are no count.
const (
	Chunked    = -1
	UntilClose = -2
)

// A Head is what a first line and its fields say about a message.
type Head struct {
	Method, Target []byte // of a request
	Status         int    // of a response
	Reason         []byte

	// Length is that of the body on the wire: a count, Chunked or UntilClose.
	Length int64
	// Stated is the value of Content-Length, or -1.
	Stated int64

	Old      bool // the version is 1.0
	Close    bool // no message follows this one
	Upgrade  bool // it asks for another protocol, or switches to one
	Continue bool // the sender waits for 100 Continue
}

// A Scanner finds the end of a head that arrives in pieces, looking at each byte
// only once or twice. The zero Scanner stands at the start of a head.
type Scanner struct {
	scanned  int32
	pastLine bool
}

// Scan returns the size of the head with which p begins, or zero if it goes on
// beyond p. The next call's p must then begin with the same bytes.
func (s *Scanner) Scan(p []byte, limit int) (int, error) {
	p = p[:min(len(p), limit)]
	from := int(s.scanned)
	overlap := max(from-len(emptyLine)+1, 0)
	if i := bytes.Index(p[overlap:], emptyLine); i >= 0 {
		*s = Scanner{}
		return overlap + i + len(emptyLine), nil
	}
	// What cannot become a head is refused now, since its sender may be waiting.
	if start := p[:min(len(p), 3)]; field.TokenLen(start) == 0 && len(p) > 0 {
		return 0, errNotHTTP
	}
	for at := from; ; at++ {
		i := bytes.IndexByte(p[at:], '\n')
		if i < 0 {
			break
		}
		at += i
		if !s.pastLine && at > MaxLine {
			return 0, errLineTooLong
		}
		if p[at-1] != '\r' {
			return 0, errBareLF
		}
		s.pastLine = true
	}
	s.scanned = int32(len(p))
	switch {
	case !s.pastLine && (len(p) > MaxLine || len(p) == limit):
		return 0, errLineTooLong
	case len(p) == limit:
		return 0, errHeadTooLarge
	}
	return 0, nil
}

// split copies a head into l, and returns its first line and the rest.
func split(head []byte, l *field.List) (line, rest []byte, err error) {
	head = field.Keep(l, head)
	n := field.ValueLen(head)
	switch {
	case n >= MaxLine:
		return nil, nil, errLineTooLong
	case head[n] == '\n':
		return nil, nil, errBareLF
	case head[n] != '\r' || head[n+1] != '\n':
		return nil, nil, malformed("the first line has a control character")
	}
	return head[:n], head[n+2:], nil
}

func (h *Head) parseVersion(p []byte) error {
	switch {
	case len(p) != len("HTTP/1.1") || string(p[:5]) != "HTTP/" || p[5]-'0' > 9 || p[6] != '.' || p[7]-'0' > 9:
		return errNotHTTP
	case p[5] != '1':
		return errVersion
	}
	h.Old = p[7] == '0'
	return nil
}

// parseFields appends to l the fields of p, which lies in l's memory and ends
// with its first empty line.
func parseFields(p []byte, l *field.List) error {
	for len(p) > len(crlf) {
		colon := field.TokenLen(p)
		switch {
		case len(l.Fields) == field.MaxFields:
			return errManyFields
		case p[0] == ' ' || p[0] == '\t':
			return malformed("a field is folded over two lines")
		case p[0] == '\n':
			return errBareLF
		case colon == 0 || p[colon] != ':':
			return malformed("a field's name is not a token followed by a colon")
		}
		name := p[:colon:colon]
		p = p[colon+1:]
		end := field.ValueLen(p)
		switch {
		case p[end] == '\n':
			return errBareLF
		case p[end] != '\r' || p[end+1] != '\n':
			return malformed("a field's value has a control character")
		}
		kind := field.KindOf(name)
		l.Fields = append(l.Fields, field.Field{Name: name, Value: field.Trim(p[:end:end]), Kind: kind, Hop: kind.HopByHop()})
		p = p[end+len(crlf):]
	}
	return nil
}

// A census counts what a head's fields say about its framing.
type census struct {
	hosts, lengths, options         int
	chunked                         bool
	keepAlive, upgrading, protocols bool
}

// interpret reads the fields that the protocol acts on.
func (h *Head) interpret(l *field.List) (c census, err error) {
	h.Stated = -1
	for i := range l.Fields {
		switch f := &l.Fields[i]; f.Kind {
		case field.Host:
			c.hosts++
		case field.ContentLength:
			length, ok := field.ParseLength(f.Value)
			if !ok || c.lengths > 0 && length != h.Stated {
				return c, malformed("Content-Length is not one number")
			}
			h.Stated = length
			c.lengths++
		case field.TransferEncoding:
			if c.chunked || h.Old || !field.EqualFold(f.Value, "chunked") {
				return c, malformed("Transfer-Encoding is not chunked alone, in HTTP/1.1")
			}
			c.chunked = true
		case field.Connection:
			if err := h.readOptions(f.Value, l, &c); err != nil {
				return c, err
			}
		case field.Upgrade:
			c.protocols = len(f.Value) > 0
		case field.Expect:
			h.Continue = !h.Old && field.EqualFold(f.Value, "100-continue")
		}
	}
	if c.chunked && c.lengths > 0 {
		return c, malformed("there is both a Content-Length and a Transfer-Encoding")
	}
	h.Close = h.Close || h.Old && !c.keepAlive
	h.Upgrade = c.upgrading && c.protocols && !h.Old
	return c, nil
}

// readOptions reads a Connection field, and marks the fields that it names.
func (h *Head) readOptions(value []byte, l *field.List, c *census) error {
	for option := range field.Items(value) {
		c.options++
		switch {
		case c.options > maxOptions || !field.IsToken(option):
			return malformed("Connection is not a short list of names")
		case field.EqualFold(option, "keep-alive"):
			c.keepAlive = true
		case field.EqualFold(option, "close"):
			h.Close = true
		case field.EqualFold(option, "upgrade"):
			c.upgrading = true
		default:
			for i := range l.Fields {
				// Without its Host or its length, it would be another message.
				if f := &l.Fields[i]; f.Kind != field.Host && f.Kind != field.ContentLength && field.EqualFold(f.Name, option) {
					f.Hop = true
				}
			}
		}
	}
	return nil
}
