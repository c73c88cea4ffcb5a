package reactor

import (
	"encoding/binary"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

// The states of the doorbell. Other threads publish their work and then move it
// to rung; the core moves it back to awake and then looks for work, and sleeps
// only from awake. So no work is slept on, and only the one ringer who finds
// the core asleep makes a system call.
const (
	awake = iota
	asleep
	rung
)

type inbox struct {
	state    atomic.Uint32
	messages atomic.Pointer[message] // newest first

	bell    poll.FD
	bellSys int
	// The eventfd may be closed only when every write that is owed has been made.
	owed    uint64
	written atomic.Uint64
}

// A message is delivered by waking it, on the core.
type message struct {
	next *message
	to   future.Waker
}

// inboxClosed heads the messages of a reactor that takes no more.
var inboxClosed = new(message)

// A WakerFunc is a function that serves as a Waker.
type WakerFunc func()

// Wake calls f.
func (f WakerFunc) Wake() { f() }

func (r *Reactor) openBell() (err error) {
	if r.bellSys, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	r.Add(&r.bell, r.bellSys, poll.Pollable)
	return nil
}

// Ring makes Rung true and ends a Sleep. Any goroutine may call it, at any time.
func (r *Reactor) Ring() {
	if r.state.Load() == rung || r.state.Swap(rung) != asleep {
		return
	}
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(r.bellSys, one[:]) // the counter is drained long before it could fill
	r.written.Add(1)
}

// Asleep reports whether the core is in Sleep. Any goroutine may call it.
func (r *Reactor) Asleep() bool { return r.state.Load() == asleep }

// Rung reports whether Ring was called since the last Answer.
func (r *Reactor) Rung() bool { return r.state.Load() == rung }

// Answer resets the doorbell and delivers the messages.
func (r *Reactor) Answer() {
	r.state.Store(awake)
	if r.messages.Load() != nil {
		deliver(r.messages.Swap(nil))
	}
}

// Sleep waits as Driver.Poll does, unless the bell has rung or idle, which is
// asked once Asleep is true, says no.
func (r *Reactor) Sleep(timeout time.Duration, idle func() bool) {
	for r.bell.Ready(poll.In) {
		var count [8]byte
		r.CountCall()
		_, _ = unix.Read(r.bellSys, count[:]) // EAGAIN is as good as a count
		r.bell.Blocked(poll.In)
	}
	if !r.state.CompareAndSwap(awake, asleep) {
		return
	}
	if idle() {
		r.Driver.Poll(timeout)
	}
	if !r.state.CompareAndSwap(asleep, awake) {
		r.owed++
	}
}

// Post has the core call f, which must not block or panic, between two polls.
// Any goroutine may call it. It returns false if the core has stopped; otherwise
// f is sure to run, in the order of posting.
func (r *Reactor) Post(f func()) bool { return r.send(&message{to: WakerFunc(f)}) }

func (r *Reactor) send(m *message) bool {
	for {
		if m.next = r.messages.Load(); m.next == inboxClosed {
			return false
		}
		if r.messages.CompareAndSwap(m.next, m) {
			r.Ring()
			return true
		}
	}
}

func deliver(newest *message) {
	var oldest *message
	for m := newest; m != nil; {
		m.next, oldest, m = oldest, m, m.next
	}
	for oldest != nil {
		m := oldest
		oldest, m.next = m.next, nil
		m.to.Wake()
	}
}

// CloseInbox delivers the last messages. Neither Answer nor Sleep may follow.
func (r *Reactor) CloseInbox() {
	deliver(r.messages.Swap(inboxClosed))
	for r.written.Load() != r.owed {
		time.Sleep(50 * time.Microsecond)
	}
}
