package net

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

// ErrTooLong is matched by the error of a ReadUntil that reaches its limit.
var ErrTooLong = errors.New("no delimiter within the limit")

// A SliceFuture is the future of bytes that stay in their connection's buffer.
// They are valid until the next read of any kind begins on that connection.
type SliceFuture struct {
	conn     *Conn
	size     int // to peek at, or the limit of a search
	searched int
	op       op
	search   bool
	delim    byte
}

// Peek returns a future of the next n bytes, which it leaves for the next read,
// also when it is cancelled or fails. Peek(1) merely waits for data. If the
// stream ends part of the way, it yields [io.ErrUnexpectedEOF].
//
// The connection buffers n bytes, so bound an n that comes from the peer.
func (c *Conn) Peek(n int) *SliceFuture { return &SliceFuture{conn: c, size: n} }

// ReadUntil returns a future of the bytes up to and including the next delim.
// It fails with [ErrTooLong] if that is more than limit bytes, and with
// [io.ErrUnexpectedEOF] if the stream ends part of the way. When it is cancelled
// or fails, what it has gathered stays for the next read.
func (c *Conn) ReadUntil(delim byte, limit int) *SliceFuture {
	return &SliceFuture{conn: c, size: limit, search: true, delim: delim}
}

// Buffered returns, without waiting, all that has been read ahead and not yet
// taken. It is valid as the result of Peek is.
func (c *Conn) Buffered() []byte {
	c.home.CheckCaller("a socket")
	return slices.Clip(c.ahead.bytes())
}

// Discard takes the first n of the Buffered bytes, and panics if there are fewer.
func (c *Conn) Discard(n int) {
	if held := len(c.Buffered()); !c.closed && (n < 0 || n > held) {
		panic(fmt.Sprintf("percore: Discard(%d) with %d bytes buffered: Peek at them first", n, held))
	}
	if !c.closed {
		c.ahead.consume(n)
	}
}

// Poll implements [future.Future].
func (f *SliceFuture) Poll(cx *future.Context) future.Poll[[]byte] {
	c := f.conn
	var p []byte
	err := c.enter(cx, &f.op, poll.In)
	switch {
	case err != nil:
	case f.size < 0:
		err = fmt.Errorf("negative count %d", f.size)
	case f.search:
		p, err = f.find(cx)
	default:
		if err = c.gather(cx, f.size); err == nil {
			p = c.ahead.bytes()[:f.size:f.size]
		}
	}
	return leave(&c.socket, cx, &f.op, poll.In, "read", p, err)
}

// Cancel implements [future.Future].
func (f *SliceFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *SliceFuture) Await(a future.Awaiter) ([]byte, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}

func (f *SliceFuture) find(cx *future.Context) ([]byte, error) {
	for c := f.conn; ; {
		held := c.ahead.bytes()
		held = held[:min(len(held), f.size)]
		f.searched = min(f.searched, len(held))
		if i := bytes.IndexByte(held[f.searched:], f.delim); i >= 0 {
			return c.ahead.consume(f.searched + i + 1), nil
		}
		f.searched = len(held)
		if f.searched == f.size {
			return nil, fmt.Errorf("%w of %d bytes", ErrTooLong, f.size)
		}
		if err := c.gather(cx, f.searched+1); err != nil {
			return nil, err
		}
	}
}

// gather reads ahead until c holds at least n bytes.
func (c *Conn) gather(cx *future.Context, n int) error {
	c.ahead.tidy(&c.home.Buffers)
	for len(c.ahead.bytes()) < n {
		b, err := c.receiveFresh()
		if err == io.EOF && !c.ahead.unused() {
			return io.ErrUnexpectedEOF
		}
		if err != nil {
			return err
		}
		c.ahead.extend(&c.home.Buffers, b)
		if len(c.ahead.bytes()) < n && !cx.Spend() {
			return poll.ErrWait
		}
	}
	return nil
}
