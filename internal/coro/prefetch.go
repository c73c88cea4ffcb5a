package coro

import "github.com/percore/percore/internal/prefetch"

// framePointer returns an address in its caller's frame.
func framePointer() uintptr

// A Resume touches about this much of the Routine, of the goroutine's descriptor,
// and of the stack around the place where it was suspended.
const hotRoutine, hotDescriptor, hotStack = 128, 448, 768

// Prefetch starts to load r itself, which PrefetchStack reads.
func (r *Routine) Prefetch() { prefetch.Object(r, hotRoutine) }

// PrefetchStack starts to load the rest of what the next Resume will need.
func (r *Routine) PrefetchStack() {
	prefetch.Object(r.next, 1)
	prefetch.Range(r.g, hotDescriptor)
	prefetch.Range(r.suspendedAt-hotStack/2, hotStack)
	prefetch.Object(r.yield, 1)
}
