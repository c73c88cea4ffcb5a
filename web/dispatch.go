package web

import (
	"sync/atomic"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/reactor"
)

// A batch is the calls of standard handlers that one turn of a core's loop made.
// Starting them together wakes another thread once, and not once for each.
//
// One goroutine runs them in turn, on a stack that has already grown. It keeps a
// spare goroutine runnable, which takes over if a handler blocks or a CPU is free.
type batch struct {
	calls []*standardCall
	next  atomic.Int32
	spare atomic.Bool
}

// batches holds the batch that each core is filling, if any.
var batches core.Local[*batch]

// dispatch has call run on a goroutine, from the core's next turn on.
func dispatch(c *core.Core, home *reactor.Reactor, call *standardCall) {
	filling := batches.Get(c)
	if *filling == nil {
		*filling = new(batch)
		home.Post(func() {
			full := *filling
			*filling = nil
			go full.work()
		})
	}
	(*filling).calls = append((*filling).calls, call)
}

func (b *batch) work() {
	for {
		i := int(b.next.Add(1)) - 1
		if i >= len(b.calls) {
			return
		}
		if i+1 < len(b.calls) && !b.spare.Swap(true) {
			go b.takeOver()
		}
		call := b.calls[i]
		b.calls[i] = nil // a handler that runs for long must not keep the others
		call.run()
	}
}

func (b *batch) takeOver() {
	b.spare.Store(false)
	b.work()
}
