package poll

import (
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// A Loose is a stream's descriptor that is in no Table, with what its FD knew
// and the kernel will not say again. It may pass from one core to another.
type Loose struct {
	world             world.World
	sys               int
	kind              Kind
	end               uint16
	broken            uint8
	shared, lostInput bool
	shut              bool
}

// Quiesce ends fd's fetch and watches, and reports whether the kernel has let go
// of it. If not, a Waiter of either direction is woken when it is worth asking
// again. No send may be pending. Nothing is lost if fd is simply used again.
func (fd *FD) Quiesce() bool {
	if fd.fetching {
		fd.table.Driver.Halt(fd)
	}
	shared := fd.Shared
	fd.Shared = true // no close is coming that would end the watches
	fd.table.Driver.Forget(fd)
	fd.Shared = shared
	return fd.refs == 0
}

// Remove takes fd, for which Quiesce has just returned true, out of its table.
// It appends the queued bytes to unread, and leaves fd as if closed.
func (fd *FD) Remove(unread []byte) (Loose, []byte) {
	t := fd.table
	for !fd.queue.Empty() {
		b := fd.queue.Pop()
		unread = append(unread, b.Bytes()...)
		t.Buffers.Put(b)
	}
	l := Loose{t.World, fd.Sys(), fd.Kind, fd.end, fd.broken, fd.Shared, fd.lostInput, fd.shut}
	t.remove(fd)
	t.unclosed--
	fd.closed = true
	return l, unread
}

// Restore is like Add, for a descriptor that was removed from some table.
func (t *Table) Restore(fd *FD, l Loose) {
	t.Add(fd, l.sys, l.kind)
	fd.end, fd.broken, fd.shut = l.end, l.broken, l.shut
	fd.Shared, fd.lostInput = l.shared, l.lostInput
}

// Close closes l, and resets the peer if bytes that it sent were dropped.
func (l Loose) Close(dropped bool) {
	if dropped || l.lostInput {
		Refuse(l.world, l.sys)
	} else {
		l.world.Close(l.sys)
	}
}

// Release gives l's descriptor to an owner outside the runtime, along with the
// errno that ended the connection, if any.
func (l Loose) Release() (sys int, broken error) {
	if l.lostInput {
		l.world.ResetOnClose(l.sys)
	}
	switch {
	case l.end != 0 && l.end != endOfStream:
		broken = unix.Errno(l.end)
	case l.broken != 0:
		broken = unix.Errno(l.broken)
	}
	return l.sys, broken
}
