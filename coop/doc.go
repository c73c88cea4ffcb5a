// Package coop lets tasks wait for one another without blocking their cores.
//
// It has channels ([Chan], [Oneshot], [Broadcast], [Watch] and [Mesh]), locks
// ([Mutex], [RWMutex], [Semaphore] and [Notify]), and bridges to ordinary Go
// ([RecvFrom], [SendTo], [Done] and [Signal]).
//
// A method that may wait returns a future, and does nothing until that is
// awaited. Every other method, such as TrySend, acts at once. Channels and locks
// allocate nothing in the steady state if their futures are awaited directly.
//
// Everything here may be shared by cores, runtimes and plain goroutines, which
// wait with [future.BlockOn]. The exceptions are the channels made by
// [NewLocalChan] and [NewLocalOneshot], which take no lock and serve one core.
//
// # Fairness
//
// Waiters are served in the order of their first polls. What is released goes to
// the first of them there and then, so no later call can take it away.
//
// # Cancellation
//
// A cancelled Recv, Lock, Acquire or Wait takes nothing: what had been set aside
// for it goes to the next waiter. These can lose a [future.Select] without harm.
// Send and the bridges may have taken effect by the time they are cancelled, and
// then report success.
//
// # Closing
//
// Anyone may close a channel, more than once. Sends then fail with [ErrClosed].
// Receives yield the values that are left and then [io.EOF], so [future.Repeat]
// makes a stream of any Recv method.
package coop

import "errors"

var (
	// ErrClosed is the error of a send to a closed channel. Nothing was sent.
	ErrClosed = errors.New("coop: the channel is closed")
	// ErrFull is the error of a TrySend where Send would wait.
	ErrFull = errors.New("coop: the channel is full")
	// ErrEmpty is the error of a TryRecv where Recv would wait.
	ErrEmpty = errors.New("coop: the channel is empty")
)
