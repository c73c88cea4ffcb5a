package reactor

import (
	"sync/atomic"
	"time"

	"github.com/percore/percore/internal/list"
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
	doorbell doorbell
}

// A message is a function to be called on the core.
type message = list.StackNode[func()]

// Alert makes Alerted true and ends a Sleep. Any goroutine may call it, at any time.
func (r *Reactor) Alert() {
	if r.state.Load() != alerted && r.state.Swap(alerted) == asleep {
		r.doorbell.press()
	}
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
	r.doorbell.clear(&r.Table)
	if !r.state.CompareAndSwap(awake, asleep) {
		return
	}
	if idle() {
		r.Driver.Poll(timeout)
	}
	if !r.state.CompareAndSwap(asleep, awake) {
		r.doorbell.owed++
	}
}

// Doze and Rise stand for Sleep on a stepped core, which is asleep between turns.
func (r *Reactor) Doze() { r.state.CompareAndSwap(awake, asleep) }

// Rise undoes Doze.
func (r *Reactor) Rise() { r.state.CompareAndSwap(asleep, awake) }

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
	r.doorbell.settle()
}
