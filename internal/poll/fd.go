package poll

import (
	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll/bufpool"
)

// A Dir is a direction of transfer.
type Dir uint8

// The directions. Accepting counts as In, and connecting as Out.
const (
	In Dir = iota
	Out
	// Break is for Watch and Notify alone: the connection has an error pending.
	Break
)

// A Kind says what a descriptor is.
type Kind uint8

// The kinds of descriptor. All are non-blocking.
const (
	TCP Kind = iota
	UnixStream
	Listener
	Datagram
	Pollable // anything else; only Ready and Blocked apply
)

// ErrWait means that a call cannot finish yet and that the Waiter of its
// direction will be woken when it is worth repeating.
var ErrWait error = waitError{}

type waitError struct{}

func (waitError) Error() string { return "operation would wait" }

// IsWait reports whether err is ErrWait. Unlike a comparison, it makes no call.
func IsWait(err error) bool {
	_, is := err.(waitError) //nolint:errorlint // ErrWait is never wrapped
	return is
}

// An FD is a descriptor on a core. Its life, its input and its output each have
// states of their own.
//
// Life:
//
//	open     -> closing   Close, which ends the requests and wakes the waiters
//	closing  -> released  the last request has ended; at once if there was none
//	open     -> released  Remove, which leaves the descriptor itself open
//
// Input, once the queue has been read:
//
//	waiting  -> fetching  a read, if the driver fetches and the stream is calm
//	waiting  -> ready     Notify, after a read that had the driver watch
//	fetching -> ready     FetchEnded, if the stream is congested or buffers ran out
//	fetching -> waiting   FetchEnded otherwise
//	ready    -> waiting   a direct call has emptied the socket
//	any      -> ended     the end of the stream or an error, for good
//
// Output:
//
//	ready    -> sending   Write, if the driver runs sends; otherwise it calls directly
//	sending  -> sent      the Op completes; with EAGAIN, it is blocked from then on
//	sent     -> ready     Write collects the result
//	ready    -> blocked   a send met EAGAIN
//	blocked  -> ready     Notify
//
// Invariants:
//
//   - The number and the slot are released only when no request refers to them,
//     so a queued entry cannot hit the next file to get either.
//   - There is at most one fetch and one send, and no direct read beside a fetch.
//     So bytes keep their order, and the end comes after the last of them.
//   - Whoever is told ErrWait is woken when it is worth asking again.
//   - An error that ended the connection is never read as a clean end, whichever
//     call met it.
//   - If bytes that were taken from the socket are dropped, the peer is reset.
//   - After Close, only Write may be called, to collect its result.
type FD struct {
	// These are the owner's. A Waiter is woken when its direction makes progress.
	Waiter      [2]future.Waker
	BreakWaiter future.Waker // see Broken
	onClose     *closeHooks  // see OnClose

	// These are set by Add.
	table *Table
	sys   int32 // -1 once released
	slot  uint32

	input
	output

	// These concern both directions.
	ready  [3]bool // by Dir: a direct call is worth making
	broken uint8   // see noteBreak
	refs   uint8   // requests in flight
	failed bool    // see Fail
	closed bool

	// Kind is set by Add.
	Kind Kind
	// Shared is the owner's, and says that the descriptor may have duplicates.
	Shared bool
	// Marks is the driver's.
	Marks uint8
	// Edged is the driver's, and says that it reports every change unasked, and
	// does not fetch.
	Edged bool
	// Emptied is set by the driver if a fetch has left nothing in the socket. A
	// direct read clears it, since that may stop short at urgent data.
	Emptied bool
}

// input is the receiving half of an FD.
type input struct {
	queue bufpool.Chain // received and not yet read
	end   uint16        // why no more can be received; it comes after the queue

	fetching    bool
	direct      uint8 // drains to go before fetching is tried again; congested if not zero
	fullRun     uint8 // consecutive receives that filled their buffer
	calmRun     uint8 // consecutive fetched receives that were small and found the queue empty
	spliced     bool  // the last receive was a splice that moved bytes
	readToStop  bool  // a short read does not prove the socket empty
	mayBeUrgent bool  // nor does EAGAIN
	lostInput   bool  // received bytes were dropped
}

