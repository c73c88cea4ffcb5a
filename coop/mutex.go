package coop

import "math"

// A Mutex is a lock that may be held across an Await. Anyone may unlock it. The
// zero Mutex is unlocked, and must not be copied after its first use.
type Mutex struct{ permits permits }

// Lock returns a future that waits for the lock. Cancelled, it does not take it.
func (m *Mutex) Lock() *AcquireFuture {
	return &AcquireFuture{from: &m.permits, n: 1, size: 1, what: "a mutex"}
}

// TryLock takes the lock if it is free, and reports whether it did.
func (m *Mutex) TryLock() bool { return m.permits.tryAcquire(1, 1) }

// Unlock passes the lock to the first waiter, or frees it. It panics if m is not locked.
func (m *Mutex) Unlock() {
	p := &m.permits
	p.guard.lock()
	defer p.guard.unlock()
	if p.held == 0 {
		panic("coop: Unlock of a Mutex that is not locked")
	}
	p.release(1, 1)
}

// A reader takes one permit of an RWMutex, and a writer all of them.
const allPermits = math.MaxInt

// An RWMutex is a [Mutex] that readers can share. A reader that comes after a
// waiting writer waits behind it, so one that locks twice may deadlock. The zero
// RWMutex is unlocked, and must not be copied after its first use.
type RWMutex struct{ permits permits }

// Lock returns a future that waits for the write lock. Cancelled, it does not take it.
func (m *RWMutex) Lock() *AcquireFuture {
	return &AcquireFuture{from: &m.permits, n: allPermits, size: allPermits, what: "a write lock"}
}

// RLock returns a future that waits for a read lock. Cancelled, it takes none.
func (m *RWMutex) RLock() *AcquireFuture {
	return &AcquireFuture{from: &m.permits, n: 1, size: allPermits, what: "a read lock"}
}

// TryLock takes the write lock if Lock would not wait, and reports whether it did.
func (m *RWMutex) TryLock() bool { return m.permits.tryAcquire(allPermits, allPermits) }

// TryRLock takes a read lock if RLock would not wait, and reports whether it did.
func (m *RWMutex) TryRLock() bool { return m.permits.tryAcquire(1, allPermits) }

// Unlock gives back the write lock. It panics if that is not held.
func (m *RWMutex) Unlock() {
	p := &m.permits
	p.guard.lock()
	defer p.guard.unlock()
	if p.held != allPermits {
		panic("coop: Unlock of an RWMutex that is not locked for writing")
	}
	p.release(allPermits, allPermits)
}

// RUnlock gives back a read lock. It panics if none is held.
func (m *RWMutex) RUnlock() {
	p := &m.permits
	p.guard.lock()
	defer p.guard.unlock()
	if p.held == 0 || p.held == allPermits {
		panic("coop: RUnlock of an RWMutex that is not locked for reading")
	}
	p.release(1, allPermits)
}
