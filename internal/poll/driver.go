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

import "time"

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
	// A send does not wait for room, but fails with EAGAIN.
	Submit(op *Op)

	// Cancel asks for op to complete soon. It may still succeed.
	Cancel(op *Op)

	// RegisterMemory pins mem for operations with Fixed set, and reports
	// whether it could. It succeeds at most once.
	RegisterMemory(mem []byte) bool

	// Poll hands over what was started and delivers what has finished. If
	// nothing has, it waits at most timeout, or without limit if that is
	// negative. It may return early. It reports whether it delivered anything,
	// and sets Table.Behind.
	Poll(timeout time.Duration) bool

	// Features names the kernel abilities in use.
	Features() []string

	// Close releases the driver. Memory of unfinished operations is leaked.
	Close()
}