// output is the sending half of an FD.
type output struct {
	send             *Op  // in flight, or done and not yet collected
	sendingElsewhere bool // another thread may have consumed ECONNRESET
	shut             bool // the owner has ended the stream, or was told that it broke
}

// Add makes fd the record of the descriptor sys, which the table now owns.
func (t *Table) Add(fd *FD, sys int, kind Kind) {
	*fd = FD{table: t, sys: int32(sys), Kind: kind}
	fd.ready[Out] = true
	fd.readToStop = kind != TCP // a Unix socket also stops short where descriptors were passed
	t.insert(fd)
	t.unclosed++
}

// Slot is for drivers: the small number by which Table.Lookup finds fd.
func (fd *FD) Slot() int { return int(fd.slot) }

// Sys returns the descriptor's number.
func (fd *FD) Sys() int { return int(fd.sys) }

// Closed reports whether Close was called.
func (fd *FD) Closed() bool { return fd.closed }

// Ready reports whether a non-blocking call in dir is worth making. If not,
// the Waiter will be woken when it is.
func (fd *FD) Ready(dir Dir) bool {
	if !fd.ready[dir] {
		fd.table.Driver.Watch(fd, dir)
	}
	return fd.ready[dir]
}

// Blocked records that a call in dir met EAGAIN.
func (fd *FD) Blocked(dir Dir) { fd.ready[dir] = false }

// Notify is for drivers: fd may be ready in dir.
func (fd *FD) Notify(dir Dir) {
	fd.ready[dir] = true
	fd.wake(dir)
	if dir == Break {
		fd.wake(In) // Quiesce may be waiting for this watch to end
	}
}

// NotifyException is for drivers that report edges: the stream has an end, an
// error or urgent data, at which a read stops short with no edge to follow.
func (fd *FD) NotifyException(urgent bool) {
	fd.readToStop = true
	fd.mayBeUrgent = fd.mayBeUrgent || urgent
}

// Hold is for drivers: a request now refers to fd's number.
func (fd *FD) Hold() { fd.refs++ }

// Release is for drivers: a request counted by Hold has ended.
func (fd *FD) Release() {
	fd.refs--
	if fd.refs > 0 || !fd.closed {
		return
	}
	if fd.lostInput && fd.end != uint16(unix.ECONNRESET) {
		// The kernel resets a connection that is closed with unread bytes,
		// but cannot know of those we took from it.
		fd.SetLingerZero()
	}
	fd.table.CountCall()
	if fd.Kind == Pollable {
		fd.table.World.Close(fd.Sys())
	} else {
		fd.table.World.CloseSocket(fd.Sys())
	}
	fd.table.remove(fd)
}

// DropInput records that bytes taken from fd will never be delivered, which
// makes Close reset the connection.
func (fd *FD) DropInput() { fd.lostInput = true }

// SetLingerZero makes Close reset the connection.
func (fd *FD) SetLingerZero() { fd.table.World.ResetOnClose(fd.Sys()) }

func (fd *FD) wake(dir Dir) {
	w := fd.BreakWaiter
	if dir != Break {
		w = fd.Waiter[dir]
	}
	if w != nil {
		w.Wake()
	}
}

type closeHooks struct{ before, after func() }

// OnClose has two functions called as fd closes, even if that is its core's doing:
// one while its number still names the socket, and one when Close is done.
func (fd *FD) OnClose(before, after func()) { fd.onClose = &closeHooks{before, after} }

// Close ends fd's requests, wakes its waiters and releases the descriptor as
// soon as it can. Further calls do nothing.
func (fd *FD) Close() {
	if fd.closed {
		return
	}
	fd.Hold()
	fd.closed = true
	fd.table.unclosed--
	if hooks := fd.onClose; hooks != nil {
		hooks.before()
		defer hooks.after()
	}
	driver := fd.table.Driver
	if fd.fetching {
		driver.Halt(fd)
	}
	if op := fd.send; op != nil && !op.Done {
		driver.Cancel(op)
	}
	driver.Forget(fd)
	for !fd.queue.Empty() {
		fd.lostInput = true
		fd.table.Buffers.Put(fd.queue.Pop())
	}
	fd.wake(In)
	fd.wake(Out)
	fd.wake(Break)
	fd.Release()
}
