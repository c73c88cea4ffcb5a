package fs

import (
	"context"
	"os"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs/internal/sysfile"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

// Open opens a file for reading. See [OpenFile].
func Open(name string) future.Awaitable[*File] { return OpenFile(name, O_RDONLY, 0) }

// Create creates or truncates a file, and opens it for reading and writing.
// See [OpenFile].
func Create(name string) future.Awaitable[*File] {
	return OpenFile(name, O_RDWR|O_CREATE|O_TRUNC, 0o666)
}

// OpenFile is [os.OpenFile]. Opening a FIFO to write waits for a reader; opening
// one to read does not wait, but the first Read waits for a writer.
//
// A cancelled open closes what it opened. The exception is one that may already
// have created or truncated a file: it took effect, and returns the File.
func OpenFile(name string, flag int, perm FileMode) future.Awaitable[*File] {
	job := reactor.Blocking("open", func(_ context.Context, w world.World) (*sysfile.Descriptor, error) {
		return sysfile.Open(w, name, flag, perm)
	})
	return opening(flag&(O_CREATE|O_TRUNC) != 0, future.Func(func(cx *future.Context, cancelled bool) future.Poll[*sysfile.Descriptor] {
		for {
			if cancelled {
				job.Cancel()
			}
			if p := job.Poll(cx); p.Err != sysfile.ErrWouldWait {
				return p
			}
			// The wait may last for ever, and must not keep a thread from other files.
			job = reactor.Offload(reactor.Waits, "open", func(ctx context.Context, w world.World) (*sysfile.Descriptor, error) {
				return sysfile.OpenWaiting(ctx, w, name, flag, perm)
			})
		}
	}))
}

// Adopt returns a File for a duplicate of file, such as [os.Stdin], [os.Stdout]
// or a pipe to a child process. The two share their position, and each must be
// closed. The original is not made non-blocking, so other processes that use it
// are not disturbed. A write to a broken pipe returns EPIPE, even on standard
// output. Cancelled, Adopt closes the duplicate.
func Adopt(file *os.File) future.Awaitable[*File] {
	return opening(false, reactor.Blocking("open", func(_ context.Context, w world.World) (*sysfile.Descriptor, error) { return sysfile.Adopt(w, file) }))
}

func opening(hasEffect bool, job future.Future[*sysfile.Descriptor]) future.Awaitable[*File] {
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[*File] {
		if cancelled {
			job.Cancel()
		}
		p := job.Poll(cx)
		if !p.Ready || p.Err != nil {
			return future.Poll[*File]{Err: p.Err, Ready: p.Ready}
		}
		f := newFile(cx, p.Value)
		if cancelled && !hasEffect {
			f.Close()
			return future.Fail[*File](context.Canceled)
		}
		return future.Done(f, nil)
	})
}

// Pipe returns the two ends of a new pipe, on t's core. For a pipe to another
// process, use [os.Pipe] and [Adopt] one end.
func Pipe(t *core.Task) (r, w *File, err error) {
	cx := future.ContextOf(t)
	host := reactor.From(cx).World
	osReader, osWriter, err := host.Pipe()
	if err != nil {
		return nil, nil, err
	}
	reader, err := sysfile.Describe(host, osReader, false)
	if err != nil {
		_ = osWriter.Close()
		return nil, nil, err
	}
	writer, err := sysfile.Describe(host, osWriter, false)
	if err != nil {
		reader.Discard()
		return nil, nil, err
	}
	return newFile(cx, reader), newFile(cx, writer), nil
}
