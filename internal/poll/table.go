package poll

import (
	"github.com/percore/percore/internal/poll/bufpool"
	"github.com/percore/percore/internal/world"
)

// A Table is the state that a core's driver and descriptors share.
type Table struct {
	Driver  Driver
	World   world.World
	Buffers bufpool.Pool

	// Entries counts system calls on the data path, and Operations the
	// requests made of the kernel, be they ring entries or direct calls.
	Entries, Operations uint64
	// Bulk is set by each receive of a full buffer or more. The core clears it.
	Bulk bool
	// Behind is set by each Driver.Poll: the kernel may have more to report.
	Behind bool

	// Descriptors are filed by slot, since their numbers are the whole process's.
	fds       []*FD
	freeSlots []uint32
	unclosed  int

	freeSends []*Op
	pipes     pipeCache
	batch     *Batch // nil until a datagram socket needs it
}

// Lookup returns the FD in a slot that has been in use, or nil if it is vacant.
func (t *Table) Lookup(slot int) *FD { return t.fds[slot] }

func (t *Table) insert(fd *FD) {
	if n := len(t.freeSlots); n > 0 {
		fd.slot, t.freeSlots = t.freeSlots[n-1], t.freeSlots[:n-1]
		t.fds[fd.slot] = fd
		return
	}
	fd.slot = uint32(len(t.fds))
	t.fds = append(t.fds, fd)
}

func (t *Table) remove(fd *FD) {
	t.fds[fd.slot] = nil
	t.freeSlots = append(t.freeSlots, fd.slot)
	fd.sys = -1
}

// Open returns the number of descriptors that have not been released.
func (t *Table) Open() int { return len(t.fds) - len(t.freeSlots) }

// Unclosed returns the number of descriptors on which Close was not called.
func (t *Table) Unclosed() int { return t.unclosed }

// Drain delivers all that the kernel had to report when it was called, of which
// one Poll may take only a part, and reports whether there was anything.
func (t *Table) Drain() (delivered bool) {
	// The kernel reports the oldest first, and a good many at a time. So this is
	// enough, and a flood cannot keep us here.
	for range t.Open()/2 + 8 {
		delivered = t.Driver.Poll(0) || delivered
		if !t.Behind {
			break
		}
	}
	return delivered
}

// CloseAll closes every descriptor. Those with requests in flight are released
// by later polls.
func (t *Table) CloseAll() {
	for _, fd := range t.fds {
		if fd != nil {
			fd.Close()
		}
	}
	t.pipes.close()
}

// CountCall records a system call made directly.
func (t *Table) CountCall() {
	t.Entries++
	t.Operations++
}
