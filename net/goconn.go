package net

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/net/internal/layer"
)

// A goConn is a socket that has left its core for Go's own poller. It is built on
// an os.File, because net.FileConn would need a second descriptor, which may not be
// there, and would overwrite the socket's options.
type goConn struct {
	file          *os.File
	local, remote Addr
	unread        layer.Unread
	broken        error // what ended the connection, which the kernel tells only once
	closed        atomic.Bool
}

func (c *goConn) open(sys int, broken error) {
	c.file, c.broken = os.NewFile(uintptr(sys), "socket"), broken
}

func (c *goConn) LocalAddr() Addr  { return c.local }
func (c *goConn) RemoteAddr() Addr { return c.remote }

func (c *goConn) Read(p []byte) (int, error) {
	if n := c.unread.Take(p); n > 0 {
		return n, nil
	}
	n, err := c.file.Read(p)
	if err != nil && c.broken != nil {
		err = c.broken
	}
	return n, c.opError("read", err)
}

func (c *goConn) Write(p []byte) (int, error) {
	n, err := c.file.Write(p)
	return n, c.opError("write", err)
}

func (c *goConn) CloseWrite() error {
	return c.opError("close", withDescriptor(c.file, func(sys int) error { return unix.Shutdown(sys, unix.SHUT_WR) }))
}

func (c *goConn) Close() error {
	c.closed.Store(true)
	c.unread.Set(nil)
	return c.opError("close", c.file.Close())
}

func (c *goConn) SetDeadline(t time.Time) error { return c.opError("set", c.file.SetDeadline(t)) }

func (c *goConn) SetReadDeadline(t time.Time) error {
	return c.opError("set", c.file.SetReadDeadline(t))
}

func (c *goConn) SetWriteDeadline(t time.Time) error {
	return c.opError("set", c.file.SetWriteDeadline(t))
}

// SyscallConn offers only Control, since reading past the unread bytes would reorder them.
func (c *goConn) SyscallConn() (syscall.RawConn, error) { return rawFile{file: c.file}, nil }

type rawFile struct {
	onlyControl
	file *os.File
}

func (r rawFile) Control(f func(uintptr)) error {
	return withDescriptor(r.file, func(sys int) error { return rawNumber{sys: sys}.Control(f) })
}

// opError turns an error of package os into one of package net.
func (c *goConn) opError(what string, err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	if c.closed.Load() {
		err = ErrClosed
	}
	return (&socket{local: c.local, remote: c.remote}).opError(what, err)
}
