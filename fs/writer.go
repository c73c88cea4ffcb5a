package fs

import (
	"cmp"
	"context"
	"io"

	"github.com/percore/percore/future"
)

// A Writer writes a file from start to end, with writes in flight behind its
// user. It hides the alignment of a direct file.
//
// As with a [bufio.Writer], bytes are known to be in the file only when Flush
// has succeeded, and the first failure is returned by every later call.
type Writer struct {
	window
	filled int // bytes in the current slot, which belong at offset
	dirty  bool
}

// NewWriter returns a Writer to the file, which must not be a pipe or be opened
// with O_APPEND.
func (f *File) NewWriter(config StreamConfig) (*Writer, error) {
	w, err := newWindow(f, config)
	if err != nil {
		return nil, err
	}
	if err := f.checkBlocks("offset", config.Offset); err != nil {
		return nil, f.wrap("stream", err)
	}
	if _, err := f.desc.OS.WriteAt(nil, 0); err != nil { // refuses O_APPEND
		return nil, err
	}
	return &Writer{window: w}, nil
}

// Write copies all of p into the Writer's buffers, waiting while all are in
// flight. Cancelled, it returns at once with the count that it took.
func (w *Writer) Write(p []byte) future.Awaitable[int] {
	n := 0
	return exclusive(&w.window, "write", func(cx *future.Context, cancelled bool) future.Poll[int] {
		if cancelled {
			return future.Done(n, context.Canceled)
		}
		for w.err == nil && n < len(p) {
			s := &w.slots[w.current]
			if !s.settle(cx) || !cx.Spend() {
				return future.Pending[int]()
			}
			w.err = s.err
			if w.err != nil {
				break
			}
			copied := copy(w.memory(s)[w.filled:], p[n:])
			n, w.filled, w.dirty = n+copied, w.filled+copied, true
			if w.filled == len(s.buffer.mem) {
				w.filled = 0
				w.launch(cx, s, true)
				w.turn()
			}
		}
		return future.Done(n, w.err)
	})
}

// Flush waits until all that Write took is in the file; [File.Sync] then makes
// it durable. A last partial block goes through the page cache, so the file is
// never padded. Cancelling it loses nothing: Flush may be called again.
func (w *Writer) Flush() future.Awaitable[struct{}] {
	var rest future.Future[int]
	return exclusive(&w.window, "write", func(cx *future.Context, cancelled bool) future.Poll[struct{}] {
		if rest == nil {
			if cancelled {
				return future.Fail[struct{}](context.Canceled)
			}
			if !w.drain(cx) {
				return future.Pending[struct{}]()
			}
			if w.err != nil || w.filled == 0 || !w.dirty {
				return future.Done(struct{}{}, w.err)
			}
			rest = w.writeRest()
		}
		if cancelled {
			rest.Cancel()
		}
		p := rest.Poll(cx)
		if !p.Ready || p.Err == context.Canceled {
			return future.Poll[struct{}]{Err: p.Err, Ready: p.Ready}
		}
		w.err = cmp.Or(w.err, p.Err)
		if w.err == nil {
			// The partial block stays, to be written again when it has grown.
			mem := w.slots[w.current].buffer.mem
			w.filled, w.offset, w.dirty = copy(mem, mem[p.Value:w.filled]), w.offset+int64(p.Value), false
		}
		return future.Done(struct{}{}, w.err)
	})
}

// drain reports whether no write is in flight, and keeps the earliest failure.
func (w *Writer) drain(cx *future.Context) bool {
	for i := range w.slots {
		s := &w.slots[(w.current+i)%len(w.slots)]
		if !s.settle(cx) {
			return false
		}
		w.err = cmp.Or(w.err, s.err)
	}
	return true
}

// writeRest writes the current slot, and yields the size of its whole blocks.
func (w *Writer) writeRest() future.Future[int] {
	f, s, offset := w.file, &w.slots[w.current], w.offset
	_, block := f.Alignment()
	data, whole := s.buffer.mem[:w.filled], w.filled&^(block-1)
	return onWorker(f, "write", func() (int, error) {
		if err := f.failedSync(); err != nil {
			return 0, err
		}
		if _, err := f.desc.OS.WriteAt(data[:whole], offset); err != nil || whole == len(data) {
			return whole, err
		}
		f.tailMu.Lock()
		defer f.tailMu.Unlock()
		return whole, f.desc.WriteCached(data[whole:], offset+int64(whole))
	})
}

// Release frees the Writer's buffers, and leaves the file open. It does not
// flush: what was written since the last Flush may or may not reach the file.
// It must be called on the file's core, and panics during a Write or Flush.
func (w *Writer) Release() {
	w.file.home.CheckCaller(aFile)
	if w.busy {
		panic("percore: a Writer was released during a Write or Flush")
	}
	w.err = cmp.Or(w.err, w.file.wrap("write", ErrClosed))
	w.release()
}

// Std returns w as an [io.Writer] for a's own code.
func (w *Writer) Std(a future.Awaiter) io.Writer { return stdWriter{w, a} }

type stdWriter struct {
	writer *Writer
	a      future.Awaiter
}

func (s stdWriter) Write(p []byte) (int, error) { return s.writer.Write(p).Await(s.a) }
