// Package poll is the contract between a core and its kernel interface, and
// the one descriptor type that works over any implementation of it.
//
// A [Driver] offers up to three services. Every driver can watch a descriptor
// for readiness, after which [FD] makes a non-blocking system call itself. A
// completion driver can also fetch, that is receive into pooled buffers
// ahead of the caller, and can run an [Op].
//
// Fetched bytes wait in the FD. The kernel therefore never
// holds a reader's memory, and cancelling a read or accept is no more than
// ceasing to wait. Only an Op lends the caller's memory, until it is Done.
//
// Everything here belongs to one core and takes no lock.
package poll

import (
	"time"

	"github.com/percore/percore/internal/poll/bufpool"
)

// A Driver speaks to the kernel for one core. It reports through the methods of
// FD and Op that say they are for drivers.
type Driver interface {
	// Watch arranges a call of fd.Notify once fd may be ready in dir. Asking
	// twice is harmless, and so is a Notify that nobody asked for.
	Watch(fd *FD, dir Dir)

	// Fetch starts receiving on fd, and reports whether it could.
	// If so the driver calls Received any number of times, then
	// FetchEnded once.
	Fetch(fd *FD) bool

	// Halt asks for fd's fetch to end soon. More may be delivered before that.
	Halt(fd *FD)

	// Forget ends the watches on fd, which is about to be closed or given away.
	// If fd is a closed Listener or Datagram, they stop holding the socket before
	// Forget returns, so that its address is free at once.
	Forget(fd *FD)

	// Runs reports whether Submit takes operations of this code.
	Runs(code Code) bool

	// Submit starts op. The driver calls op.Complete once, from Poll, when the
	// kernel has finished with op's memory. It may have done only a part.
	Submit(op *Op)

	// Cancel asks for op to complete soon. It may still succeed.
	Cancel(op *Op)

	// RegisterMemory pins mem for operations with Fixed set, and reports
	// whether it could. It succeeds at most once.
	RegisterMemory(mem []byte) bool

	// Poll hands over what was started and delivers what has finished. If
	// nothing has, it waits at most timeout, or without limit if that is
	// negative. It may return early. It reports whether it delivered anything.
	Poll(timeout time.Duration) bool

	// Features names the kernel abilities in use.
	Features() []string

	// Close releases the driver. Memory of unfinished operations is leaked.
	Close()
}

// A Table is the state that a core's driver and descriptors share.
type Table struct {
	Driver Driver
	Pool   bufpool.Pool

	// Entries counts system calls on the data path, and Operations the
	// requests made of the kernel, be they ring entries or direct calls.
	Entries, Operations uint64
	// Bulk is set by each receive of a full buffer or more. The core clears it.
	Bulk bool

	fds       []*FD // by descriptor number
	open      int
	unclosed  int
	freeSends []*Op
	freePipes []*Pipe
	batch     *Batch // nil until a datagram socket needs it
}

// Lookup returns the FD with the given number, or nil.
func (t *Table) Lookup(sys int) *FD {
	if sys < len(t.fds) {
		return t.fds[sys]
	}
	return nil
}

// Open returns the number of descriptors that have not been released.
func (t *Table) Open() int { return t.open }

// Unclosed returns the number of descriptors on which Close was not called.
func (t *Table) Unclosed() int { return t.unclosed }

// CloseAll closes every descriptor. Those with requests in flight are released
// by later polls.
func (t *Table) CloseAll() {
	for _, fd := range t.fds {
		if fd != nil {
			fd.Close()
		}
	}
	for _, p := range t.freePipes {
		p.close()
	}
	t.freePipes = nil
}

// CountCall records a system call made directly.
func (t *Table) CountCall() {
	t.Entries++
	t.Operations++
}
