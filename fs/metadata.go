package fs

import (
	"context"
	"io"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

// onWorker runs work on the blocking pool, with f held open from the first poll.
func onWorker[T any](f *File, verb string, work func() (T, error)) future.Awaitable[T] {
	var held, ran bool
	job := reactor.Blocking(verb, func(context.Context, world.World) (T, error) {
		ran = true
		defer f.drop()
		return work()
	})
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[T] {
		f.home.Check(cx, aFile)
		if !held {
			held = f.hold()
			if !held {
				return future.Fail[T](f.wrap(verb, ErrClosed))
			}
		}
		if cancelled {
			job.Cancel()
		}
		p := job.Poll(cx)
		if p.Ready && !ran {
			f.drop()
		}
		return p
	})
}

// Stat describes the file. Once it has started, cancelling it changes nothing.
func (f *File) Stat() future.Awaitable[FileInfo] { return onWorker(f, "stat", f.desc.OS.Stat) }

// Truncate changes the file's size and leaves its position alone. Once it has
// started, cancelling it changes nothing.
func (f *File) Truncate(size int64) future.Awaitable[struct{}] {
	return onWorker(f, "truncate", func() (struct{}, error) { return struct{}{}, f.desc.OS.Truncate(size) })
}

// ReadDir is [os.File.ReadDir]; see [ReadDir] about the entries. Once it has
// started, cancelling it changes nothing.
func (f *File) ReadDir(n int) future.Awaitable[[]DirEntry] {
	return onWorker(f, "readdirent", func() ([]DirEntry, error) { return f.desc.OS.ReadDir(n) })
}

// SeekTo is [os.File.Seek]: it sets the position of the next Read or Write, and
// returns it. Once it has started, cancelling it changes nothing.
func (f *File) SeekTo(offset int64, whence int) future.Awaitable[int64] {
	// Only the kernel knows the file's end, its holes and its largest offset.
	job := onWorker(f, "seek", func() (int64, error) { return f.desc.OS.Seek(offset, whence) })
	if !f.keepsPosition() {
		return job
	}
	started := false
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[int64] {
		f.home.Check(cx, aFile)
		if !started {
			if f.positionBusy {
				return future.Fail[int64](f.wrap("seek", errPositionBusy))
			}
			if whence == io.SeekCurrent {
				offset, whence = f.position+offset, io.SeekStart
			}
			started, f.positionBusy = true, true
		}
		if cancelled {
			job.Cancel()
		}
		p := job.Poll(cx)
		f.positionBusy = !p.Ready
		if p.Ready && p.Err == nil && p.Value != f.position {
			f.position, f.atTail = p.Value, false
		}
		return p
	})
}
