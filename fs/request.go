package fs

import (
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs/internal/sysfile"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

// maxSpare bounds the requests that a core keeps for reuse.
const maxSpare = 1024

// local is what the files of one core share.
type local struct {
	spare      []*request
	arena      sysfile.Arena
	arenaTried bool
	keeper     keeper
}

var locals core.Local[local]

func localOf(cx *future.Context) *local { return locals.Get(core.Of(cx)) }

// A request is one system call on a file, made by the ring or the blocking pool.
// It holds the descriptor open from start until the call returns, whether or not
// anybody polls for the result.
type request struct {
	reactor.FileOp
	file      *File
	waiter    future.Waker
	orphan    *Buffer // to release at the end, if nobody waits any more
	inFlight  bool
	viaDriver bool // it took the route byDriver
	kept      bool // counted by the keeper
}

func (f *File) newRequest(code poll.Code) *request {
	var r *request
	if l, last := f.local, len(f.local.spare)-1; last >= 0 {
		r, l.spare = l.spare[last], l.spare[:last]
	} else {
		r = new(request)
		r.OnDone = r.ended
	}
	r.file, r.Code, r.Sys = f, code, f.desc.Sys
	return r
}

func (r *request) recycle() {
	l := r.file.local
	r.Reset()
	r.file, r.waiter = nil, nil
	if len(l.spare) < maxSpare {
		l.spare = append(l.spare, r)
	}
}

// A route is the way that a request takes to the kernel.
type route uint8

const (
	byDriver   route = iota // the ring, if the core has one
	byWorker                // the pool in any case
	byPosition              // the pool, at the kernel's file position
)

// start submits r, unless the file is closed.
func (r *request) start(via route) bool {
	if !r.file.hold() {
		return false
	}
	r.inFlight, r.viaDriver = true, false
	home := r.file.home
	switch {
	case via == byPosition:
		home.SubmitCall(&r.FileOp, sysfile.Sequential)
	case via == byWorker || r.file.offRing.Load():
		home.SubmitCall(&r.FileOp, (*poll.Op).Perform)
	default:
		r.viaDriver = true
		home.Submit(&r.FileOp)
	}
	return true
}

// readCached spares a read the blocking pool if the page cache has its bytes, as
// a ring would. It reports whether r is done.
func (r *request) readCached() bool {
	f := r.file
	if r.Code != poll.ReadAt || f.home.Driver.Runs(r.Code) || !f.desc.Storage || f.isDirect() || f.offRing.Load() || !f.hold() {
		return false
	}
	defer f.drop()
	f.home.CountCall()
	return r.ReadCached(f.home.World)
}

// ended is called on the core when the system call has returned.
func (r *request) ended() {
	r.inFlight = false
	if r.Code == poll.Sync || r.Code == poll.DataSync {
		r.file.syncEnded(r)
	}
	if r.kept {
		r.kept = false
		r.file.local.keeper.done()
	}
	r.file.drop()
	if r.orphan != nil {
		r.orphan.Release()
		return
	}
	r.waiter.Wake()
}

// bounced reports whether the call is to be made again, on the pool: it was
// interrupted, or a ring could not wait or find a worker for it.
func (r *request) bounced() bool {
	return r.Errno == unix.EINTR || r.viaDriver && (r.Errno == unix.EAGAIN || r.Errno == unix.ECANCELED)
}
