package net

import (
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
	"github.com/percore/percore/internal/reactor"
)

// A ReadFuture is the future of a read into the caller's memory.
type ReadFuture struct {
	conn *Conn
	p    []byte
	op   op
	full bool
}

// Read returns a future that waits for data, copies up to len(p) bytes to p and
// yields their count, or [io.EOF] at the end of the stream. Cancelling it leaves
// every byte for the next read.
func (c *Conn) Read(p []byte) *ReadFuture { return &ReadFuture{conn: c, p: p} }

// ReadFull is like Read, but waits until it can fill p, and takes nothing unless
// it can: when it is cancelled or fails, what it has gathered stays for the next
// read. If the stream ends part of the way, it yields [io.ErrUnexpectedEOF].
func (c *Conn) ReadFull(p []byte) *ReadFuture { return &ReadFuture{conn: c, p: p, full: true} }

// Poll implements [future.Future].
func (f *ReadFuture) Poll(cx *future.Context) future.Poll[int] { return pollOf(f.attempt(cx)) }

func (f *ReadFuture) attempt(cx *future.Context) (int, error) {
	c, n := f.conn, 0
	err := c.enter(cx, &f.op, poll.In)
	if err == nil && f.full {
		err = c.gather(cx, len(f.p))
	}
	if err == nil && len(f.p) > 0 {
		n, err = c.read(f.p)
	}
	return n, c.conclude(cx, &f.op, poll.In, "read", err)
}

// Cancel implements [future.Future].
func (f *ReadFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *ReadFuture) Await(a future.Awaiter) (int, error) {
	r := coro.Redeem(a)
	for {
		n, err := f.attempt(f.op.heed(r))
		if err == nil {
			return n, nil
		}
		if !isWait(err) {
			payForFailure(r)
			return n, err
		}
		r.Suspend()
	}
}

func (c *Conn) read(p []byte) (int, error) {
	if !c.ahead.unused() {
		n := copy(p, c.ahead.bytes())
		c.ahead.consume(n)
		c.ahead.tidy(&c.home.Buffers)
		if n > 0 {
			return n, nil
		}
	}
	if c.layer != nil {
		return c.layer.Read(p)
	}
	return c.fd.Read(p)
}

// A Buffer is received data that is on loan from its core's pool.
type Buffer struct {
	buf  *bufpool.Buffer
	home *reactor.Reactor
	loan uint32
}

// Bytes returns the data, which may be changed, until Release.
func (b Buffer) Bytes() []byte {
	if b.buf == nil {
		return nil
	}
	b.check()
	return b.buf.Bytes()
}

// Release ends the loan. It must be called once, on the core, when no write of
// the bytes is pending. On the zero Buffer, which comes with an error, it does
// nothing.
func (b Buffer) Release() {
	if b.buf != nil {
		b.home.CheckCaller("a received Buffer")
		b.check()
		b.home.Buffers.Put(b.buf)
	}
}

func (b Buffer) check() {
	if b.buf.Loans != b.loan {
		panic("percore: a Buffer was used after its Release")
	}
}

// A ReceiveFuture is the future of [Conn.Receive].
type ReceiveFuture struct {
	conn *Conn
	op   op
}

// Receive is like Read, but lends the buffer in which the bytes arrived, with
// up to 16 KiB of them. It saves a copy, and a buffer for each idle connection.
// Cancelling it leaves every byte for the next read.
func (c *Conn) Receive() *ReceiveFuture { return &ReceiveFuture{conn: c} }

// Poll implements [future.Future].
func (f *ReceiveFuture) Poll(cx *future.Context) future.Poll[Buffer] { return pollOf(f.attempt(cx)) }

func (f *ReceiveFuture) attempt(cx *future.Context) (loan Buffer, err error) {
	c := f.conn
	err = c.enter(cx, &f.op, poll.In)
	switch {
	case err != nil:
	case !c.bare():
		loan.buf, err = c.receive()
	case c.fd.Silent():
		err = poll.ErrWait
	default:
		loan.buf, err = c.fd.Receive()
	}
	if err == nil {
		loan.home, loan.loan = c.home, loan.buf.Loans
	}
	return loan, c.conclude(cx, &f.op, poll.In, "read", err)
}

// Cancel implements [future.Future].
func (f *ReceiveFuture) Cancel() { f.op.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *ReceiveFuture) Await(a future.Awaiter) (Buffer, error) {
	r := coro.Redeem(a)
	for {
		loan, err := f.attempt(f.op.heed(r))
		if err == nil {
			return loan, nil
		}
		if !isWait(err) {
			payForFailure(r)
			return loan, err
		}
		r.Suspend()
	}
}

func (c *Conn) receive() (*bufpool.Buffer, error) {
	if !c.ahead.unused() {
		c.ahead.tidy(&c.home.Buffers)
		if !c.ahead.unused() {
			return c.ahead.take(&c.home.Buffers), nil
		}
	}
	return c.receiveFresh()
}
