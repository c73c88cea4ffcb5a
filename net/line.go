package net

import (
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/list"
)

// A line holds waiting futures in the order of their arrival.
type line struct{ list.Queue[*place] }

// A place stands for a future in a line, so that the future can stay on its
// task's stack. Places that are not in use wait in a line of spares.
type place struct {
	node  list.Node[*place]
	line  *line
	waker future.Waker
	need  int64 // room for a write; for a flush, the count to be reached
}

// first returns nil if l is empty.
func (l *line) first() *place {
	if l.Empty() {
		return nil
	}
	return l.First()
}

func (l *line) join(spare *line, need int64) *place {
	var p *place
	if spare.Empty() {
		p = new(place)
		p.node.Value = p
	} else {
		p = spare.Pop()
	}
	p.line, p.need = l, need
	l.Push(&p.node)
	return p
}

func (p *place) leave(spare *line) {
	p.line.Remove(&p.node)
	p.line, p.waker = nil, nil
	spare.Push(&p.node)
}
