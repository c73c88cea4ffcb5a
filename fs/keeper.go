package fs

import (
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

// A keeper runs a task for as long as requests are in flight that no other task
// need be awaiting: those of Readers and Writers. A core stops when its tasks have
// ended, and would otherwise leave such requests holding their descriptors.
type keeper struct {
	requests int
	running  bool
	waker    future.Waker
}

func (k *keeper) add(cx *future.Context) {
	k.requests++
	if !k.running {
		k.running = true
		core.Spawn(core.Of(cx), future.Func(k.poll)).SetName("fs read-ahead and write-behind")
	}
}

func (k *keeper) done() {
	k.requests--
	if k.requests == 0 && k.waker != nil {
		k.waker.Wake()
	}
}

func (k *keeper) poll(cx *future.Context, _ bool) future.Poll[struct{}] {
	if k.requests > 0 {
		k.waker = cx.WakerFor("a disk")
		return future.Pending[struct{}]()
	}
	*k = keeper{}
	return future.Done(struct{}{}, nil)
}
