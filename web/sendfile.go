package web

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/web/internal/field"
)

// fileCopyStep is what is read at once of a file that needs framing.
const fileCopyStep = 128 << 10

// SendFile returns a future that adds count bytes of file to the body, from
// offset on, as [net.Conn.SendFile] sends them. If the response has not begun and
// has no Content-Length, they are the whole body. If it fails or is cancelled, it
// yields the count of what it did add.
func (w ResponseWriter) SendFile(file syscall.Conn, offset, count int64) future.Awaitable[int64] {
	return future.Async(func(a future.Awaiter) (int64, error) {
		x := w.exchange()
		if offset < 0 || count < 0 || count > math.MaxInt64-offset {
			return 0, fmt.Errorf("invalid range of a file: offset %d, count %d", offset, count)
		}
		if x.stage == open && x.resp.header.First(field.ContentLength) == nil {
			w.Header().Add("Content-Length", strconv.FormatInt(count, 10))
		}
		if _, err := w.Write(nil).Await(a); err != nil {
			return 0, err
		}
		raw, isRaw := x.stream.(rawEnd)
		switch {
		case x.resp.bodiless:
			return count, nil
		case x.resp.length != unknownLength && count > x.resp.length-x.written:
			return 0, errOverLength
		case isRaw && x.resp.length != unknownLength && count > maxStaged:
			return w.sendRaw(a, raw.raw(), file, offset, count)
		}
		return w.sendCopy(a, file, offset, count)
	})
}

func (w ResponseWriter) sendRaw(a future.Awaiter, to *wire, file syscall.Conn, offset, count int64) (sent int64, err error) {
	x := w.x
	if _, err := w.Flush().Await(a); err != nil {
		return 0, err
	}
	x.writing, to.outLent = true, true
	defer func() { x.writing, to.outLent = false, false }()
	step := int64(to.directStep())
	for sent < count && err == nil {
		var n int64
		n, err = future.Await(a, patiently(to, to.conn.SendFile(file, offset+sent, min(count-sent, step))))
		sent += n
		x.written += n
		to.progressed()
	}
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return sent, x.noteSend(err)
	}
	if to.outErr != nil {
		err = x.noteSend(to.outErr)
	}
	return sent, err
}

func (w ResponseWriter) sendCopy(a future.Awaiter, file syscall.Conn, offset, count int64) (sent int64, err error) {
	buf := make([]byte, min(count, fileCopyStep))
	for sent < count && err == nil {
		p := buf[:min(count-sent, fileCopyStep)]
		var n int
		w.x.writing = true // so that the head is not sent before there is something to follow it
		n, err = reactor.Blocking("a file to send", func(_ context.Context, host world.World) (int, error) { return readAt(host, file, p, offset+sent) }).Await(a)
		w.x.writing = false
		if err == nil {
			n, err = w.Write(p[:n]).Await(a)
			sent += int64(n)
		}
	}
	return sent, err
}

func readAt(host world.World, file syscall.Conn, p []byte, offset int64) (n int, err error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return 0, err
	}
	var errno syscall.Errno
	room := []unix.Iovec{{Base: &p[0], Len: uint64(len(p))}}
	err = raw.Control(func(fd uintptr) { n, errno = host.ReadVector(int(fd), room, offset) })
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.ErrUnexpectedEOF
	}
	return n, nil
}
