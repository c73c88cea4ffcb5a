package net

import "github.com/percore/percore/future"

// A line holds waiting futures in the order of their arrival.
type line struct{ first, last *place }

// A place stands for a future in a line, so that the future can stay on its
// task's stack. Spare ones are linked by next.
type place struct {
	line       *line
	prev, next *place
	waker      future.Waker
	need       int64 // room for a write; for a flush, the count to be reached
}

func (l *line) join(spare **place, need int64) *place {
	p := *spare
	if p == nil {
		p = new(place)
	}
	*spare = p.next
	*p = place{line: l, prev: l.last, need: need}
	if l.last == nil {
		l.first = p
	} else {
		l.last.next = p
	}
	l.last = p
	return p
}

func (p *place) leave(spare **place) {
	if p.prev == nil {
		p.line.first = p.next
	} else {
		p.prev.next = p.next
	}
	if p.next == nil {
		p.line.last = p.prev
	} else {
		p.next.prev = p.prev
	}
	*p = place{next: *spare}
	*spare = p
}
