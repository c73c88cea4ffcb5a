package net

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

// ErrFrameTooLong is matched by the error for a frame beyond its [Framing]'s limit.
var ErrFrameTooLong = errors.New("frame too long")

// A Prefix is a way to write the length of a frame's body.
type Prefix uint8

// The prefixes.
const (
	BigEndian32    Prefix = iota // four bytes, as in Kafka and Thrift
	BigEndian16                  // two bytes, as in DNS over TCP
	LittleEndian32               // four bytes, the least significant first
	Uvarint                      // as in [binary.AppendUvarint], and in streams of protocol buffers
)

const defaultFrameLimit = 4 << 20

// A Framing describes messages that each follow their length. The zero Framing
// has a prefix of four big-endian bytes and a limit of 4 MiB.
type Framing struct {
	// Prefix is the form of the length, which does not count itself.
	Prefix Prefix
	// Limit is the size of the longest body, for reading and for writing.
	Limit int
}

// limit returns the size of the longest body that f allows and its prefix can express.
func (f Framing) limit() (uint64, error) {
	if f.Limit < 0 || f.Prefix > Uvarint {
		return 0, fmt.Errorf("invalid Framing: Prefix %d, Limit %d", f.Prefix, f.Limit)
	}
	longest := [...]uint64{
		BigEndian32: math.MaxUint32, BigEndian16: math.MaxUint16, LittleEndian32: math.MaxUint32,
		Uvarint: math.MaxInt - binary.MaxVarintLen64,
	}
	return min(uint64(cmp.Or(f.Limit, defaultFrameLimit)), longest[f.Prefix]), nil
}

func (f Framing) check(size uint64) error {
	limit, err := f.limit()
	if err == nil && size > limit {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrFrameTooLong, size, limit)
	}
	return err
}

// decode returns the size that held begins with, and the width of that prefix,
// which is zero if it has not all arrived.
func (p Prefix) decode(held []byte) (size uint64, width int) {
	switch {
	case p == BigEndian32 && len(held) >= 4:
		return uint64(binary.BigEndian.Uint32(held)), 4
	case p == BigEndian16 && len(held) >= 2:
		return uint64(binary.BigEndian.Uint16(held)), 2
	case p == LittleEndian32 && len(held) >= 4:
		return uint64(binary.LittleEndian.Uint32(held)), 4
	case p == Uvarint:
		size, width = binary.Uvarint(held)
		if width < 0 || width == 0 && len(held) >= binary.MaxVarintLen64 {
			return math.MaxUint64, binary.MaxVarintLen64
		}
	}
	return size, width
}

func (p Prefix) append(to []byte, size int) []byte {
	switch p {
	case BigEndian32:
		return binary.BigEndian.AppendUint32(to, uint32(size))
	case BigEndian16:
		return binary.BigEndian.AppendUint16(to, uint16(size))
	case LittleEndian32:
		return binary.LittleEndian.AppendUint32(to, uint32(size))
	}
	return binary.AppendUvarint(to, uint64(size))
}

// Write returns a future that gives w the frame with this body, as one message:
// see [Writer.Write]. If it fails or is cancelled, no part of the frame is sent.
func (f Framing) Write(w *Writer, body []byte) *WriterFuture {
	return &WriterFuture{writer: w, p: body, framing: f, framed: true}
}

// A FrameFuture is the future of [Framing.Read].
type FrameFuture struct {
	conn    *Conn
	framing Framing
	op      op
}

// Read returns a future of the body of conn's next frame, which is valid until the
// next read of any kind begins on conn. It yields [io.EOF] if the stream ends
// between frames, and [io.ErrUnexpectedEOF] within one.
//
// A frame beyond the limit is refused with [ErrFrameTooLong] as soon as its prefix
// has come, and memory is spent only on bytes that have. When Read is cancelled or
// fails, it has taken nothing, not even the prefix.
func (f Framing) Read(conn *Conn) *FrameFuture { return &FrameFuture{conn: conn, framing: f} }

// Poll implements [future.Future].
func (f *FrameFuture) Poll(cx *future.Context) future.Poll[[]byte] {
	c := f.conn
	var body []byte
	err := c.enter(cx, &f.op, poll.In)
	if err == nil {
		body, err = f.read(cx)
	}
	return leave(&c.socket, cx, &f.op, poll.In, "read", body, err)
}

// Cancel implements [future.Future].
func (f *FrameFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *FrameFuture) Await(a future.Awaiter) ([]byte, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}

func (f *FrameFuture) read(cx *future.Context) ([]byte, error) {
	c := f.conn
	for {
		held := c.ahead.bytes()
		size, width := f.framing.Prefix.decode(held)
		if err := f.framing.check(size); err != nil {
			return nil, err
		}
		need := width + int(size)
		if width == 0 {
			need = len(held) + 1
		}
		if need <= len(held) {
			return c.ahead.consume(need)[width:], nil
		}
		if err := c.gather(cx, need); err != nil {
			return nil, err
		}
	}
}
