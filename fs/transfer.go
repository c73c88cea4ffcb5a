package fs

import (
	"context"
	"io"
	"math"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

// A TransferFuture is a read or write in progress. It yields the count of bytes
// moved, which is meaningful beside an error too. Awaiting one allocates
// nothing, apart from those that [File] sends to the blocking pool itself:
// on appended, adopted and executable files, devices, and after SyscallConn.
type TransferFuture struct {
	file    *File
	one     []byte
	many    [][]byte // instead of one
	offset  int64    // of the first byte
	size, n int
	request *request
	claim   *bool // the busy flag that this transfer has set

	write, sequential, unattended bool
	started, cancelled, finished  bool
}

// Poll implements [future.Future].
func (t *TransferFuture) Poll(cx *future.Context) future.Poll[int] {
	if t.finished {
		panic("percore: a finished future was polled again")
	}
	t.file.home.Check(cx, aFile)
	if !t.started {
		if t.cancelled {
			return t.finish(context.Canceled)
		}
		if !cx.Spend() {
			return future.Pending[int]()
		}
	}
	return t.advance(cx)
}

// Cancel implements [future.Future].
func (t *TransferFuture) Cancel() { t.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (t *TransferFuture) Await(a future.Awaiter) (int, error) {
	// Inlined in another package, this call can move the future to the heap.
	return future.AwaitFunc(a, t.Poll, t.Cancel)
}

func (t *TransferFuture) advance(cx *future.Context) future.Poll[int] {
	if !t.started {
		t.started = true
		if over, err := t.begin(); over {
			return t.finish(err)
		}
	}
	if t.file.pipe != nil {
		return t.advancePipe(cx)
	}
	via := byDriver
	if r := t.request; r != nil {
		if r.inFlight {
			r.waiter = cx.WakerFor(t.verb())
			return future.Pending[int]()
		}
		if r.bounced() {
			via = byWorker
		} else if over, err := t.count(&r.Op); over {
			return t.finish(err)
		}
		r.recycle()
	}
	return t.submit(cx, via)
}

// begin makes the checks that need no system call, in the order of package os.
func (t *TransferFuture) begin() (over bool, err error) {
	f := t.file
	t.size = len(t.one)
	for _, p := range t.many {
		t.size += len(p)
	}
	switch {
	case t.sequential:
	case t.write && (t.offset < 0 || f.desc.Append):
		_, err = f.desc.OS.WriteAt(nil, t.offset) // for its refusal
		return true, err
	case t.offset < 0:
		_, err = f.desc.OS.ReadAt(nil, t.offset)
		return true, err
	case t.size == 0:
		return true, nil
	}
	switch {
	case f.isClosed():
		return true, t.wrap(ErrClosed)
	case t.write && f.failedSync() != nil:
		return true, f.failedSync()
	case !t.write && t.size == 0:
		return true, nil
	case f.pipe != nil && !t.sequential:
		return true, t.wrap(unix.ESPIPE)
	case f.pipe != nil:
		err = t.take(&f.pipe.busy[t.dir()], errStreamBusy)
	case t.sequential && f.keepsPosition():
		t.offset = f.position
		if f.atTail && !t.write {
			return true, io.EOF
		}
		err = t.take(&f.positionBusy, errPositionBusy)
	}
	if err == nil && f.isDirect() {
		err = t.checkAlignment()
	}
	return err != nil, err
}

func (t *TransferFuture) take(busy *bool, refusal error) error {
	if *busy {
		return t.wrap(refusal)
	}
	*busy, t.claim = true, busy
	return nil
}

func (t *TransferFuture) submit(cx *future.Context, via route) future.Poll[int] {
	f := t.file
	r := f.newRequest(t.code())
	t.request, r.Offset, r.waiter = r, t.offset+int64(t.n), cx.WakerFor(t.verb())
	t.gather(&r.Op, math.MaxInt)
	if rest := t.one[min(t.n, len(t.one)):]; len(rest) > 0 && f.local.arena.Holds(rest) {
		r.Fixed, r.Buf = true, rest
	}
	if t.sequential && !f.keepsPosition() {
		via = byPosition
	}
	if via == byDriver && r.readCached() {
		return t.advance(cx)
	}
	if !r.start(via) {
		return t.finish(t.wrap(ErrClosed))
	}
	r.kept = t.unattended
	if r.kept {
		f.local.keeper.add(cx)
	}
	return future.Pending[int]()
}

// gather gives op at most limit of the bytes that are still to be moved.
func (t *TransferFuture) gather(op *poll.Op, limit int) {
	if t.many == nil {
		op.Gather(t.one[t.n:][:min(t.size-t.n, limit)])
		return
	}
	skip := t.n
	for _, p := range t.many {
		if skip >= len(p) {
			skip -= len(p)
			continue
		}
		p, skip = p[skip:][:min(len(p)-skip, limit)], 0
		limit -= len(p)
		if !op.Gather(p) || limit == 0 {
			return
		}
	}
}

// count adds the result of one system call, and reports whether it was the last.
func (t *TransferFuture) count(op *poll.Op) (over bool, err error) {
	t.n += op.N
	switch {
	case op.Errno == unix.EINVAL && t.file.isDirect() && t.sequential && !t.file.keepsPosition():
		return true, t.wrap(errKernelPosition)
	case op.Errno != 0:
		return true, t.wrap(op.Errno)
	case t.n == t.size:
		return true, nil
	case t.write && op.N == 0:
		return true, t.wrap(io.ErrUnexpectedEOF)
	case t.write:
		return false, nil
	case t.sequential && op.N > 0:
		return true, nil
	case op.N == 0 || t.file.withinBlock(int64(op.N)):
		return true, io.EOF
	}
	return false, nil
}

func (t *TransferFuture) finish(err error) future.Poll[int] {
	t.finished = true
	if t.request != nil {
		t.request.recycle()
		t.request = nil
	}
	if f := t.file; t.claim != nil {
		*t.claim = false
		if t.n > 0 {
			f.position += int64(t.n)
			f.atTail = !t.write && f.withinBlock(f.position)
		}
	}
	return future.Done(t.n, err)
}
