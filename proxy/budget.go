package proxy

import (
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/reserve"
	"github.com/percore/percore/internal/world"
)

// relayCost is the descriptors of one relayed client: its own and its upstream's.
const relayCost = 2

// A budget lends descriptors to the listeners. While it has enough, taking and
// giving need no lock. Those who must wait are served in order, except that one
// within its reserve passes those beyond theirs.
//
// Each method takes the count of what the listener holds, or nil if the budget is its own.
type budget struct {
	division atomic.Pointer[division]
	lent     atomic.Int64
	waiting  atomic.Int64 // the length of line

	mu   sync.Mutex
	line []*claimant
}

type claimant struct {
	held    *atomic.Int64
	n       int64
	granted coop.Notify
}

// tryTake takes n descriptors if they are free, and not due to one who is waiting.
func (b *budget) tryTake(held *atomic.Int64, n int64) bool {
	d := b.division.Load()
	return (b.waiting.Load() == 0 || d.reserves(held, n)) && d.claim(&b.lent, held, n)
}

// claimAny takes n descriptors if there are any, whoever's they are.
func (b *budget) claimAny(held *atomic.Int64, n int64) bool {
	whole := division{size: b.division.Load().size}
	return whole.claim(&b.lent, held, n)
}

// take waits for n descriptors. If t is aborted, it takes none.
func (b *budget) take(t *core.Task, held *atomic.Int64, n int64) error {
	c := &claimant{held: held, n: n}
	b.mu.Lock()
	b.line = append(b.line, c)
	b.waiting.Add(1)
	b.mu.Unlock()
	b.serveLine()
	_, err := c.granted.Wait().Await(t)
	if err != nil && !b.withdraw(c) {
		b.give(held, n)
	}
	return err
}

// withdraw reports whether c was still in line.
func (b *budget) withdraw(c *claimant) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(b.line, c)
	if i >= 0 {
		b.line = slices.Delete(b.line, i, i+1)
		b.waiting.Add(-1)
	}
	return i >= 0
}

func (b *budget) serveLine() {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := b.division.Load()
	b.line = slices.DeleteFunc(b.line, func(c *claimant) bool {
		if !d.claim(&b.lent, c.held, c.n) {
			return false
		}
		b.waiting.Add(-1)
		c.granted.NotifyOne()
		return true
	})
}

// give returns n descriptors. It may be called from any goroutine.
func (b *budget) give(held *atomic.Int64, n int64) {
	if held != nil {
		held.Add(-n)
	}
	b.lent.Add(-n)
	if b.waiting.Load() > 0 {
		b.serveLine()
	}
}

// redivide sets how many descriptors b has, and for whom. Those already lent stay so.
func (b *budget) redivide(d *division) {
	b.division.Store(d)
	b.serveLine()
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
