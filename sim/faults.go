package sim

import "github.com/percore/percore/sim/internal/kernel"

// Faults is a set of the things that a seed may make go wrong. Each seed leaves
// some of them out, and makes others common.
type Faults uint32

// The faults. One that is between two hosts needs both to allow it, and none is
// between two sockets of one host.
const (
	// Delays hold up a packet, a core, the disk or a look-up, for up to 200 ms.
	Delays = Faults(kernel.Delays)
	// ShortIO has a read or write move only a part of what it could.
	ShortIO = Faults(kernel.ShortIO)
	// FullBuffers gives a connection buffers of as little as 1 KiB.
	FullBuffers = Faults(kernel.FullBuffers)
	// Partitions cut two hosts off from each other, for up to 40 s.
	Partitions = Faults(kernel.Partitions)
	// Resets break a connection, before or just after some bytes arrive.
	Resets = Faults(kernel.Resets)
	// VanishedPeers make a connection carry nothing, and tell neither end.
	VanishedPeers = Faults(kernel.VanishedPeers)
	// BadDatagrams are lost, repeated or overtaken.
	BadDatagrams = Faults(kernel.BadDatagrams)
	// NoDescriptors has a host run out of them, for up to 3 s, but not before its
	// first connection.
	NoDescriptors = Faults(kernel.NoDescriptors)
	// FailedLookUps end in an error, at once or after 10 s.
	FailedLookUps = Faults(kernel.FailedLookUps)
	// FullDisk keeps files from growing, for up to 40 s.
	FullDisk = Faults(kernel.FullDisk)
	// Pauses stop a host's programs, but not its kernel, for up to 40 s.
	Pauses = Faults(kernel.Pauses)
	// Crashes are [Host.Crash], and a restart up to 40 s later. They spare a host
	// while it runs a program of [Host.Start].
	Crashes = Faults(kernel.Crashes)

	// AllFaults is all of the above.
	AllFaults = Faults(kernel.AllFaults)
)
