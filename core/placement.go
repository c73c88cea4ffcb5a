package core

import (
	"fmt"
	"slices"

	"github.com/percore/percore/internal/host"
)

// A Placement says which CPUs the cores run on.
//
// The zero Placement pins the cores only if there is one for every CPU that the
// process may use. Otherwise containers that have a quota but no cpuset would
// all pin to the same first CPUs.
type Placement struct {
	policy policy
	cpus   []int
}

type policy uint8

const (
	pinIfCovering policy = iota
	unpinned
	scattered
	packed
	chosen
)

// noCPU is the CPU of a core that is not pinned.
const noCPU = -1

// Unpinned leaves the cores to the kernel's scheduler.
func Unpinned() Placement { return Placement{policy: unpinned} }

// Scattered pins the cores as far apart as it can: over packages first, then over
// physical cores, and only then to sibling hardware threads.
func Scattered() Placement { return Placement{policy: scattered} }

// Packed pins the cores as close together as it can, so that they share caches.
func Packed() Placement { return Placement{policy: packed} }

// OnCPUs pins core i to cpus[i]. Config.Cores then defaults to len(cpus).
func OnCPUs(cpus ...int) Placement { return Placement{chosen, slices.Clone(cpus)} }

// assign returns the CPU of each core.
func (p Placement) assign(h host.Host, cores int, allowed []int) ([]int, error) {
	switch {
	case p.policy == unpinned, p.policy == pinIfCovering && cores != len(allowed):
		return slices.Repeat([]int{noCPU}, cores), nil
	case p.policy == chosen:
		for _, cpu := range p.cpus {
			if !slices.Contains(allowed, cpu) {
				return nil, fmt.Errorf("percore: cannot pin a core to CPU %d: the process may use only %v", cpu, allowed)
			}
		}
		if cores != len(p.cpus) {
			return nil, fmt.Errorf("percore: there are %d cores, but OnCPUs names %d CPUs", cores, len(p.cpus))
		}
		return p.cpus, nil
	case cores > len(allowed):
		return nil, fmt.Errorf("percore: cannot pin %d cores: the process may use only CPUs %v", cores, allowed)
	case p.policy == scattered:
		return h.Spread(allowed)[:cores], nil
	case p.policy == packed:
		return h.Packed(allowed)[:cores], nil
	}
	return allowed, nil
}
