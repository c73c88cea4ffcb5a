package fs

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/percore/percore/fs/internal/sysfile"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
)

// A File is an open file, directory or pipe. It belongs to the core that opened
// it, and using it elsewhere panics; only Name, Alignment, Close and SyscallConn
// are for any goroutine. A core that stops closes its files.
//
// Any number of operations may be in flight, but only one of Read, Write, their
// vectored forms and SeekTo, which share the position. A pipe allows one read
// beside one write, and a file opened with O_APPEND any number of writes.
type File struct {
	desc  sysfile.Descriptor
	home  *reactor.Reactor
	local *local
	pipe  *pipe // nil if the file has a position

	// These are the core's.
	position     int64 // unless the kernel keeps it
	positionBusy bool
	atTail       bool // a direct Read has left position within the last block
	syncing      bool
	syncWaiters  []future.Waker

	// state is closedBit, plus oneHold for each user of the descriptor. The
	// File itself is one until Close; the last to leave closes the descriptor.
	state atomic.Int64
	// offRing sends operations to the blocking pool. A ring may let go of a
	// file some time after reporting a result, and so after Close, which would
	// keep a program from being run and a lock from being taken.
	offRing atomic.Bool
	syncErr atomic.Pointer[error]
	tailMu  sync.Mutex // held on the pool around desc.WriteCached

	closeMu     sync.Mutex
	released    bool
	closeErr    error
	closeWaiter future.Waker
}

const closedBit, oneHold = 1, 2

const aFile = "a file"

func newFile(cx *future.Context, desc *sysfile.Descriptor) *File {
	f := &File{desc: *desc, home: reactor.From(cx), local: localOf(cx)}
	f.state.Store(oneHold)
	isProgram := desc.Writable && desc.Mode&0o111 != 0 && !f.isDirect()
	f.offRing.Store(!desc.Storage || isProgram)
	if desc.Stream != nil {
		f.pipe = newPipe(f.home, desc.Stream)
	}
	f.home.Track((*resource)(f))
	return f
}

// Name returns the name that the file was opened with.
func (f *File) Name() string { return f.desc.OS.Name() }

func (f *File) wrap(op string, err error) error { return &PathError{Op: op, Path: f.Name(), Err: err} }

// keepsPosition reports whether the position is f.position, which lets a ring
// of any age serve Read and Write. The kernel has to keep one that others move.
func (f *File) keepsPosition() bool { return f.desc.Storage && !f.desc.Append && !f.desc.Adopted }

func (f *File) isClosed() bool { return f.state.Load()&closedBit != 0 }

// hold keeps the descriptor open until drop, and reports whether it was open.
func (f *File) hold() bool {
	for {
		state := f.state.Load()
		if state&closedBit != 0 {
			return false
		}
		if f.state.CompareAndSwap(state, state+oneHold) {
			return true
		}
	}
}

func (f *File) drop() {
	switch {
	case f.state.Add(-oneHold) != closedBit:
	case f.desc.Remote && f.home.OnCore():
		f.home.World.Go(f.release)
	default:
		f.release()
	}
}

func (f *File) release() {
	err := cmp.Or(f.failedSync(), f.desc.OS.Close())
	f.closeMu.Lock()
	f.released, f.closeErr = true, err
	waiter := f.closeWaiter
	f.closeMu.Unlock()
	if waiter != nil {
		waiter.Wake()
	}
}

// Close closes the file. It needs no await and may be called from any goroutine.
// Operations that wait on a pipe end with [ErrClosed], as do all later ones;
// those that a disk is working on finish first.
//
// If nothing is in flight, a local file is closed, and its locks are free, when
// Close returns. Files on network and FUSE file systems are closed off the core.
//
// The future waits until the descriptor is closed, and cancelling it changes
// nothing. It returns the error of close(2), or that of an earlier failed Sync.
func (f *File) Close() future.Awaitable[struct{}] {
	if f.state.Or(closedBit)&closedBit != 0 {
		return future.Ready(struct{}{}, f.wrap("close", ErrClosed))
	}
	if f.pipe == nil {
		f.drop()
	}
	if f.home.OnCore() {
		f.leaveCore()
	} else {
		f.home.Post(f.leaveCore) // or the core is stopping, and calls Release
	}
	return future.Func(func(cx *future.Context, _ bool) future.Poll[struct{}] {
		f.closeMu.Lock()
		defer f.closeMu.Unlock()
		if f.released {
			return future.Done(struct{}{}, f.closeErr)
		}
		f.closeWaiter = cx.WakerFor("close")
		return future.Pending[struct{}]()
	})
}

func (f *File) leaveCore() {
	f.home.Untrack((*resource)(f))
	if f.pipe != nil && !f.pipe.fd.Closed() {
		f.pipe.fd.Close()
		f.drop()
	}
}

type resource File

func (r *resource) Release() {
	f := (*File)(r)
	f.Close()
	f.leaveCore()
}
