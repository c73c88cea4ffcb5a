package coro

import (
	"sync"
	"time"
)

// A Waiter suspends goroutines in place of Go's scheduler. It is the part of a
// world.World that packages below that one need.
type Waiter interface {
	Wait(timeout time.Duration, signals ...<-chan struct{}) int
}

var bound sync.Map // from a goroutine's self to its Waiter

// Bind makes Bound return w to the calling goroutine, which must call undo before
// it ends: the Go runtime reuses goroutine descriptors.
func Bind(w Waiter) (undo func()) {
	g := self()
	before, nested := bound.Swap(g, w)
	if nested {
		return func() { bound.Store(g, before) }
	}
	return func() { bound.Delete(g) }
}

// Bound returns the calling goroutine's Waiter, or nil.
func Bound() Waiter {
	value, _ := bound.Load(self())
	w, _ := value.(Waiter)
	return w
}

// Self returns an identity of the calling goroutine, which no other has while it lives.
func Self() uintptr { return self() }
