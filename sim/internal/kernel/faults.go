package kernel

import (
	"time"

	"github.com/percore/percore/sim/internal/choice"
)

// Faults is a set of the faults that a seed may choose. Package sim documents them.
type Faults uint32

// The faults.
const (
	Delays Faults = 1 << iota
	ShortIO
	FullBuffers
	Partitions
	Resets
	VanishedPeers
	BadDatagrams
	NoDescriptors
	FailedLookUps
	FullDisk
	Pauses
	Crashes

	AllFaults Faults = 1<<iota - 1
)

// A decision is a kind of choice that is made about a host.
type decision uint8

const (
	taskOrder decision = iota
	completionDriver
	lateCompletion
	lostCancel
	survivingWrites
	slowStep
	slowPacket
	slowDisk
	slowLookUp
	shortRead
	shortWrite
	smallBuffer
	partition
	reset
	vanish
	lostDatagram
	repeatedDatagram
	lateDatagram
	descriptorShortage
	failedLookUp
	diskShortage
	pause
	crash
	decisions
)

// rules give each decision its name, the fault that allows it, and how many
// occasions it takes, roughly, to come about once.
var rules = [decisions]struct {
	name  string
	fault Faults
	once  int
}{
	taskOrder:          {name: "task"},
	completionDriver:   {name: "ring"},
	lateCompletion:     {name: "late-completion"},
	lostCancel:         {name: "lost-cancel"},
	survivingWrites:    {name: "surviving-writes"},
	slowStep:           {"slow-step", Delays, 50},
	slowPacket:         {"slow-packet", Delays, 10},
	slowDisk:           {"slow-disk", Delays, 4},
	slowLookUp:         {"slow-look-up", Delays, 4},
	shortRead:          {"short-read", ShortIO, 8},
	shortWrite:         {"short-write", ShortIO, 8},
	smallBuffer:        {"small-buffer", FullBuffers, 3},
	partition:          {"partition", Partitions, 100},
	reset:              {"reset", Resets, 50},
	vanish:             {"vanish", VanishedPeers, 100},
	lostDatagram:       {"lost-datagram", BadDatagrams, 10},
	repeatedDatagram:   {"repeated-datagram", BadDatagrams, 10},
	lateDatagram:       {"late-datagram", BadDatagrams, 10},
	descriptorShortage: {"no-descriptors", NoDescriptors, 30},
	failedLookUp:       {"failed-look-up", FailedLookUps, 6},
	diskShortage:       {"full-disk", FullDisk, 20},
	pause:              {"pause", Pauses, 60},
	crash:              {"crash", Crashes, 50},
}

// IsFault reports whether c injects a fault, rather than picks an order or an input.
func IsFault(c choice.Choice) bool {
	for _, rule := range rules {
		if rule.name == c.Kind {
			return rule.fault != 0
		}
	}
	return false
}

// The lengths of faults, mildest first.
var (
	delays  = []time.Duration{100 * time.Microsecond, 300 * time.Microsecond, time.Millisecond, 3 * time.Millisecond, 10 * time.Millisecond, 40 * time.Millisecond, 200 * time.Millisecond}
	outages = []time.Duration{10 * time.Millisecond, 100 * time.Millisecond, time.Second, 3 * time.Second, 12 * time.Second, 40 * time.Second}
)

func (h *Host) stream(d decision) *choice.Stream {
	if h.streams[d] == nil {
		h.streams[d] = h.k.Choices.Stream(rules[d].name, h.Name)
	}
	return h.streams[d]
}

// inject returns zero, or from 1 to n if the seed has d come about here.
func (h *Host) inject(d decision, n int) int {
	if h.faults&rules[d].fault == 0 || h.k.over {
		return 0
	}
	return h.stream(d).Rarely(rules[d].once, n)
}

func (h *Host) injectFor(d decision, lengths []time.Duration, what string) time.Duration {
	i := h.inject(d, len(lengths))
	if i == 0 {
		return 0
	}
	h.trace(Fault, "%s %v", what, lengths[i-1])
	return lengths[i-1]
}

var delayed = [...]string{
	slowStep: "a core or thread is held up for", slowPacket: "a packet is delayed by",
	slowDisk: "the disk takes", slowLookUp: "a look-up takes",
}

func (h *Host) delay(d decision) time.Duration { return h.injectFor(d, delays, delayed[d]) }

// shorten returns how many of n bytes a read or write moves.
func (h *Host) shorten(d decision, n int) int {
	if n <= 1 {
		return n
	}
	// The first few values are sizes, and the others are sixteenths.
	const sizes = 8
	short := h.inject(d, sizes+15)
	if short > sizes {
		short = max(n*(short-sizes)/16, 1)
	}
	if short == 0 || short >= n {
		return n
	}
	h.trace(Fault, "a %s moves %d bytes of %d", rules[d].name, short, n)
	return short
}

// tempt is called where h has just done something that others can see, which is
// where it matters most that it stops.
func (h *Host) tempt() {
	if d := h.injectFor(pause, outages, "the host is paused for"); d > 0 {
		h.pause(d)
	}
	if h.Precious > 0 || h.doomed {
		return
	}
	if d := h.injectFor(crash, outages, "the host is about to crash, and stay down for"); d > 0 {
		p := h.process
		h.doomed = true
		h.k.after(0, func() {
			h.doomed = false
			if h.process == p && h.Precious == 0 {
				h.crash()
				h.reboot = h.k.after(d, h.restart)
			}
		})
	}
}
