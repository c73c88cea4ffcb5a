// Package epolldriver is the readiness driver. Each descriptor is registered
// once, edge-triggered, and the FD remembers its readiness, so a request costs
// one read and one write.
//
// While many sockets are busy it makes those calls itself, in batches, as a ring
// would. A system call pushes the program's code out of the CPU's caches, so tasks
// run faster one after another than between two calls. And a peer that gets its
// answers together needs waking once.
package epolldriver

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/epoll"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
)

const (
	broken     = unix.EPOLLHUP | unix.EPOLLERR
	exceptions = broken | unix.EPOLLRDHUP | unix.EPOLLPRI
	interest   = unix.EPOLLIN | unix.EPOLLOUT | exceptions | unix.EPOLLET

	// With fewer events than minBatch, batching only adds a poll to each write. With
	// more than maxBatch, the first sockets leave the cache before their tasks run.
	minBatch, maxBatch = 4, 64
)

type epollDriver struct {
	table  *poll.Table
	poller *epoll.Poller
	events [maxBatch]unix.EpollEvent

	batching bool       // the last wait gave at least minBatch events
	sends    []*poll.Op // submitted since the last Poll

	// These are empty between calls.
	transfers []transfer
	readers   []reader
}

// A reader is a socket of a batch, and the buffer that it receives into.
type reader struct {
	fd  *poll.FD
	buf *bufpool.Buffer
}

// Open returns an epoll driver for table.
func Open(table *poll.Table) (poll.Driver, error) {
	poller, err := epoll.New()
	if err != nil {
		return nil, err
	}
	return &epollDriver{table: table, poller: poller}, nil
}

func (d *epollDriver) Watch(fd *poll.FD, _ poll.Dir) {
	if fd.Edged {
		return
	}
	fd.Edged = true
	d.table.Entries++
	err := d.poller.AddTagged(fd.Sys(), interest, int32(fd.Slot()))
	if errno, failed := errors.AsType[unix.Errno](err); failed {
		fd.Fail(errno)
	}
}

func (d *epollDriver) Forget(fd *poll.FD) {
	if fd.Edged && fd.Shared {
		d.table.Entries++
		_ = d.poller.Remove(fd.Sys()) // fails only if Add did
	}
	fd.Edged = false
}

func (d *epollDriver) Runs(code poll.Code) bool { return d.batching && code == poll.Send }

func (d *epollDriver) Submit(op *poll.Op) {
	if op.Code != poll.Send {
		panic("percore: epoll cannot run the operation " + op.Code.String())
	}
	d.sends = append(d.sends, op)
}

// Cancel has nothing to hurry: the next Poll completes every send.
func (*epollDriver) Cancel(*poll.Op) {}

func (d *epollDriver) Poll(timeout time.Duration) bool {
	sent := len(d.sends) > 0
	if sent {
		d.send()
		timeout = 0
	}
	d.table.Entries++
	events, err := d.poller.Wait(d.events[:], timeout)
	if err != nil {
		panic(err) // somebody closed our descriptor
	}
	d.batching = len(events) >= minBatch
	d.table.Behind = len(events) == maxBatch
	if d.batching && d.table.Crowded() {
		d.prefetch(events)
	}
	for _, e := range events {
		if fd := d.subject(e); fd != nil {
			notify(fd, e.Events)
		}
	}
	if d.batching {
		d.receive(events)
	}
	return sent || len(events) > 0
}

// subject returns nil if a forked child still held the file when we closed it.
func (d *epollDriver) subject(e unix.EpollEvent) *poll.FD { return d.table.Lookup(int(e.Fd)) }

func (d *epollDriver) prefetch(events []unix.EpollEvent) {
	for _, e := range events {
		d.subject(e).Prefetch()
	}
	for _, e := range events {
		d.subject(e).PrefetchReader()
	}
}

func notify(fd *poll.FD, events uint32) {
	if events&exceptions != 0 {
		fd.NotifyException(events&unix.EPOLLPRI != 0)
	}
	if events&unix.EPOLLERR != 0 {
		fd.Notify(poll.Break)
	}
	if events&(unix.EPOLLIN|exceptions) != 0 {
		fd.Notify(poll.In)
	}
	// Every event says whether there is room, although that is seldom news.
	if events&unix.EPOLLOUT != 0 && fd.Full() || events&broken != 0 {
		fd.Notify(poll.Out)
	}
}

func (d *epollDriver) receive(events []unix.EpollEvent) {
	for _, e := range events {
		if fd := d.subject(e); fd != nil && fd.AboutToRead() {
			buf := d.table.Buffers.Get()
			d.readers = append(d.readers, reader{fd, buf})
			d.add(fd.Sys(), buf.Mem[:])
		}
	}
	receiveAll(d.transfers)
	for i, r := range d.readers {
		n, errno := d.transfers[i].outcome()
		r.fd.ReadAhead(r.buf, n, errno)
	}
	d.readers, d.transfers = emptied(d.readers), emptied(d.transfers)
}

func (d *epollDriver) send() {
	for _, op := range d.sends {
		d.add(op.Sys, op.Buf)
	}
	sendAll(d.transfers)
	for i, op := range d.sends {
		op.N, op.Errno = d.transfers[i].outcome()
		op.Complete()
	}
	d.sends, d.transfers = emptied(d.sends), emptied(d.transfers)
}

func (d *epollDriver) add(sys int, bytes []byte) {
	d.table.CountCall()
	d.transfers = append(d.transfers, transfer{sys: sys, bytes: bytes})
}

// emptied keeps the room of s, and nothing that it pointed to.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

func (d *epollDriver) Close() { _ = d.poller.Close() }

func (*epollDriver) Features() []string         { return []string{"edge-triggered"} }
func (*epollDriver) Fetch(*poll.FD) bool        { return false }
func (*epollDriver) RegisterMemory([]byte) bool { return false }

// Halt is never called, since the driver does not fetch.
func (*epollDriver) Halt(*poll.FD) { panic("percore: epoll has no fetch to halt") }
