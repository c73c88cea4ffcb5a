// Package epolldriver is the readiness driver. Each descriptor is registered
// once, edge-triggered, and the FD remembers its readiness, so a request costs
// one read and one write.
package epolldriver

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/epoll"
	"github.com/percore/percore/internal/poll"
)

const (
	broken     = unix.EPOLLHUP | unix.EPOLLERR
	exceptions = broken | unix.EPOLLRDHUP | unix.EPOLLPRI
	interest   = unix.EPOLLIN | unix.EPOLLOUT | exceptions | unix.EPOLLET
)

type epollDriver struct {
	table  *poll.Table
	poller *epoll.Poller
	events [256]unix.EpollEvent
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

func (d *epollDriver) Poll(timeout time.Duration) bool {
	d.table.Entries++
	events, err := d.poller.Wait(d.events[:], timeout)
	if err != nil {
		panic(err) // somebody closed our descriptor
	}
	for _, e := range events {
		fd := d.table.Lookup(int(e.Fd))
		if fd == nil {
			continue // a forked child still held the file when we closed it
		}
		if e.Events&exceptions != 0 {
			fd.NotifyException(e.Events&unix.EPOLLPRI != 0)
		}
		if e.Events&unix.EPOLLERR != 0 {
			fd.Notify(poll.Break)
		}
		if e.Events&(unix.EPOLLIN|exceptions) != 0 {
			fd.Notify(poll.In)
		}
		// Every event says whether there is room, although that is seldom news.
		if e.Events&unix.EPOLLOUT != 0 && fd.Full() || e.Events&broken != 0 {
			fd.Notify(poll.Out)
		}
	}
	d.table.Behind = len(events) == len(d.events)
	return len(events) > 0
}

func (d *epollDriver) Close() { _ = d.poller.Close() }

func (*epollDriver) Features() []string         { return []string{"edge-triggered"} }
func (*epollDriver) Fetch(*poll.FD) bool        { return false }
func (*epollDriver) Runs(poll.Code) bool        { return false }
func (*epollDriver) RegisterMemory([]byte) bool { return false }

// Having declined to fetch or run anything, the driver is never asked for these.

func (*epollDriver) Halt(*poll.FD)   { panic("percore: epoll has no fetch to halt") }
func (*epollDriver) Submit(*poll.Op) { panic("percore: epoll runs no operations") }
func (*epollDriver) Cancel(*poll.Op) { panic("percore: epoll runs no operations") }
