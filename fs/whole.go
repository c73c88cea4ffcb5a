package fs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

// errMayWait sends a whole-file operation from the pool, where it is one job, to
// a File, where it can be cancelled.
var errMayWait = errors.New("the file may keep its user waiting")

func mayWait(w world.World, name string) bool {
	info, err := w.Stat(name)
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeCharDevice) != 0
}

// ReadFile is [os.ReadFile]. Cancelling it stops the reading of a FIFO or device,
// and returns what was read; for other files, once it has started, it changes nothing.
func ReadFile(name string) future.Awaitable[[]byte] {
	return future.Async(func(a future.Awaiter) ([]byte, error) {
		data, err := reactor.Blocking("read", func(_ context.Context, w world.World) ([]byte, error) {
			if mayWait(w, name) {
				return nil, errMayWait
			}
			return w.ReadFile(name)
		}).Await(a)
		if err != errMayWait {
			return data, err
		}
		f, err := Open(name).Await(a)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return io.ReadAll(f.Std(a))
	})
}

// WriteFile is [os.WriteFile]. It is neither atomic nor durable; [ReplaceFile] is
// both. Cancelling it may cut short the writing of a FIFO or terminal; for other
// files, once it has started, it changes nothing.
func WriteFile(name string, data []byte, perm FileMode) future.Awaitable[struct{}] {
	return future.Async(func(a future.Awaiter) (none struct{}, err error) {
		_, err = change("write", func(w world.World) error {
			if mayWait(w, name) {
				return errMayWait
			}
			return w.WriteFile(name, data, perm)
		}).Await(a)
		if err != errMayWait {
			return none, err
		}
		f, err := OpenFile(name, O_WRONLY|O_CREATE|O_TRUNC, perm).Await(a)
		if err != nil {
			return none, err
		}
		_, err = f.Write(data).Await(a)
		_, closeErr := f.Close().Await(a)
		return none, cmp.Or(err, closeErr)
	})
}

// ReplaceFile makes name a new file that holds data. Readers, and the disk after
// a crash, see the old contents or the new and never a mixture; on success the
// new ones are durable. A regular file's permissions are kept, and otherwise they
// are perm less the umask. A symbolic link is replaced, not followed.
//
// If it fails or is cancelled the old file stays, except after an error in
// syncing the directory: then the new file is in place but may not be durable.
func ReplaceFile(name string, data []byte, perm FileMode) future.Awaitable[struct{}] {
	return reactor.Blocking("replace", func(ctx context.Context, w world.World) (struct{}, error) {
		err := replace(ctx, w, name, data, perm)
		if err != nil && err != ctx.Err() {
			err = &PathError{Op: "replace", Path: name, Err: err}
		}
		return struct{}{}, err
	})
}

func replace(ctx context.Context, w world.World, name string, data []byte, perm FileMode) error {
	parent, _ := filepath.Split(name) // not Dir, which would resolve ".." past a link
	dir, err := w.OpenFile(parent+".", O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	old, err := w.Lstat(name)
	keepPerm := err == nil && old.Mode().IsRegular()
	if keepPerm {
		perm = old.Mode().Perm()
	}
	temp, err := w.OpenFile(parent+".replace-"+strconv.FormatUint(w.Random(), 36), O_WRONLY|O_CREATE|O_EXCL, perm)
	if err != nil {
		return err
	}
	if _, err = temp.Write(data); err == nil && keepPerm {
		err = temp.Chmod(perm) // undoes the umask
	}
	if err == nil {
		err = temp.Sync()
	}
	if err = cmp.Or(err, temp.Close(), ctx.Err()); err == nil {
		err = w.Rename(temp.Name(), name)
	}
	if err != nil {
		_ = w.Remove(temp.Name()) // the first error is the one to tell
		return err
	}
	return dir.Sync()
}
