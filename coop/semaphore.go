package coop

import (
	"context"
	"fmt"

	"github.com/percore/percore/future"
)

// A Semaphore lends a fixed number of permits. A waiter that needs many holds up
// those behind it that need few, and so cannot starve.
type Semaphore struct {
	permits permits
	size    int
}

// NewSemaphore returns a Semaphore of size permits. It panics unless size is positive.
func NewSemaphore(size int) *Semaphore {
	checkCapacity(size)
	return &Semaphore{size: size}
}

// Acquire returns a future that waits for n permits and takes them together. It
// fails at once if n is negative or above the semaphore's size. Cancelled, it
// takes none.
func (s *Semaphore) Acquire(n int) *AcquireFuture {
	return &AcquireFuture{from: &s.permits, n: n, size: s.size, what: "a semaphore"}
}

// TryAcquire takes n permits if they are free and nobody is waiting, and reports
// whether it did.
func (s *Semaphore) TryAcquire(n int) bool { return n >= 0 && s.permits.tryAcquire(n, s.size) }

// Release gives back n permits. It panics if n is negative or more than are held.
func (s *Semaphore) Release(n int) {
	p := &s.permits
	p.guard.lock()
	defer p.guard.unlock()
	if n < 0 || n > p.held {
		panic(fmt.Sprintf("coop: Release(%d) of a Semaphore with %d permits held", n, p.held))
	}
	p.release(n, s.size)
}

// permits is the state of a semaphore or mutex. Callers supply the size, so that
// a zero Mutex is ready for use.
type permits struct {
	guard   guard
	held    int        // including those of served waiters
	waiters queue[int] // each with the number that it needs
}

func (p *permits) tryAcquire(n, size int) bool {
	p.guard.lock()
	defer p.guard.unlock()
	return p.acquire(n, size)
}

func (p *permits) acquire(n, size int) bool {
	if !p.waiters.Empty() || n > size-p.held {
		return false
	}
	p.held += n
	return true
}

func (p *permits) release(n, size int) {
	p.held -= n
	for !p.waiters.Empty() && p.waiters.First().value <= size-p.held {
		p.held += p.waiters.serve(&p.guard)
	}
}

// An AcquireFuture is the future of a lock or of a semaphore's permits. The caller
// holds them if and only if its error is nil.
type AcquireFuture struct {
	wait[int]
	from    *permits
	n, size int
	what    string
}

// Poll implements [future.Future].
func (f *AcquireFuture) Poll(cx *future.Context) future.Poll[struct{}] {
	if !f.begin(cx) {
		return future.Pending[struct{}]()
	}
	p := f.from
	p.guard.lock()
	defer p.guard.unlock()
	switch {
	case f.cancelled:
		unwanted := 0
		if f.waiter != nil && p.waiters.leave(f.waiter) == served {
			unwanted = f.n
		}
		p.release(unwanted, f.size) // with none too: f may have held up smaller requests
		return f.finish(context.Canceled)
	case f.n < 0 || f.n > f.size:
		return f.finish(fmt.Errorf("coop: cannot acquire %d permits from a Semaphore of %d", f.n, f.size))
	case f.waiter == nil:
		if p.acquire(f.n, f.size) {
			return f.finish(nil)
		}
		f.waiter = p.waiters.push(f.n)
	case f.waiter.state == served:
		p.waiters.leave(f.waiter)
		return f.finish(nil)
	}
	f.waiter.waker = cx.WakerFor(f.what)
	return future.Pending[struct{}]()
}

// Cancel implements [future.Future].
func (f *AcquireFuture) Cancel() { f.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *AcquireFuture) Await(a future.Awaiter) (struct{}, error) {
	// Inlined in another package, this call can move the future to the heap.
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}
