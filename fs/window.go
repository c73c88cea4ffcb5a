package fs

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
)

// A StreamConfig configures a [Reader] or [Writer]. The zero value is a good one.
type StreamConfig struct {
	// Offset is where in the file the stream begins. The file's own position is
	// neither used nor moved. For a Writer it must fit the file's alignment.
	Offset int64
	// BufferSize is the size of one request, rounded up to whole blocks. The
	// default is 128 KiB, the limit 64 MiB.
	BufferSize int
	// Depth is the most requests in flight. The default is 4, the limit 1024.
	Depth int
}

const maxBufferSize, maxDepth = 64 << 20, 1024

// A window is a circle of buffers that moves along a file.
type window struct {
	file       *File
	slots      []slot
	current    int   // the slot that the user reads from or writes to
	offset     int64 // of the next transfer to be started
	bufferSize int
	busy       bool
	err        error // ends the stream
}

type slot struct {
	buffer   *Buffer
	transfer TransferFuture
	active   bool // transfer has started and not finished
	err      error
}

func newWindow(f *File, c StreamConfig) (window, error) {
	f.home.CheckCaller(aFile)
	var err error
	switch {
	case f.pipe != nil:
		err = unix.ESPIPE
	case c.Offset < 0:
		err = fmt.Errorf("StreamConfig.Offset is negative: %d", c.Offset)
	case c.BufferSize < 0 || c.BufferSize > maxBufferSize:
		err = fmt.Errorf("StreamConfig.BufferSize is %d: want 1 to %d, or 0 for the default", c.BufferSize, maxBufferSize)
	case c.Depth < 0 || c.Depth > maxDepth:
		err = fmt.Errorf("StreamConfig.Depth is %d: want 1 to %d, or 0 for the default", c.Depth, maxDepth)
	}
	if err != nil {
		return window{}, f.wrap("stream", err)
	}
	return window{file: f, slots: make([]slot, cmp.Or(c.Depth, 4)), offset: c.Offset, bufferSize: cmp.Or(c.BufferSize, 128<<10)}, nil
}

func (w *window) memory(s *slot) []byte {
	if s.buffer == nil {
		s.buffer = w.file.NewBuffer(w.bufferSize)
	}
	return s.buffer.mem
}

// launch starts moving the whole of s, which must be idle.
func (w *window) launch(cx *future.Context, s *slot, write bool) {
	s.transfer = TransferFuture{file: w.file, one: w.memory(s), offset: w.offset, write: write, unattended: true}
	s.active = true
	w.offset += int64(len(s.buffer.mem))
	s.settle(cx)
}

func (w *window) turn() { w.current = (w.current + 1) % len(w.slots) }

// settle reports whether s is idle. If not, cx is woken when it may be.
func (s *slot) settle(cx *future.Context) bool {
	if s.active {
		p := s.transfer.advance(cx)
		s.active, s.err = !p.Ready, p.Err
	}
	return !s.active
}

// release frees each buffer as soon as the kernel has done with it.
func (w *window) release() {
	for i := range w.slots {
		s := &w.slots[i]
		if r := s.transfer.request; r != nil && r.inFlight {
			r.orphan = s.buffer
			r.waiter.Wake()
		} else if s.buffer != nil {
			s.buffer.Release()
		}
		*s = slot{}
	}
}

// exclusive returns a future of poll that fails if another is in progress on w.
func exclusive[T any](w *window, verb string, poll func(cx *future.Context, cancelled bool) future.Poll[T]) future.Awaitable[T] {
	started := false
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[T] {
		w.file.home.Check(cx, aFile)
		if !started && w.busy {
			return future.Fail[T](w.file.wrap(verb, errStreamBusy))
		}
		p := poll(cx, cancelled)
		started, w.busy = true, !p.Ready
		return p
	})
}
