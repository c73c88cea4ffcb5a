// Package list has the runtime's two linked lists. Both allocate nothing: an
// element embeds the node that links it.
package list

import "iter"

// A Node is a place in a [Queue]. It can be in one queue at a time.
type Node[T any] struct {
	prev, next *Node[T]
	// Value is usually a pointer to what embeds the node.
	Value T
}

// A Queue is a first-in, first-out list from which any node can also be removed.
// The zero Queue is empty.
type Queue[T any] struct{ head, tail *Node[T] }

// Empty reports whether q has no node.
func (q *Queue[T]) Empty() bool { return q.head == nil }

// Holds reports whether n, which must not be in another queue, is in q.
func (q *Queue[T]) Holds(n *Node[T]) bool { return n.prev != nil || q.head == n }

// First returns the oldest value of q, which must not be empty.
func (q *Queue[T]) First() T { return q.head.Value }

// Last returns the newest value of q, which must not be empty.
func (q *Queue[T]) Last() T { return q.tail.Value }

// Push adds n at the end.
func (q *Queue[T]) Push(n *Node[T]) {
	if q.head == nil {
		q.head = n
	} else {
		n.prev, q.tail.next = q.tail, n
	}
	q.tail = n
}

// Pop removes and returns the oldest value of q, which must not be empty.
func (q *Queue[T]) Pop() T {
	n := q.head
	q.head, n.next = n.next, nil
	if q.head == nil {
		q.tail = nil
	} else {
		q.head.prev = nil
	}
	return n.Value
}

// Remove takes n out of q, and reports whether it was there. It must not be in
// another queue.
func (q *Queue[T]) Remove(n *Node[T]) bool {
	if !q.Holds(n) {
		return false
	}
	if n.prev == nil {
		q.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		q.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next = nil, nil
	return true
}

// All yields the values, oldest first. The loop must not change q.
func (q *Queue[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for n := q.head; n != nil && yield(n.Value); {
			n = n.next
		}
	}
}
