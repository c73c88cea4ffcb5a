package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	residentMemory = iota
	heap
	descriptors
	pipes
	goroutines
	tasks
	gaugeCount
)

// A sample is the value of every gauge at one time.
type sample [gaugeCount]int

// gauges describes a sample. The slack, which is for each core, is what a pool
// may still take after the first rounds, and what may be in passing at rest.
var gauges = [gaugeCount]struct {
	name, metric string
	unit, slack  int
}{
	residentMemory: {"resident KiB", "process_resident_memory_bytes", 1 << 10, 4 << 10},
	heap:           {"heap KiB", "go_memstats_heap_alloc_bytes", 1 << 10, 1 << 10},
	descriptors:    {name: "descriptors", slack: 1},
	pipes:          {name: "pipe ends", slack: 16},
	goroutines:     {"goroutines", "go_goroutines", 1, 16},
	tasks:          {"tasks", "percore_core_tasks", 1, 1},
}

func heading() string {
	var b strings.Builder
	for _, g := range gauges {
		fmt.Fprintf(&b, "%13s", g.name)
	}
	return b.String()
}

// String lines the values up under the heading.
func (s sample) String() string {
	var b strings.Builder
	for _, value := range s {
		fmt.Fprintf(&b, "%13d", value)
	}
	return b.String()
}

// growth compares the highest of the first quarter of the samples, while pools
// fill, with the lowest of the last quarter, so that no spike counts as a leak.
func growth(samples []sample, cores int) error {
	var faults []error
	for i, g := range gauges {
		var values []int
		for _, s := range samples {
			values = append(values, s[i])
		}
		quarter := len(values) / 4
		early, late := slices.Max(values[:quarter]), slices.Min(values[len(values)-quarter:])
		if slack := g.slack * cores; late-early > slack {
			faults = append(faults, fmt.Errorf("%s grew from %d to %d, which is more than the %d allowed", g.name, early, late, slack))
		}
	}
	return errors.Join(faults...)
}
