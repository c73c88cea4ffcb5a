// Package sysfile is the kernel's side of package fs: how files are opened,
// how pipes are used without blocking, and the memory rules of direct I/O.
// It knows nothing of cores or futures.
package sysfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// ErrNoDirect means that a file cannot be used with O_DIRECT.
var ErrNoDirect = errors.New("the file or its file system does not support direct I/O (O_DIRECT)")

// maxOpenPause bounds the time between two attempts at an open that must wait.
const maxOpenPause = 20 * time.Millisecond

// A Descriptor is an open file and what was learnt about it when it was opened.
type Descriptor struct {
	World world.World
	OS    world.File
	Sys   int // the number of OS

	Mode     os.FileMode
	Writable bool
	Append   bool
	// Adopted says that others may move the file's position.
	Adopted bool
	// Storage says that it is a regular file or a block device, and can seek.
	Storage bool
	// Remote says that closing it waits for a server.
	Remote bool
	// Align is zero unless the file is open for direct I/O.
	Align Alignment
	// Stream is set for what has no position, such as a pipe or a terminal.
	Stream *Stream
}

// ErrWouldWait is the error of an Open that would have to wait for the reader of
// a FIFO, or for the holder of a lease.
var ErrWouldWait = errors.New("the open would wait")

// Open is os.OpenFile, except that it waits for no other process. A FIFO that has
// no writer opens at once.
func Open(w world.World, name string, flag int, perm os.FileMode) (*Descriptor, error) {
	file, err := w.OpenFile(name, flag|unix.O_NONBLOCK, perm)
	switch {
	case err == nil:
		return Describe(w, file, false)
	case errors.Is(err, unix.EINVAL) && flag&unix.O_DIRECT != 0:
		return nil, &os.PathError{Op: "open", Path: name, Err: fmt.Errorf("%w: %w", ErrNoDirect, unix.EINVAL)}
	case flag&unix.O_NONBLOCK == 0 && wouldWait(w, name, err):
		return nil, ErrWouldWait
	}
	return nil, err
}

// OpenWaiting repeats Open for as long as that would wait, or until ctx is done.
func OpenWaiting(ctx context.Context, w world.World, name string, flag int, perm os.FileMode) (*Descriptor, error) {
	for pause := maxOpenPause / 64; ; pause = min(2*pause, maxOpenPause) {
		if !world.Sleep(ctx, w, pause) {
			return nil, ctx.Err()
		}
		if d, err := Open(w, name, flag, perm); err != ErrWouldWait {
			return d, err
		}
	}
}

func wouldWait(w world.World, name string, err error) bool {
	if errors.Is(err, unix.ENXIO) {
		info, err := w.Stat(name)
		return err == nil && info.Mode().Type() == os.ModeNamedPipe
	}
	return errors.Is(err, unix.EWOULDBLOCK)
}

// Adopt returns a Descriptor for a duplicate of file, whose flags it leaves alone.
func Adopt(w world.World, file *os.File) (*Descriptor, error) {
	var sys int
	if err := control(file, func(fd int) (err error) { sys, err = w.Dup(fd); return err }); err != nil {
		if file != nil {
			err = &os.PathError{Op: "dup", Path: file.Name(), Err: err}
		}
		return nil, err
	}
	return Describe(w, w.NewFile(sys, file.Name()), true)
}

// control stands in for file.Fd, which would change the file's flags.
func control(file syscall.Conn, f func(sys int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if raw.Control(func(fd uintptr) { err = f(int(fd)) }) != nil {
		return os.ErrClosed
	}
	return err
}

// Describe takes file over, and closes it on failure. Unless it is adopted, the
// file must be non-blocking and shared with nobody.
func Describe(w world.World, file world.File, adopted bool) (*Descriptor, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	d := &Descriptor{World: w, OS: file, Mode: info.Mode(), Adopted: adopted}
	if err := control(file, d.inspect); err != nil {
		_ = file.Close() // nothing was written
		return nil, &os.PathError{Op: "open", Path: file.Name(), Err: err}
	}
	return d, nil
}

func (d *Descriptor) inspect(sys int) error {
	flags, err := d.World.Flags(sys)
	if err != nil {
		return err
	}
	d.Sys, d.Writable, d.Append = sys, flags&unix.O_ACCMODE != unix.O_RDONLY, flags&unix.O_APPEND != 0
	_, err = d.OS.Seek(0, io.SeekCurrent)
	if errors.Is(err, unix.ESPIPE) && !d.Mode.IsRegular() {
		d.Stream, err = openStream(d, flags&unix.O_ACCMODE)
		return err
	}
	d.Storage = err == nil && (d.Mode.IsRegular() || d.Mode.Type() == os.ModeDevice)
	d.Remote = d.World.Remote(sys)
	if flags&unix.O_DIRECT != 0 {
		d.Align.Memory, d.Align.Block = d.World.DirectAlignment(sys)
		if d.Align.Block == 0 {
			return ErrNoDirect // it took the flag, but would use the page cache
		}
	}
	if d.Adopted || flags&unix.O_NONBLOCK == 0 {
		return nil
	}
	return d.World.SetFlags(sys, flags&^unix.O_NONBLOCK)
}

// Discard closes a Descriptor that was never used.
func (d *Descriptor) Discard() {
	if d.Stream != nil {
		d.World.Close(d.Stream.Sys)
	}
	_ = d.OS.Close()
}
