package bridge

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

// A member is a listener or a connection.
type member interface {
	// drain is called as the runtime begins to drain, and stop as it aborts.
	// Neither may block.
	drain()
	stop()
}

// A keeper ties a runtime's members to its life, with a task that exists for as
// long as there are any.
type keeper struct {
	runtime *core.Runtime
	members map[member]struct{} // guarded by keepers
	empty   coop.Notify         // the last member has left

	// calls counts the reads and writes in progress, and has the bit draining.
	calls atomic.Int64
	quiet coop.Notify // calls has fallen to draining
	// stopped is set before any member is closed, since one may be another's peer.
	stopped atomic.Bool
}

const draining = 1 << 62

var keepers = struct {
	sync.Mutex
	of map[*core.Runtime]*keeper
}{of: map[*core.Runtime]*keeper{}}

// join makes m a member of rt's keeper. If rt is stopping, m is soon told.
func join(rt *core.Runtime, m member) *keeper {
	keepers.Lock()
	defer keepers.Unlock()
	k := keepers.of[rt]
	if k == nil {
		k = &keeper{runtime: rt, members: map[member]struct{}{}}
		keepers.of[rt] = k
		task := rt.Go(k.keep)
		task.SetName("bridge")
		go func() { // which also notices a task that the runtime refuses or leaves behind
			if _, err := future.BlockOn(context.Background(), task.Join()); err != nil {
				k.stop()
			}
		}()
	}
	k.members[m] = struct{}{}
	return k
}

func (k *keeper) leave(m member) {
	keepers.Lock()
	defer keepers.Unlock()
	delete(k.members, m)
	if len(k.members) == 0 && keepers.of[k.runtime] == k {
		delete(keepers.of, k.runtime)
		k.empty.NotifyOne()
	}
}

// keep waits for the drain as an ordinary task, so that the runtime cannot stop
// before the calls in progress have been counted.
func (k *keeper) keep(t *core.Task) error {
	empty := future.Case(k.empty.Wait())
	if _, err := future.Select(future.Case(core.Draining()), empty).Await(t); err != nil || empty.Err == nil {
		return err
	}
	k.calls.Or(draining)
	keepers.Lock()
	for m := range k.members {
		m.drain()
	}
	keepers.Unlock()
	t.GoBackground(func(t *core.Task) error {
		defer k.stop()
		_, err := k.empty.Wait().Await(t)
		return err
	}).SetName("bridge")
	return k.hold(t)
}

// hold keeps the drain open until no call is in progress.
func (k *keeper) hold(t *core.Task) error {
	for {
		quiet := k.quiet.Wait()
		if k.calls.Load() == draining {
			return nil
		}
		if _, err := quiet.Await(t); err != nil {
			return err
		}
	}
}

func (k *keeper) stop() {
	k.stopped.Store(true)
	keepers.Lock()
	defer keepers.Unlock()
	for m := range k.members {
		m.stop()
	}
	clear(k.members)
	if keepers.of[k.runtime] == k {
		delete(keepers.of, k.runtime)
	}
}

func (k *keeper) beginCall() {
	if k.calls.Add(1) == draining+1 {
		k.runtime.Go(k.hold).SetName("bridge")
	}
}

func (k *keeper) endCall() {
	if k.calls.Add(-1) == draining {
		k.quiet.NotifyAll()
	}
}
