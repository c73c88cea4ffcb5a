package net

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
)

type flowState uint8

const (
	reading  flowState = iota
	writing            // buf
	splicing           // pipe
	closing            // passing on the end of the stream
	ended
)

// A flow is one direction of a relay. It holds at most one buffer or pipe, and
// reads no more until that has been sent, which is all that backpressure takes.
type flow struct {
	buf   *bufpool.Buffer
	pipe  *poll.Pipe
	sent  int64
	state flowState

	stop      bool // it is to end as soon as the kernel lets go of buf
	resetting bool // the relay has failed, so an end of stream must not be passed on
	lost      bool // it ended with bytes in hand
}

// pump moves bytes until it has to wait or has ended. With an error, which ends
// the flow, it returns the side that failed.
func (f *flow) pump(cx *future.Context, from, to *Conn) (culprit *Conn, err error) {
	for {
		switch f.state {
		case ended:
			return nil, nil
		case reading:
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
		f.end(&from.home.Table)
		switch {
		case f.stop:
			return nil, nil
		case culprit == from:
			return from, from.opError("read", err)
		}
		return to, to.opError("write", err)
	}
}

func (f *flow) read(from, to *Conn) (err error) {
	if f.stop {
		return unix.ECANCELED
	}
	if from.layer == nil && to.layer == nil && from.ahead.unused() {
		if f.pipe = from.fd.SpliceIn(); f.pipe != nil {
			f.state = splicing
			return nil
		}
	}
	switch f.buf, err = from.receive(); {
	case err == nil:
		f.state = writing
	case isWait(err) || err != io.EOF:
		return err
	case f.resetting:
		f.state = ended
	default:
		f.state = closing
	}
	return nil
}

func (f *flow) write(to *Conn) error {
	n, err := to.write(f.buf.Bytes(), nil, f.stop)
	f.sent += int64(n)
	if f.buf.Start += n; f.buf.Start == f.buf.End {
		to.home.Pool.Put(f.buf)
		f.buf, f.state = nil, reading
	}
	return err
}

func (f *flow) splice(to *Conn) error {
	if f.stop {
		return unix.ECANCELED
	}
	n, err := to.fd.SpliceOut(f.pipe)
	if f.sent += int64(n); f.pipe.Len() == 0 {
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

func (f *flow) end(table *poll.Table) {
	if f.lost = f.buf != nil || f.pipe != nil; f.buf != nil {
		table.Pool.Put(f.buf)
	} else if f.pipe != nil {
		table.PutPipe(f.pipe)
	}
	f.buf, f.pipe, f.state = nil, nil, ended
}
