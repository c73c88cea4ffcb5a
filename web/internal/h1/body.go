package h1

import (
	"bytes"
	"io"
	"math"

	"github.com/percore/percore/web/internal/field"
)

const (
	// maxChunkLine bounds a chunk's size with its extensions.
	maxChunkLine = 1 << 10
	// maxTrailer bounds the trailer fields together.
	maxTrailer = 16 << 10
)

type bodyState uint8

const (
	ended     bodyState = iota
	inCounted           // left bytes, and then the end
	inEndless           // up to the end of the stream
	atSize
	inChunk // left bytes, and then atChunkEnd
	atChunkEnd
	atTrailer
)

// A Body separates a body's data from its framing. The zero Body has ended.
type Body struct {
	left    int64
	trailer Scanner
	state   bodyState
}

// NewBody returns the Body of a message whose Head has that Length.
func NewBody(length int64) Body {
	switch length {
	case 0:
		return Body{}
	case Chunked:
		return Body{state: atSize}
	case UntilClose:
		return Body{state: inEndless, left: math.MaxInt64}
	}
	return Body{state: inCounted, left: length}
}

// Ended reports whether all of the body has been taken.
func (b *Body) Ended() bool { return b.state == ended }

// Left returns how many bytes are to come, or -1 if that is not known.
func (b *Body) Left() int64 {
	if b.state > inCounted {
		return -1
	}
	return b.left
}

// Next looks at p, the bytes that have not been used. The caller must drop the
// first skip of them, which were framing. Data follows those; with none, the
// body has ended or more input is needed. Trailer fields go to l.
func (b *Body) Next(p []byte, l *field.List) (skip int, data []byte, err error) {
	for {
		var n int
		switch rest := p[skip:]; b.state {
		case ended:
		case inCounted, inEndless, inChunk:
			return skip, rest[:min(int64(len(rest)), b.left)], nil
		case atSize:
			n, err = b.readSize(rest)
		case atChunkEnd:
			n, err = b.readChunkEnd(rest)
		case atTrailer:
			n, err = b.readTrailer(rest, l)
		}
		if n == 0 {
			return skip, nil, err
		}
		skip += n
	}
}

// Take notes that the caller has used n bytes of data.
func (b *Body) Take(n int64) {
	b.left -= n
	switch {
	case b.left > 0:
	case b.state == inChunk:
		b.state = atChunkEnd
	case b.state == inCounted:
		b.state = ended
	}
}

// EndOfStream notes that no more input will come, and says if that cuts the body.
func (b *Body) EndOfStream() error {
	if b.state != inEndless && b.state != ended {
		return io.ErrUnexpectedEOF
	}
	*b = Body{}
	return nil
}

func (b *Body) readSize(p []byte) (int, error) {
	end := bytes.IndexByte(p[:min(len(p), maxChunkLine)], '\n')
	switch {
	case end < 0 && len(p) >= maxChunkLine:
		return 0, malformed("a chunk's size line is too long")
	case end < 0:
		return 0, nil
	case end == 0 || p[end-1] != '\r':
		return 0, errBareLF
	}
	line := field.Trim(p[:end-1])
	var size uint64
	digits := 0
	for ; digits < len(line); digits++ {
		digit, ok := HexDigit(p[digits])
		if !ok {
			break
		}
		size = size<<4 | uint64(digit)
	}
	if digits == 0 || digits > 16 || size > math.MaxInt64 || !areExtensions(line[digits:]) {
		return 0, malformed("a chunk's size is not a hexadecimal number")
	}
	b.left, b.state = int64(size), inChunk
	if size == 0 {
		b.state = atTrailer
	}
	return end + 1, nil
}

// areExtensions reports whether every parser would end the line where p ends,
// which an open quote leaves in doubt. Extensions are dropped, not understood.
func areExtensions(p []byte) bool {
	if len(p) > 0 && p[0] != ';' || field.ValueLen(p) < len(p) {
		return false
	}
	quoted := false
	for i := 0; i < len(p); i++ {
		switch {
		case p[i] == '"':
			quoted = !quoted
		case p[i] == '\\' && quoted:
			i++
		}
	}
	return !quoted
}

// HexDigit returns the value of c, if it is a hexadecimal digit.
func HexDigit(c byte) (value byte, ok bool) {
	if c-'0' <= 9 {
		return c - '0', true
	}
	letter := c | 0x20 - 'a'
	return letter + 10, letter < 6
}

func (b *Body) readChunkEnd(p []byte) (int, error) {
	switch {
	case !bytes.HasPrefix(crlf, p[:min(len(p), len(crlf))]):
		return 0, malformed("a chunk is longer than its size")
	case len(p) < len(crlf):
		return 0, nil
	}
	b.state = atSize
	return len(crlf), nil
}

func (b *Body) readTrailer(p []byte, l *field.List) (int, error) {
	if bytes.HasPrefix(p, crlf) {
		b.state = ended
		return len(crlf), nil
	}
	if bytes.HasPrefix(crlf, p) {
		return 0, nil
	}
	n, err := b.trailer.Scan(p, maxTrailer)
	switch {
	case err == error(errLineTooLong):
		return 0, errHeadTooLarge
	case err == errNotHTTP:
		return 0, malformed("a trailer's name is not a token")
	case n == 0:
		return 0, err
	}
	if err := parseFields(field.Keep(l, p[:n]), l); err != nil {
		return 0, err
	}
	// A recipient that merges trailers into the head must not be misled by them.
	l.Remove(func(f *field.Field) bool { return f.Kind != field.Other })
	b.state = ended
	return n, nil
}
