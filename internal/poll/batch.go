package poll

import "github.com/percore/percore/internal/prefetch"

// Drivers call these for each descriptor of a batch in turn, before they call the next.

// An FD and its owner's fields after it, or a task, take about so many bytes.
const hotOwner, hotWaiter = 256, 256

// Crowded reports whether t has so many descriptors that they are worth prefetching.
func (t *Table) Crowded() bool { return t.Open() > prefetch.Crowd }

// Prefetch starts to load fd, which may be nil.
func (fd *FD) Prefetch() { prefetch.Object(fd, hotOwner) }

// PrefetchReader starts to load whoever awaits fd's input.
func (fd *FD) PrefetchReader() {
	if fd != nil {
		prefetch.Object(fd.Waiter[In], hotWaiter)
	}
}

// ReadAhead is for drivers that do not fetch. It makes the receive that a reader
// whom Notify has woken is about to make, who then finds the outcome in fd.
func (fd *FD) ReadAhead() {
	isStream := fd.Kind == TCP || fd.Kind == UnixStream
	if isStream && fd.Waiter[In] != nil && fd.mayReadDirectly() && !fd.Bulky() && !fd.Shared && !fd.closed {
		_ = fd.Fill()
	}
}
