package net

import (
	"cmp"
	"io"
	"math"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
)

type flowState uint8

// A flow goes from reading to writing or splicing and back, and from reading to
// closing when the stream ends. Any state can lead to ended.
const (
	reading  flowState = iota
	writing            // buf
	splicing           // pipe
	closing            // passing on the end of the stream
	ended
)

// A flow carries bytes from one connection to another. It holds at most one
// buffer or pipe, and reads no more until that has been sent, which is all that
// backpressure takes.
type flow struct {
	// These are the flow's own.
	buf   *bufpool.Buffer
	pipe  *poll.Pipe
	sent  int64
	state flowState

	// These its owner sets.
	limit     int64 // if not zero, it ends after so many bytes, and the stream must not
	stop      bool  // it is to end as soon as the kernel lets go of buf
	resetting bool  // an end of stream must not be passed on
}

// pump moves bytes until it has to wait or has ended. With an error, which ends
// the flow, it returns the side that failed. A flow that has ended may be left
// with bytes in hand, which its owner must release.
func (f *flow) pump(cx *future.Context, from, to *Conn) (culprit *Conn, err error) {
	for {
		switch f.state {
		case ended:
			return nil, nil
		case reading:
			if f.starved(from) {
				return nil, nil
			}
			culprit, err = from, f.read(from, to)
		case writing:
			culprit, err = to, f.write(to)
		case splicing:
			culprit, err = to, f.splice(to)
		case closing:
			culprit, err = to, f.close(to)
		}
		switch {
		case err == nil:
			if f.state == reading && !cx.Spend() {
				return nil, nil
			}
			continue
		case isWait(err):
			return nil, nil
		}
		f.state = ended
		switch {
		case f.stop:
			return nil, nil
		case culprit == from:
			return from, from.opError("read", err)
		}
		return to, to.opError("write", err)
	}
}

// starved reports whether all that f can do is to go on waiting for bytes.
func (f *flow) starved(from *Conn) bool {
	return f.state == reading && !f.stop && f.limit == 0 && from.bare() && from.fd.Silent()
}

func (f *flow) read(from, to *Conn) (err error) {
	left := cmp.Or(f.limit, math.MaxInt64) - f.sent
	if left == 0 {
		f.state = ended
		return nil
	}
	if f.stop {
		return unix.ECANCELED
	}
	if from.bare() && to.layer == nil && from.fd.Bulky() {
		f.pipe = from.fd.SpliceIn(left)
	}
	if f.pipe != nil {
		f.state = splicing
		return nil
	}
	if from.bare() && left >= bufpool.Size {
		f.buf, err = from.fd.Receive()
	} else {
		f.buf, err = from.receiveAtMost(left)
	}
	switch {
	case err == nil:
		f.state = writing
	case isWait(err) || err != io.EOF:
		return err
	case f.limit != 0:
		return io.ErrUnexpectedEOF
	case f.resetting:
		f.state = ended
	default:
		f.state = closing
	}
	return nil
}

func (c *Conn) receiveAtMost(limit int64) (*bufpool.Buffer, error) {
	if limit >= bufpool.Size {
		return c.receive()
	}
	b := c.home.Buffers.Get()
	n, err := c.read(b.Mem[:limit])
	if err != nil {
		c.home.Buffers.Put(b)
		return nil, err
	}
	b.End = n
	return b, nil
}

func (f *flow) write(to *Conn) error {
	n, err := to.write(f.buf.Bytes(), nil, f.stop)
	f.sent += int64(n)
	f.buf.Start += n
	if f.buf.Start == f.buf.End {
		to.home.Buffers.Put(f.buf)
		f.buf, f.state = nil, reading
	}
	return err
}

func (f *flow) splice(to *Conn) error {
	if f.stop {
		return unix.ECANCELED
	}
	n, err := to.fd.SpliceOut(f.pipe)
	f.sent += int64(n)
	if f.pipe.Len() == 0 {
		to.home.PutPipe(f.pipe)
		f.pipe, f.state = nil, reading
	}
	return err
}

func (f *flow) close(to *Conn) error {
	err := to.closeWrite(f.stop)
	if err == nil || err == error(unix.ENOTCONN) { // the other flow will read why
		f.state = ended
		return nil
	}
	return err
}

// release frees what an ended flow has in hand, and reports whether it had any.
func (f *flow) release(table *poll.Table) (lost bool) {
	lost = f.buf != nil || f.pipe != nil
	if f.buf != nil {
		table.Buffers.Put(f.buf)
	}
	if f.pipe != nil {
		table.PutPipe(f.pipe)
	}
	f.buf, f.pipe = nil, nil
	return lost
}
