package fs

import (
	"context"
	"math"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/fs/internal/sysfile"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

// A pipe is the part of a File that waits for readiness. The core makes the
// system calls itself, so the kernel holds no memory while a transfer waits.
type pipe struct {
	fd     poll.FD
	stream *sysfile.Stream
	op     poll.Op
	busy   [2]bool // by direction
}

func newPipe(home *reactor.Reactor, stream *sysfile.Stream) *pipe {
	p := &pipe{stream: stream}
	home.Add(&p.fd, stream.Sys, poll.Pollable)
	p.fd.Shared = true
	p.fd.Notify(poll.In) // a FIFO whose writer has already left never polls as ready
	return p
}

func (t *TransferFuture) advancePipe(cx *future.Context) future.Poll[int] {
	p, dir, limit := t.file.pipe, t.dir(), math.MaxInt
	if t.write {
		limit = p.stream.MaxWrite()
	}
	p.fd.Waiter[dir] = nil
	for {
		switch {
		case t.file.isClosed():
			return t.finish(t.wrap(ErrClosed))
		case t.cancelled:
			return t.finish(context.Canceled)
		case !p.fd.Ready(dir):
			p.fd.Waiter[dir] = cx.WakerFor(t.verb())
			return future.Pending[int]()
		case t.n > 0 && !cx.Spend():
			return future.Pending[int]()
		}
		p.op.Code = t.code()
		t.gather(&p.op, limit)
		t.file.home.CountCall()
		p.stream.Transfer(&p.op)
		var over bool
		var err error
		if p.op.Errno == unix.EAGAIN {
			p.fd.Blocked(dir)
			if failure := p.fd.Failure(); failure != nil {
				p.op.Reset()
				p.fd.Notify(dir) // so that the next transfer fails too, and does not wait
				return t.finish(t.wrap(failure))
			}
		} else if p.op.Errno != unix.EINTR {
			over, err = t.count(&p.op)
		}
		p.op.Reset()
		if over {
			return t.finish(err)
		}
	}
}
