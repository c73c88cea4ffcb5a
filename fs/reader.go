package fs

import (
	"context"
	"io"

	"github.com/percore/percore/future"
)

// A Reader reads a file from start to end, with reads in flight ahead of its
// user. It hides the alignment of a direct file. The first error, or the end of
// the file, is final.
type Reader struct {
	window
	primed bool
	used   int // bytes of the current slot that are not to be delivered (again)
}

// NewReader returns a Reader of the file, which must not be a pipe.
func (f *File) NewReader(config StreamConfig) (*Reader, error) {
	w, err := newWindow(f, config)
	if err != nil {
		return nil, err
	}
	_, block := f.Alignment()
	skip := w.offset % int64(block)
	w.offset -= skip
	return &Reader{window: w, used: int(skip)}, nil
}

// Read reads up to len(p) bytes, and returns [io.EOF] at the end of the file.
// Cancelled, it returns at once and has consumed nothing.
func (r *Reader) Read(p []byte) future.Awaitable[int] {
	return exclusive(&r.window, "read", func(cx *future.Context, cancelled bool) future.Poll[int] {
		switch {
		case cancelled:
			return future.Fail[int](context.Canceled)
		case r.err != nil || len(p) == 0:
			return future.Fail[int](r.err)
		case !cx.Spend():
			return future.Pending[int]()
		}
		return r.read(cx, p)
	})
}

func (r *Reader) read(cx *future.Context, p []byte) future.Poll[int] {
	if !r.primed {
		r.primed = true
		for i := range r.slots {
			r.launch(cx, &r.slots[i], false)
		}
	}
	s := &r.slots[r.current]
	if !s.settle(cx) {
		return future.Pending[int]()
	}
	if r.used >= s.transfer.n { // only a slot that ended in an error is left so
		r.err = s.err
		r.release()
		return future.Fail[int](r.err)
	}
	n := copy(p, s.buffer.mem[r.used:s.transfer.n])
	r.used += n
	if r.used == s.transfer.n && s.err == nil {
		r.used = 0
		r.launch(cx, s, false)
		r.turn()
	}
	return future.Done(n, nil)
}

// Release frees the Reader's buffers, and leaves the file open. It must be
// called on the file's core. Reads then fail with [ErrClosed].
func (r *Reader) Release() {
	r.file.home.CheckCaller(aFile)
	r.err = r.file.wrap("read", ErrClosed)
	r.release()
}

// Std returns r as an [io.Reader] for a's own code.
func (r *Reader) Std(a future.Awaiter) io.Reader { return stdReader{r, a} }

type stdReader struct {
	reader *Reader
	a      future.Awaiter
}

func (s stdReader) Read(p []byte) (int, error) { return s.reader.Read(p).Await(s.a) }
