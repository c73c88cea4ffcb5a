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
	buffersInUse
	buffersIdle
	descriptors
	pipes
	goroutines
	tasks
	gaugeCount
)

// A sample is the value of every gauge at one time.
type sample [gaugeCount]int

// Receive buffers follow the largest recent burst, which may come in any round.
const (
	// mostBuffers is what a core may lend to the kernel, and what it may keep for reuse.
	mostBuffers = 1024
	// bufferKiB is the heap that one takes, with its padding.
	bufferKiB = 18
)

// gauges describes a sample.
var gauges = [gaugeCount]struct {
	name, metric string
	shift        int // from the metric's unit to the gauge's
	// slack is for each core: what a pool may still take after the first rounds,
	// and what may be in passing at rest.
	slack int
	// perBuffer is what each further receive buffer adds. The collector lets the
	// process grow by twice what is live.
	perBuffer int
}{
	residentMemory: {"resident KiB", "process_resident_memory_bytes", 10, 4 << 10, 2 * bufferKiB},
	heap:           {"heap KiB", "go_memstats_heap_alloc_bytes", 10, 2 << 10, bufferKiB},
	buffersInUse:   {name: "buffers in use", metric: "percore_core_buffers_in_use", slack: mostBuffers},
	buffersIdle:    {name: "buffers idle", metric: "percore_core_buffers_idle", slack: mostBuffers},
	descriptors:    {name: "descriptors", slack: 1},
	pipes:          {name: "pipe ends", slack: 16},
	goroutines:     {name: "goroutines", metric: "go_goroutines", slack: 16},
	tasks:          {name: "tasks", metric: "percore_core_tasks", slack: 1},
}

func heading() string {
	var b strings.Builder
	for _, g := range gauges {
		b.WriteString("  " + g.name)
	}
	return b.String()
}

// String lines the values up under the heading.
func (s sample) String() string {
	var b strings.Builder
	for i, g := range gauges {
		fmt.Fprintf(&b, "  %*d", len(g.name), s[i])
	}
	return b.String()
}

// growth compares the highest of the first quarter of the samples, while pools
// fill, with the lowest of the last quarter, so that no spike counts as a leak.
func growth(samples []sample, cores int) error {
	quarter := len(samples) / 4
	first, last := samples[:quarter], samples[len(samples)-quarter:]
	fewest, _ := span(first, sample.buffers)
	_, most := span(last, sample.buffers)
	moreBuffers := max(most-fewest, 0)

	var faults []error
	for i, g := range gauges {
		value := func(s sample) int { return s[i] }
		_, early := span(first, value)
		late, _ := span(last, value)
		if slack := g.slack*cores + g.perBuffer*moreBuffers; late-early > slack {
			faults = append(faults, fmt.Errorf("%s grew by %d, which is more than the %d allowed", g.name, late-early, slack))
		}
	}
	return errors.Join(faults...)
}

func (s sample) buffers() int { return s[buffersInUse] + s[buffersIdle] }

func span(samples []sample, value func(sample) int) (lowest, highest int) {
	var values []int
	for _, s := range samples {
		values = append(values, value(s))
	}
	return slices.Min(values), slices.Max(values)
}
