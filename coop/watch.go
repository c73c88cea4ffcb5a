package coop

// A Watch is a channel that holds one current value, such as a configuration.
// Its receivers see the latest, and silently skip those that came between.
type Watch[T any] struct{ latest Broadcast[T] }

// NewWatch returns a Watch that holds initial.
func NewWatch[T any](initial T) *Watch[T] {
	return &Watch[T]{Broadcast[T]{ring: []T{initial}, sent: 1}}
}

// TrySend replaces the current value, or returns [ErrClosed].
func (w *Watch[T]) TrySend(value T) error { return w.latest.TrySend(value) }

// Load returns the current value, also after Close.
func (w *Watch[T]) Load() T {
	w.latest.guard.lock()
	defer w.latest.guard.unlock()
	return w.latest.ring[0]
}

// Subscribe returns a subscription whose first receive yields the current value,
// and each later one a newer value. It never reports a [LagError].
func (w *Watch[T]) Subscribe() *Subscription[T] {
	return &Subscription[T]{to: &w.latest, skips: true}
}

// Close fails later sends. Each subscription ends once it has the last value.
func (w *Watch[T]) Close() { w.latest.Close() }
