package proxy

import (
	"os"
	"sync/atomic"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/reserve"
	"github.com/percore/percore/internal/world"
)

// relayCost is the descriptors of one relayed client: its own and its upstream's.
const relayCost = 2

// A budget lends descriptors to the cores. While it has enough, taking and
// giving are one atomic step each. Those who must wait are served in order.
type budget struct {
	size, lent atomic.Int64
	waiting    atomic.Int64
	turn       coop.Mutex // held by the first in line
	freed      coop.Notify
}

// tryTake takes n descriptors if they are free and nobody is waiting.
func (b *budget) tryTake(n int64) bool { return b.waiting.Load() == 0 && b.claim(n) }

func (b *budget) claim(n int64) bool {
	for {
		lent := b.lent.Load()
		if lent+n > b.size.Load() {
			return false
		}
		if b.lent.CompareAndSwap(lent, lent+n) {
			return true
		}
	}
}

// take waits for n descriptors. If t is aborted, it takes none.
func (b *budget) take(t *core.Task, n int64) error {
	if b.tryTake(n) {
		return nil
	}
	b.waiting.Add(1)
	defer b.waiting.Add(-1)
	if _, err := b.turn.Lock().Await(t); err != nil {
		return err
	}
	defer b.turn.Unlock()
	for !b.claim(n) {
		if _, err := b.freed.Wait().Await(t); err != nil {
			return err
		}
	}
	return nil
}

// give returns n descriptors. It may be called from any goroutine.
func (b *budget) give(n int64) {
	b.lent.Add(-n)
	if b.waiting.Load() > 0 {
		b.freed.NotifyOne()
	}
}

// resize sets how many descriptors b has. Those already lent stay so.
func (b *budget) resize(size int64) {
	b.size.Store(max(size, relayCost))
	b.freed.NotifyOne()
}

// An allowance divides the process's descriptors between clients and the rest.
type allowance struct {
	limit           int64
	inUse           int64 // before any listener was bound
	probes, lookups int64 // how many may run at once
}

const (
	// housekeeping is kept for admin clients, log files and the files of a reload.
	housekeeping = 10
	// lookupCost is a socket for each address family.
	lookupCost = 2
)

func measureAllowance(w world.World) (allowance, error) {
	open, limit, err := w.DescriptorUse() // if open is unknown, the reserve is that much smaller
	if err != nil {
		return allowance{}, os.NewSyscallError("getrlimit", err)
	}
	return allowance{limit: limit, inUse: open, probes: max(2, limit/32), lookups: max(2, limit/64)}, nil
}

// forClients returns what is left for clients while next is in force.
func (a allowance) forClients(next *plan) int64 {
	kept := housekeeping + a.probes + a.lookups*lookupCost + a.limit/reserve.PipeShare
	for _, s := range next.bound() {
		kept += s.descriptors()
	}
	// With many listeners, the reserve is for a worst case that would leave nothing.
	unused := a.limit - a.inUse
	return max(unused-kept, unused/8)
}
