package kernel

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
)

// A driver is a core's poll.Driver. It reports readiness, as epoll does. One that
// completes also fetches and sends, as a ring does, so that a request can take
// effect some time before its owner hears of it, and in spite of being cancelled.
type driver struct {
	process   *Process
	table     *poll.Table
	completes bool
	requests  []*request
	visiting  []*request
	quietAt   uint64 // the host's count of changes when there was last nothing to do
}

type requestKind uint8

const (
	watchIn    = requestKind(poll.In)
	watchOut   = requestKind(poll.Out)
	watchBreak = requestKind(poll.Break)
	fetch      = requestKind(3)
	send       = requestKind(4)
)

var interests = [...]int16{
	watchIn: unix.POLLIN | unix.POLLHUP, watchOut: unix.POLLOUT | unix.POLLHUP,
	fetch: unix.POLLIN | unix.POLLHUP, send: unix.POLLOUT | unix.POLLHUP,
}

type request struct {
	kind      requestKind
	fd        *poll.FD // nil for a send
	op        *poll.Op
	sys       int
	cancelled bool
	withdrawn bool
	report    func() // not nil once it has taken effect
}

func (d *driver) find(fd *poll.FD, op *poll.Op, kind requestKind) *request {
	for _, r := range d.requests {
		if r.fd == fd && r.op == op && r.kind == kind {
			return r
		}
	}
	return nil
}

func (d *driver) add(r *request) {
	d.requests = append(d.requests, r)
	d.process.host.changes++
}

func (d *driver) remove(r *request) {
	if r != nil {
		r.withdrawn = true
		d.requests = slices.DeleteFunc(d.requests, func(other *request) bool { return other == r })
	}
}

func (d *driver) cancel(r *request) {
	if r != nil {
		r.cancelled = true
		d.process.host.changes++
	}
}

func (d *driver) Watch(fd *poll.FD, dir poll.Dir) {
	if d.find(fd, nil, requestKind(dir)) == nil {
		d.add(&request{kind: requestKind(dir), fd: fd, sys: fd.Sys()})
	}
}

func (d *driver) Forget(fd *poll.FD) {
	for kind := watchIn; kind <= watchBreak; kind++ {
		d.remove(d.find(fd, nil, kind))
	}
}

func (d *driver) Fetch(fd *poll.FD) bool {
	if d.completes {
		d.add(&request{kind: fetch, fd: fd, sys: fd.Sys()})
	}
	return d.completes
}

func (d *driver) Runs(code poll.Code) bool {
	return d.completes && (code == poll.Send || code == poll.SendVector)
}

func (d *driver) Halt(fd *poll.FD)   { d.cancel(d.find(fd, nil, fetch)) }
func (d *driver) Submit(op *poll.Op) { d.add(&request{kind: send, op: op, sys: op.Sys}) }
func (d *driver) Cancel(op *poll.Op) { d.cancel(d.find(nil, op, send)) }

func (*driver) RegisterMemory([]byte) bool { return false }
func (*driver) Features() []string         { return []string{"simulated"} }
func (*driver) Close()                     {}

func (d *driver) ready(r *request) bool {
	return d.process.events(r.sys)&(interests[r.kind]|unix.POLLERR) != 0
}

func (d *driver) due(r *request) bool {
	return r.kind == send || r.cancelled || r.report != nil || d.ready(r)
}

// hasNews reports whether Poll has anything to do.
func (d *driver) hasNews() bool {
	changes := d.process.host.changes
	if d.quietAt == changes {
		return false
	}
	if slices.ContainsFunc(d.requests, d.due) {
		return true
	}
	d.quietAt = changes
	return false
}

func (d *driver) Poll(time.Duration) (delivered bool) {
	d.table.Behind = false
	if !d.hasNews() {
		return false
	}
	d.table.Entries++
	d.process.task = nil
	d.visiting = append(d.visiting[:0], d.requests...) // a report may start or end others
	for _, r := range d.visiting {
		if r.withdrawn || !d.due(r) {
			continue
		}
		if r.kind <= watchBreak {
			d.remove(r)
			r.fd.Notify(poll.Dir(r.kind))
			delivered = true
			continue
		}
		if r.report == nil {
			d.perform(r)
			if r.report == nil {
				continue
			}
			if d.process.host.stream(lateCompletion).Rarely(8, 1) == 1 {
				d.table.Behind = true
				d.process.host.changes++
				continue
			}
		}
		d.remove(r)
		r.report()
		delivered = true
	}
	return delivered
}

// perform lets a fetch or a send take effect, and sets its report unless it must wait on.
func (d *driver) perform(r *request) {
	p := d.process
	n, errno := 0, unix.ECANCELED
	var b *bufpool.Buffer
	switch {
	case r.cancelled && (!d.ready(r) || p.host.stream(lostCancel).Rarely(2, 1) == 0):
	case r.kind == fetch:
		b = d.table.Buffers.Get()
		n, errno = p.Recv(r.sys, b.Mem[:])
		if n <= 0 {
			d.table.Buffers.Put(b)
		}
	case r.op.Code == poll.SendVector:
		n, errno = p.SendVector(r.sys, r.op.Iov)
	default:
		n, errno = p.Send(r.sys, r.op.Buf)
	}
	if errno == unix.EAGAIN && r.kind == fetch { // a send does not wait for room
		return
	}
	r.report = func() {
		if r.kind == send {
			r.op.N, r.op.Errno = n, errno
			r.op.Complete()
			return
		}
		if n > 0 {
			b.End = n
			r.fd.Received(b)
		} else if errno == 0 {
			r.fd.ReceivedEnd()
		}
		r.fd.FetchEnded(errno)
	}
}
