package poll

import (
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll/bufpool"
	"github.com/percore/percore/internal/prefetch"
)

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

// AboutToRead is for drivers that do not fetch. It reports whether they may make
// the next receive: for a reader whom Notify has woken, or for a writer who has
// yet to collect a send, and most likely reads next.
func (fd *FD) AboutToRead() bool {
	isStream := fd.Kind == TCP || fd.Kind == UnixStream
	wanted := fd.Waiter[In] != nil || fd.send != nil
	return isStream && wanted && fd.queue.Empty() && fd.mayReadDirectly() && !fd.Bulky() && !fd.Shared && !fd.closed
}

// ReadAhead takes the outcome of that receive, and b, which it filled.
func (fd *FD) ReadAhead(b *bufpool.Buffer, n int, errno unix.Errno) {
	// A stale registration can put fd in a batch twice, and its first end is the true one.
	if fd.end == 0 {
		fd.noteReceive(n, bufpool.Size, errno) // if it must be repeated, the reader does that
	}
	b.End = n
	fd.queue.Push(&fd.table.Buffers, b)
}
