package faultdriver

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
)

type kind uint8

const (
	watchIn    = kind(poll.In)
	watchOut   = kind(poll.Out)
	watchBreak = kind(poll.Break)
	fetch      = kind(3)
	send       = kind(4)
)

// A request takes effect in attempt, and its owner hears of that later.
type request struct {
	kind kind
	fd   *poll.FD
	sys  int
	op   *poll.Op // of a send

	completions []func()
	cancelled   bool
	ended       bool // the last completion is among completions
}

func (r *request) interest() unix.PollFd {
	switch r.kind {
	case watchOut, send:
		return unix.PollFd{Fd: int32(r.sys), Events: unix.POLLOUT}
	case watchBreak:
		return unix.PollFd{Fd: int32(r.sys)}
	}
	return unix.PollFd{Fd: int32(r.sys), Events: unix.POLLIN}
}

func (r *request) post(completion func()) { r.completions = append(r.completions, completion) }

// end posts r's last completion. Only a send has a count.
func (r *request) end(n int, errno unix.Errno) {
	r.ended = true
	r.post(func() {
		switch r.kind {
		case fetch:
			r.fd.FetchEnded(errno)
		case send:
			r.op.N, r.op.Errno = n, errno
			r.op.Complete()
		default:
			r.fd.Notify(poll.Dir(r.kind))
			r.fd.Release()
		}
	})
}

func (d *faultDriver) attempt(r *request, ready bool) {
	switch {
	case r.cancelled && d.oneIn(3):
		r.end(0, [...]unix.Errno{unix.ECANCELED, unix.EINTR}[d.random.IntN(2)])
	case r.kind == fetch && d.oneIn(16):
		r.end(0, [...]unix.Errno{unix.EAGAIN, unix.EINTR, unix.ENOBUFS}[d.random.IntN(3)])
	case d.oneIn(16):
		r.end(0, [...]unix.Errno{unix.EAGAIN, unix.EINTR}[d.random.IntN(2)])
	case !ready:
	case r.kind == send:
		d.send(r)
	case r.kind == fetch:
		d.fetch(r)
	default:
		r.end(0, 0)
	}
}

// shorten returns n, which is positive, or often something less.
func (d *faultDriver) shorten(n int) int {
	switch d.random.IntN(4) {
	case 0:
		return 1 + d.random.IntN(min(n, 16))
	case 1:
		return 1 + d.random.IntN(n)
	}
	return n
}

func (d *faultDriver) send(r *request) {
	p := r.op.Buf
	if r.op.Code == poll.SendVector {
		p = nil
		for _, part := range r.op.Iov {
			p = append(p, unsafe.Slice(part.Base, part.Len)...)
		}
	}
	n, err := unix.SendmsgN(r.sys, p[:d.shorten(len(p))], nil, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
	r.end(n, errnoOf(err))
}

// fetch takes a burst of what is there, and may then end, as a multishot does.
func (d *faultDriver) fetch(r *request) {
	for range 1 + d.random.IntN(8) {
		switch errno := d.receive(r); {
		case errno == unix.EAGAIN || r.ended:
			return
		case errno != 0 || d.oneIn(8):
			r.end(0, errno)
			return
		}
	}
}

func (d *faultDriver) receive(r *request) unix.Errno {
	b := d.table.Buffers.Get()
	n, err := unix.Read(r.sys, b.Mem[:d.shorten(bufpool.Size)])
	if n > 0 {
		b.End = n
		r.post(func() { r.fd.Received(b) })
		return 0
	}
	d.table.Buffers.Put(b)
	if err == nil {
		r.post(r.fd.ReceivedEnd)
		r.end(0, 0)
	}
	return errnoOf(err)
}

func errnoOf(err error) unix.Errno {
	errno, _ := err.(unix.Errno) //nolint:errorlint // x/sys returns it bare
	return errno
}
