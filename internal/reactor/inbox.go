package reactor

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/poll"
)

// The states of an inbox. Other threads publish their work and then move it to
// alerted; the core moves it back to awake and then looks for work, and sleeps
// only from awake. So no work is slept on, and only the one thread that finds
// the core asleep makes a system call.
const (
	awake = iota
	asleep
	alerted
)

type inbox struct {
	state    atomic.Uint32
	messages list.Stack[func()]

	// A write to the eventfd ends the core's sleep. It may be closed only when
	// every write that is owed has been made.
	eventfd    poll.FD
	eventfdSys int
	owed       uint64
	written    atomic.Uint64
}

// A message is a function to be called on the core.
type message = list.StackNode[func()]

// A WakerFunc is a function that serves as a Waker.
type WakerFunc func()

// Wake calls f.
func (f WakerFunc) Wake() { f() }

func (r *Reactor) openInbox() error {
	sys, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	r.eventfdSys = sys
	r.Add(&r.eventfd, sys, poll.Pollable)
	r.Driver.Watch(&r.eventfd, poll.In)
	if err := r.eventfd.Failure(); err != nil {
		r.eventfd.Close()
		return fmt.Errorf("watching the core's eventfd: %w", err)
	}
	return nil
}

// Alert makes Alerted true and ends a Sleep. Any goroutine may call it, at any time.
func (r *Reactor) Alert() {
	if r.state.Load() == alerted || r.state.Swap(alerted) != asleep {
		return
	}
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(r.eventfdSys, one[:]) // the counter is drained long before it could fill
	r.written.Add(1)
}

// Asleep reports whether the core is in Sleep. Any goroutine may call it.
func (r *Reactor) Asleep() bool { return r.state.Load() == asleep }

// Alerted reports whether Alert was called since the last Answer.
func (r *Reactor) Alerted() bool { return r.state.Load() == alerted }

// Answer makes Alerted false and delivers the messages.
func (r *Reactor) Answer() {
	r.state.Store(awake)
	r.messages.Drain(deliver)
}

// Sleep waits as Driver.Poll does, unless Alerted is true or idle, which is
// asked once Asleep is true, says no.
func (r *Reactor) Sleep(timeout time.Duration, idle func() bool) {
	for r.eventfd.Ready(poll.In) {
		var count [8]byte
		r.CountCall()
		_, _ = unix.Read(r.eventfdSys, count[:]) // EAGAIN is as good as a count
		r.eventfd.Blocked(poll.In)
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
func (r *Reactor) Post(f func()) bool { return r.send(&message{Value: f}) }

func (r *Reactor) send(m *message) bool {
	if !r.messages.Push(m) {
		return false
	}
	r.Alert()
	return true
}

func deliver(f func()) { f() }

// CloseInbox delivers the last messages. Neither Answer nor Sleep may follow.
func (r *Reactor) CloseInbox() {
	r.messages.Close(deliver)
	for r.written.Load() != r.owed {
		time.Sleep(50 * time.Microsecond)
	}
}
