package poll

import "golang.org/x/sys/unix"

func (t *Table) splice(from, to, size int) (int, unix.Errno) {
	t.CountCall()
	return t.World.Splice(from, to, size)
}

// ExpectBulk treats the stream as bulky before it has proved so.
func (fd *FD) ExpectBulk() { fd.congest() }

// Bulky reports whether the stream is read in large pieces.
func (fd *FD) Bulky() bool { return fd.direct > 0 }

// SpliceIn returns the next bytes of a bulky stream in a pipe, at most limit. Nil
// means that splicing would not pay or found nothing, and that Receive is the
// call to make.
func (fd *FD) SpliceIn(limit int64) *Pipe {
	if !fd.queue.Empty() || fd.Kind != TCP || !fd.mayReadDirectly() {
		return nil
	}
	p := fd.table.pipes.get(fd.table.World)
	if p == nil {
		return nil
	}
	n, errno := fd.table.splice(fd.Sys(), p.ends[1], int(min(limit, pipeSize)))
	switch {
	case n > 0:
		p.held, fd.spliced = n, true
		fd.noteSize(n)
		return p
	case errno == unix.EAGAIN && fd.spliced && !fd.readToStop:
		fd.spliced = false
		fd.drained()
	case errno == 0 || errno == unix.ENOSYS || errno == unix.EPERM || !endsStream(errno):
		// Splice stalls at urgent data, and may then claim the stream has
		// ended. It may also be forbidden. Only recv can tell.
	default:
		fd.endInput(errno)
	}
	fd.table.PutPipe(p)
	return nil
}

// SpliceOut sends some of p's bytes. Its error is ErrWait or an errno.
func (fd *FD) SpliceOut(p *Pipe) (int, error) {
	for fd.Ready(Out) {
		switch n, errno := fd.table.splice(p.ends[0], fd.Sys(), p.held); errno {
		case 0:
			p.held -= n
			return n, nil
		case unix.EAGAIN:
			fd.Blocked(Out)
		case unix.EINTR:
		default:
			return 0, fd.sendError(errno)
		}
	}
	return 0, ErrWait
}
