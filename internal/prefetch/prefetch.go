// Package prefetch asks the CPU to load memory into its cache.
//
// With many connections, each one's state has left the cache by the time of its
// next message. Asking for it early lets the misses of a batch overlap. A prefetch
// cannot fault, so a stale or wrong address does no harm.
package prefetch

// Crowd is the number of connections or tasks from which prefetching pays.
const Crowd = 128

// Range loads size bytes from address on.
func Range(address, size uintptr)

// Object loads the first size bytes of what pointer, a pointer or a func of any
// type, refers to.
//
//go:noescape
func Object(pointer any, size uintptr)
