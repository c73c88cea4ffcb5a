// Package sni finds the server name in a TLS ClientHello without consuming it,
// so that a connection can be routed and then relayed untouched.
package sni

import (
	"errors"
	"fmt"
	"strings"
)

// MaxSize is the most bytes a ClientHello may take, record headers included.
const MaxSize = 64 << 10

// The errors of Parse, to be matched with [errors.Is].
var (
	ErrNotTLS    = errors.New("not a TLS handshake")
	ErrMalformed = errors.New("malformed TLS ClientHello")
	ErrTooLarge  = fmt.Errorf("TLS ClientHello is larger than %d bytes", MaxSize)
)

const (
	recordHeaderLen  = 5
	messageHeaderLen = 4
	maxRecordLen     = 16 << 10
	maxNameLen       = 255

	recordHandshake     = 22
	versionMajor        = 3
	messageClientHello  = 1
	extensionServerName = 0
	nameTypeHost        = 0
)

// Parse examines b, the first bytes of a connection. It keeps no state and
// neither changes nor retains b.
//
// If need is positive, call again with at least need bytes in all. Need is more
// than len(b), at most MaxSize, and never past the end of a valid hello, so
// waiting for it cannot stall a client that waits for the server.
//
// Otherwise name is the server name in lower case without a trailing dot, or
// empty if the client sent none. It holds only printable ASCII.
func Parse(b []byte) (name string, need int, err error) {
	size, need, err := measure(b)
	switch {
	case need > MaxSize:
		return "", 0, ErrTooLarge
	case need > 0 || err != nil:
		return "", need, err
	}
	name, err = serverName(assemble(b, size)[messageHeaderLen:])
	return name, 0, err
}

// measure walks the records and returns the size of the handshake message once
// all of it is in b. It copies nothing, so a hello that trickles in stays cheap.
func measure(b []byte) (size, need int, err error) {
	switch {
	case len(b) == 0:
		return 0, 1, nil
	case b[0] != recordHandshake, len(b) > 1 && b[1] != versionMajor:
		return 0, 0, ErrNotTLS
	}
	var header [messageHeaderLen]byte // may itself span records
	size = len(header)
	for pos, have := 0, 0; ; {
		start := pos + recordHeaderLen
		end := start + size - have // where the hello ends if no further record is begun
		if start > len(b) || end > MaxSize {
			return 0, end, nil
		}
		n := number(b[pos+3 : start])
		if b[pos] != recordHandshake {
			return 0, 0, malformed("interrupted by another kind of record")
		}
		if n == 0 || n > maxRecordLen {
			return 0, 0, malformed("record length out of range")
		}
		fragment := b[start:min(start+n, len(b))]
		if have < len(header) && have+copy(header[have:], fragment) == len(header) {
			if header[0] != messageClientHello {
				return 0, 0, malformed("another handshake message comes first")
			}
			size += number(header[1:])
			end = start + size - have
		}
		have += len(fragment)
		switch {
		case end > MaxSize, have < size && len(fragment) < n:
			return 0, end, nil
		case have >= size:
			return size, 0, nil
		}
		pos = start + n
	}
}

// assemble returns the first size bytes of the records that measure accepted.
func assemble(b []byte, size int) []byte {
	if number(b[3:recordHeaderLen]) >= size {
		return b[recordHeaderLen:][:size]
	}
	message := make([]byte, 0, size)
	for len(message) < size {
		n := min(number(b[3:recordHeaderLen]), size-len(message))
		message = append(message, b[recordHeaderLen:][:n]...)
		b = b[recordHeaderLen+n:]
	}
	return message
}

// serverName reads the body of a ClientHello (RFC 8446, section 4.1.2).
func serverName(body []byte) (string, error) {
	hello := cursor{rest: body}
	hello.take(2 + 32) // version, random
	hello.vector(1)    // session ID
	hello.vector(2)    // cipher suites
	hello.vector(1)    // compression methods
	if hello.exhausted() {
		return "", nil // extensions are optional before TLS 1.3
	}
	extensions := cursor{rest: hello.vector(2)}
	if !hello.exhausted() {
		return "", malformed("field lengths do not add up")
	}
	var host []byte
	for len(extensions.rest) > 0 {
		kind, data := number(extensions.take(2)), cursor{rest: extensions.vector(2)}
		if extensions.overrun {
			return "", malformed("extension lengths do not add up")
		}
		if kind != extensionServerName {
			continue
		}
		for names := (cursor{rest: data.vector(2)}); len(names.rest) > 0; {
			nameType, name := number(names.take(1)), names.vector(2)
			switch {
			case len(name) == 0:
				return "", malformed("empty or truncated server name")
			case nameType != nameTypeHost:
			case host != nil:
				// The upstream might believe the one that did not choose the route.
				return "", malformed("more than one server name")
			default:
				host = name
			}
		}
		if !data.exhausted() {
			return "", malformed("server name lengths do not add up")
		}
	}
	return normalize(string(host))
}

func normalize(host string) (string, error) {
	if len(host) > maxNameLen {
		return "", malformed("server name is too long")
	}
	if strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", malformed("server name is not printable ASCII")
	}
	return strings.ToLower(strings.TrimSuffix(host, ".")), nil
}

func malformed(cause string) error { return fmt.Errorf("%w: %s", ErrMalformed, cause) }

// A cursor reads TLS fields. Reading past the end empties it and sets overrun,
// so that a run of reads needs one check.
type cursor struct {
	rest    []byte
	overrun bool
}

func (c *cursor) take(n int) []byte {
	if n > len(c.rest) {
		*c = cursor{overrun: true}
		return nil
	}
	field := c.rest[:n]
	c.rest = c.rest[n:]
	return field
}

// vector reads a field that is preceded by its length in width bytes.
func (c *cursor) vector(width int) []byte { return c.take(number(c.take(width))) }

// exhausted reports whether the reads took exactly the bytes there were.
func (c *cursor) exhausted() bool { return len(c.rest) == 0 && !c.overrun }

// number decodes a big-endian integer of up to three bytes.
func number(b []byte) (n int) {
	for _, c := range b {
		n = n<<8 | int(c)
	}
	return n
}
