package ringdriver

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
)

// A fileDriver runs file operations on a ring with no more than Linux 5.1 has,
// and leaves sockets, and the waiting, to the driver it embeds.
type fileDriver struct {
	poll.Driver
	queue *queue
	// ringFD is a duplicate of the ring's descriptor, which the embedded driver
	// watches so that a completion ends its wait.
	ringFD poll.FD
	// held are operations beyond the size of the completion queue, whose
	// completions these kernels would drop.
	held []*poll.Op
}

// OpenFiles returns the driver for Linux 5.1 to 5.17, on top of an
// edge-triggered driver for sockets. It owns that driver if it succeeds.
func OpenFiles(table *poll.Table, o Options, sockets poll.Driver) (poll.Driver, error) {
	q, err := openQueue(table, o, 0, 0, 0)
	if err != nil {
		return nil, err
	}
	sys, err := unix.FcntlInt(uintptr(q.ring.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		q.close()
		return nil, os.NewSyscallError("fcntl", err)
	}
	d := &fileDriver{Driver: sockets, queue: q}
	table.Driver = sockets // for ringFD, should it have to be closed
	table.Add(&d.ringFD, sys, poll.Pollable)
	d.ringFD.Shared = true
	sockets.Watch(&d.ringFD, poll.In)
	if err := d.ringFD.Failure(); err != nil {
		d.ringFD.Close()
		q.close()
		return nil, fmt.Errorf("watching the file ring: %w", err)
	}
	return d, nil
}

func (d *fileDriver) Features() []string {
	return append(d.Driver.Features(), "file ring of "+d.queue.features[0])
}

func (d *fileDriver) Runs(code poll.Code) bool {
	if code.IsSend() {
		return d.Driver.Runs(code)
	}
	return code == poll.ReadAt || code == poll.WriteAt || code == poll.Sync || code == poll.DataSync
}

func (d *fileDriver) hasRoom() bool {
	_, completions := d.queue.ring.Size()
	return d.queue.inFlight() < completions
}

func (d *fileDriver) Submit(op *poll.Op) {
	switch {
	case op.Code.IsSend():
		d.Driver.Submit(op)
	case !d.Runs(op.Code):
		panic(fmt.Sprintf("percore: the file driver does not know the operation %v", op.Code))
	case d.hasRoom():
		d.queue.submit(op)
	default:
		d.held = append(d.held, op)
	}
}

// Cancel lets a file operation run to its end: these kernels cannot cancel one.
func (d *fileDriver) Cancel(op *poll.Op) {
	if op.Code.IsSend() {
		d.Driver.Cancel(op)
	}
}

func (d *fileDriver) RegisterMemory(mem []byte) bool { return d.queue.registerMemory(mem) }

func (d *fileDriver) Poll(timeout time.Duration) bool {
	d.queue.enter(0)
	delivered := d.reap()
	if delivered || d.queue.ring.Queued() > 0 {
		timeout = 0
	}
	delivered = d.Driver.Poll(timeout) || delivered
	return d.reap() || delivered
}

func (d *fileDriver) reap() (delivered bool) {
	q := d.queue
	for batch := q.ring.Reap(q.reaped[:]); len(batch) > 0; batch = q.ring.Reap(q.reaped[:]) {
		for _, c := range batch {
			q.complete(c)
		}
		delivered = true
	}
	for len(d.held) > 0 && d.hasRoom() {
		q.submit(d.held[0])
		d.held[0], d.held = nil, d.held[1:]
	}
	return delivered
}

func (d *fileDriver) Close() {
	d.ringFD.Close()
	d.queue.close()
	d.Driver.Close()
}
