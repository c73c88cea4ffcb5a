package fs

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

// Sync makes the writes that have finished durable, with the file's metadata.
// Once it has started, cancelling it changes nothing.
//
// The kernel reports lost writes only once, and may then drop their data. So
// after a failed Sync, every write, Sync and Close of the File fails too.
func (f *File) Sync() future.Awaitable[struct{}] { return f.command("sync", poll.Sync, 0, 0) }

// SyncData is [File.Sync] without the metadata that reading the data back does
// not need, as fdatasync(2).
func (f *File) SyncData() future.Awaitable[struct{}] { return f.command("sync", poll.DataSync, 0, 0) }

// Allocate reserves disk space for length bytes at offset, and extends the file
// to hold them, as fallocate(2). Once it has started, cancelling it changes nothing.
func (f *File) Allocate(offset, length int64) future.Awaitable[struct{}] {
	return f.command("allocate", poll.Allocate, offset, length)
}

func (f *File) command(verb string, code poll.Code, offset, length int64) future.Awaitable[struct{}] {
	var r *request
	isSync := code != poll.Allocate
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[struct{}] {
		f.home.Check(cx, aFile)
		via := byDriver
		switch {
		case r == nil && cancelled:
			return future.Fail[struct{}](context.Canceled)
		case r == nil:
		case r.inFlight:
			r.waiter = cx.WakerFor(verb)
			return future.Pending[struct{}]()
		default:
			errno, again := r.Errno, r.bounced()
			r.recycle()
			r, via = nil, byWorker
			if errno == 0 {
				return future.Done(struct{}{}, nil)
			} else if !again {
				return future.Fail[struct{}](f.wrap(verb, errno))
			}
		}
		if isSync && f.syncing {
			// Of two syncs at once only one would hear of a failure.
			f.syncWaiters = append(f.syncWaiters, cx.WakerFor(verb))
			return future.Pending[struct{}]()
		}
		if err := f.failedSync(); err != nil {
			return future.Fail[struct{}](err)
		}
		r = f.newRequest(code)
		r.Offset, r.Length, r.waiter = offset, length, cx.WakerFor(verb)
		if !r.start(via) {
			r.recycle()
			return future.Fail[struct{}](f.wrap(verb, ErrClosed))
		}
		f.syncing = f.syncing || isSync
		return future.Pending[struct{}]()
	})
}

func (f *File) syncEnded(r *request) {
	// EINVAL says that the file has nothing to sync, and not that data was lost.
	if r.Errno != 0 && r.Errno != unix.EINVAL && !r.bounced() {
		err := f.wrap("sync", fmt.Errorf("an earlier sync failed, so written data may be lost: %w", r.Errno))
		f.syncErr.Store(&err)
	}
	for _, w := range f.syncWaiters {
		w.Wake()
	}
	f.syncing, f.syncWaiters = false, nil
}

func (f *File) failedSync() error {
	if err := f.syncErr.Load(); err != nil {
		return *err
	}
	return nil
}
