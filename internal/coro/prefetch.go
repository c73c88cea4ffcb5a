package coro

// framePointer returns an address in its caller's frame.
func framePointer() uintptr

// prefetch asks the CPU to load memory into its cache. It cannot fault, so a
// stale address, as of a stack that has moved, does no harm.
func prefetch(address, size uintptr)

// A Resume touches about this much of the goroutine's descriptor, and of the
// stack around the place where it was suspended.
const hotDescriptor, hotStack = 384, 640

// Prefetch starts to load what the next Resume will need. With many connections
// each stack has left the cache, and this lets the misses of a batch overlap.
func (r *Routine) Prefetch() {
	prefetch(r.g, hotDescriptor)
	prefetch(r.suspendedAt-hotStack/2, hotStack)
}
