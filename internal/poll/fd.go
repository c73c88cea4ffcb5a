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

// An FD is a descriptor on a core.
//
// Close marks it and wakes its waiters, but the number is released only when no
// request refers to it, so that a queued entry cannot hit the next file to get
// that number. After Close, only Write may be called, to collect its result.
type FD struct {
	// Waiter is woken when its direction makes progress.
	Waiter [2]future.Waker

	table      *Table
	head, tail *bufpool.Buffer // received and not yet read
	onClose    *closeHooks     // see OnClose
	send       *Op             // in flight, or done and not yet collected
	sys        int32

	// end is why no more can be received; it comes after the queued bytes.
	end     uint16
	buffers uint16 // length of the queue
	refs    uint8  // requests in flight

	Kind Kind
	// Shared says that the descriptor may have duplicates.
	Shared bool
	// Marks is the driver's.
	Marks uint8

	ready      [2]bool // a direct call is worth making
	fetching   bool
	direct     uint8 // drains to go before fetching is tried again
	fullRun    uint8 // consecutive receives that filled their buffer
	spliced    bool  // the last receive was a splice that moved bytes
	readToStop bool  // a short read does not prove the socket empty
	broken     uint8 // the errno that ended the connection, if a send consumed it
	failed     bool  // see Fail
	lostInput  bool  // received bytes were dropped by Close
	closed     bool

	sendingElsewhere bool // another thread may have consumed ECONNRESET
}

// Add makes fd the record of the descriptor sys, which the table now owns.
func (t *Table) Add(fd *FD, sys int, kind Kind) {
	// A Unix socket also stops short where descriptors were passed.
	*fd = FD{table: t, sys: int32(sys), Kind: kind, ready: [2]bool{Out: true}, readToStop: kind != TCP}
	if sys >= len(t.fds) {
		t.fds = append(t.fds, make([]*FD, sys+1-len(t.fds))...)
	}
	t.fds[sys] = fd
	t.open++
	t.unclosed++
}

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
}

// NotifyException is for drivers that report edges: the stream has an end, an
// error or urgent data, at which a read stops short with no edge to follow.
func (fd *FD) NotifyException() { fd.readToStop = true }

// Hold is for drivers: a request now refers to fd's number.
func (fd *FD) Hold() { fd.refs++ }

// Release is for drivers: a request counted by Hold has ended.
func (fd *FD) Release() {
	if fd.refs--; fd.refs > 0 || !fd.closed {
		return
	}
	if fd.lostInput {
		// The kernel resets a connection that is closed with unread bytes,
		// but cannot know of those we took from it.
		fd.SetLingerZero()
	}
	fd.table.fds[fd.sys] = nil
	fd.table.open--
	fd.table.CountCall()
	_ = unix.Close(fd.Sys()) // the number is released whatever close says
	fd.sys = -1
}

// DropInput records that bytes taken from fd will never be delivered, which
// makes Close reset the connection.
func (fd *FD) DropInput() { fd.lostInput = true }

// SetLingerZero makes Close reset the connection.
func (fd *FD) SetLingerZero() {
	_ = unix.SetsockoptLinger(fd.Sys(), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // cannot fail on a socket
}

func (fd *FD) wake(dir Dir) {
	if w := fd.Waiter[dir]; w != nil {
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
	for fd.head != nil {
		fd.lostInput = true
		fd.table.Pool.Put(fd.pop())
	}
	fd.wake(In)
	fd.wake(Out)
	fd.Release()
}
