package poll

import (
	"golang.org/x/sys/unix"
)

const (
	pipeSize     = 512 << 10
	maxFreePipes = 8
)

// A Pipe carries bytes from one socket to another inside the kernel.
type Pipe struct {
	ends [2]int // read, write
	held int
}

func (p *Pipe) close() {
	_, _ = unix.Close(p.ends[0]), unix.Close(p.ends[1]) // a pipe has nothing to flush
}

func (t *Table) getPipe() *Pipe {
	if n := len(t.freePipes); n > 0 {
		p := t.freePipes[n-1]
		t.freePipes = t.freePipes[:n-1]
		return p
	}
	p := new(Pipe)
	if unix.Pipe2(p.ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(p.ends[0]), unix.F_SETPIPE_SZ, pipeSize) // the default size works too
	return p
}

// PutPipe takes back a pipe from SpliceIn, dropping what it still holds.
func (t *Table) PutPipe(p *Pipe) {
	if p.held > 0 || len(t.freePipes) == maxFreePipes {
		p.close()
		return
	}
	t.freePipes = append(t.freePipes, p)
}

// Len returns the number of bytes in p.
func (p *Pipe) Len() int { return p.held }

func (t *Table) splice(from, to, size int) (int, unix.Errno) {
	t.CountCall()
	n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(size), unix.SPLICE_F_NONBLOCK|unix.SPLICE_F_MOVE)
	return int(n), errno
}

// SpliceIn returns the next bytes of a bulky stream in a pipe. Nil means that
// splicing would not pay or found nothing, and that Receive is the call to make.
func (fd *FD) SpliceIn() *Pipe {
	if fd.direct == 0 || fd.head != nil || fd.Kind != TCP || !fd.mayReadDirectly() {
		return nil
	}
	p := fd.table.getPipe()
	if p == nil {
		return nil // out of descriptors; copying needs none
	}
	n, errno := fd.table.splice(fd.Sys(), p.ends[1], pipeSize)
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
		fd.end = uint16(errno)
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
