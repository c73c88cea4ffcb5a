package list

import "sync/atomic"

// A StackNode is a place in a [Stack]. It can be in one stack at a time.
type StackNode[T any] struct {
	next *StackNode[T]
	// Value is usually a pointer to what embeds the node.
	Value T
}

// A Stack carries values from any number of goroutines to one, without a lock.
// The zero Stack is empty and open.
type Stack[T any] struct {
	newest atomic.Pointer[StackNode[T]]
	closed StackNode[T] // newest points here once the stack is closed
}

// Push adds n, unless s is closed, and reports whether it did. Any goroutine
// may call it.
func (s *Stack[T]) Push(n *StackNode[T]) bool {
	for {
		n.next = s.newest.Load()
		if n.next == &s.closed {
			return false
		}
		if s.newest.CompareAndSwap(n.next, n) {
			return true
		}
	}
}

// Drain empties s, which must be open, and calls take with each value, oldest
// first. A node may be pushed again from the moment that take is called for it.
func (s *Stack[T]) Drain(take func(T)) {
	if s.newest.Load() != nil {
		drain(s.newest.Swap(nil), take)
	}
}

// Close is like Drain, and makes every later Push fail.
func (s *Stack[T]) Close(take func(T)) { drain(s.newest.Swap(&s.closed), take) }

func drain[T any](newest *StackNode[T], take func(T)) {
	var oldest *StackNode[T]
	for newest != nil {
		n := newest
		newest = n.next
		n.next, oldest = oldest, n
	}
	for oldest != nil {
		n := oldest
		oldest, n.next = n.next, nil
		take(n.Value)
	}
}
