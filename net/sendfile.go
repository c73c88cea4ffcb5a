package net

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
)

const (
	// sendFileTurn is what one job sends before it lets others have the pool.
	sendFileTurn = 4 << 20
	// copyTurn is what one job reads of a file that has to be copied.
	copyTurn = 128 << 10
)

// SendFile returns a future that sends count bytes of file, from offset on, or
// else yields an error beside the count of what it did send. So does cancelling
// it, after the step in progress, of at most 4 MiB. If the file ends first, the
// error is [io.ErrUnexpectedEOF]. It counts as a write.
//
// The file is an [*os.File] or a File of package fs, whose position is neither
// used nor moved. It is read on the blocking pool, and its bytes do not pass
// through this process unless c speaks TLS or the kernel cannot send that file.
// So a change to the file can show in bytes that the peer has yet to read.
func (c *Conn) SendFile(file syscall.Conn, offset, count int64) future.Awaitable[int64] {
	f := &fileSend{conn: c, file: file, offset: offset, count: count}
	return future.Func(f.poll)
}

type fileSend struct {
	conn                *Conn
	file                syscall.Conn
	offset, count, sent int64
	op                  op

	job     future.Future[int] // sendTurn, or readTurn if copying
	calls   int                // made by sendTurn
	copying bool
	direct  bool // the file has O_DIRECT
	buf     []byte
	skipped int    // bytes at the start of buf that were read only for alignment
	unsent  []byte // of buf
}

func (f *fileSend) poll(cx *future.Context, cancelled bool) future.Poll[int64] {
	c := f.conn
	f.op.cancelled = cancelled
	err := c.enter(cx, &f.op, poll.Out)
	if f.op.claimed && !isWait(err) {
		err = f.advance(cx, err)
	}
	return leave(&c.socket, cx, &f.op, poll.Out, "sendfile", f.sent, err)
}

// advance sends on. Given a reason to stop, it only collects what is in flight.
func (f *fileSend) advance(cx *future.Context, stop error) (err error) {
	if f.offset < 0 || f.count < 0 || f.count > math.MaxInt64-f.offset {
		return fmt.Errorf("invalid range of a file: offset %d, count %d", f.offset, f.count)
	}
	for c := f.conn; err == nil && f.sent < f.count; {
		switch {
		case f.job != nil:
			err = f.collect(cx, stop != nil)
		case len(f.unsent) > 0:
			var n int
			n, err = c.write(f.unsent, nil, stop != nil)
			f.sent, f.unsent = f.sent+int64(n), f.unsent[n:]
		case stop != nil:
			return stop
		case f.copying || c.layer != nil:
			f.copying, f.job = true, reactor.Blocking("a file to send", f.readTurn)
		case !c.fd.Ready(poll.Out):
			return poll.ErrWait
		default:
			socket, kind := c.fd.BeginSendElsewhere(), c.fd.Kind
			f.calls = 0
			f.job = reactor.Blocking("a file to send", func(_ context.Context, w world.World) (int, error) { return f.sendTurn(w, socket, kind) })
		}
	}
	return stopped(err, stop)
}

func (f *fileSend) collect(cx *future.Context, stop bool) error {
	if stop {
		f.job.Cancel()
	}
	p := f.job.Poll(cx)
	if !p.Ready {
		return poll.ErrWait
	}
	f.job = nil
	if f.copying {
		f.unsent = f.buf[f.skipped:][:p.Value]
	} else {
		f.sent += int64(p.Value)
		f.conn.fd.EndSendElsewhere(f.calls, p.Err)
	}
	switch p.Err {
	case unix.EINVAL, unix.ENOSYS, unix.ESPIPE: // reading will work, or say why not
		f.copying = true
	case unix.EAGAIN, context.Canceled:
	default:
		return p.Err
	}
	return nil
}

// sendTurn runs on the pool, where it can wait for the disk but not for the peer.
// It never stops at a short count, since only the next call can tell the reason.
func (f *fileSend) sendTurn(w world.World, socket int, kind poll.Kind) (sent int, err error) {
	offset, size := f.offset+f.sent, int(min(f.count-f.sent, sendFileTurn))
	err = withDescriptor(f.file, func(file int) error {
		for sent < size {
			f.calls++
			switch n, err := w.SendFile(socket, file, offset+int64(sent), size-sent); {
			case err == unix.EINTR:
			case err == unix.EPIPE && sent > 0 && kind == poll.TCP:
				// The call before met the reset and returned a count in its place.
				// Without this, the reader would see a clean end.
				return unix.ECONNRESET
			case err != nil:
				return err
			case n == 0:
				return io.ErrUnexpectedEOF
			default:
				sent += n
			}
		}
		return nil
	})
	return sent, err
}

// readTurn runs on the pool. It reads into f.buf, and counts the bytes to send.
func (f *fileSend) readTurn(_ context.Context, w world.World) (wanted int, err error) {
	err = withDescriptor(f.file, func(file int) error {
		if f.buf == nil {
			flags, _ := w.Flags(file) // cannot fail on an open descriptor
			f.direct = flags&unix.O_DIRECT != 0
		}
		offset, size := f.offset+f.sent, min(f.count-f.sent, copyTurn)
		if f.direct { // read the whole block; an allocation of its size starts on a page
			f.skipped, size = int(offset%copyTurn), copyTurn
		}
		if f.buf == nil {
			f.buf = make([]byte, size)
		}
		for {
			switch n, errno := w.ReadVector(file, []unix.Iovec{{Base: &f.buf[0], Len: uint64(size)}}, offset-int64(f.skipped)); {
			case errno == unix.EINTR:
			case errno != 0:
				return os.NewSyscallError("pread", errno)
			case n <= f.skipped:
				return io.ErrUnexpectedEOF
			default:
				wanted = int(min(int64(n-f.skipped), f.count-f.sent))
				return nil
			}
		}
	})
	return wanted, err
}
