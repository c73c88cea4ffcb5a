package succession

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// lockPatience bounds the wait for other processes that are looking at a path.
	lockPatience = 5 * time.Second
	retryPause   = 5 * time.Millisecond
)

// A door is the socket at which a process waits for its successor.
type door struct {
	*net.UnixListener
	path string
	file os.FileInfo // nil if the name is abstract
}

func isAbstract(path string) bool { return strings.HasPrefix(path, "@") }

// knock returns a link to the process at path, or else a new door there.
func knock(ctx context.Context, path string) (link, *door, error) {
	if !isAbstract(path) {
		// Otherwise two processes could each take the other's socket for a stale one.
		dir, err := lockDirectory(ctx, filepath.Dir(path))
		if err != nil {
			return link{}, nil, err
		}
		defer dir.Close()
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: path})
	if err == nil {
		return link{conn}, nil, nil
	}
	if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ENOENT) {
		return link{}, nil, err
	}
	if info, err := os.Lstat(path); err == nil && !isAbstract(path) {
		if info.Mode().Type() != fs.ModeSocket {
			return link{}, nil, errors.New("the file exists, and is not a socket")
		}
		if err := os.Remove(path); err != nil {
			return link{}, nil, err
		}
	}
	// The file takes its mode from the socket, and so is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(failed, os.NewSyscallError("fchmod", err))
	}}
	ln, err := config.Listen(ctx, "unix", path)
	if err != nil {
		return link{}, nil, err
	}
	return link{}, newDoor(ln.(*net.UnixListener), path), nil
}

// lockDirectory returns a file whose closing releases the lock.
func lockDirectory(ctx context.Context, name string) (*os.File, error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	for began := time.Now(); ; {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return dir, nil
		}
		if err != unix.EWOULDBLOCK || time.Since(began) > lockPatience || !pause(ctx) {
			dir.Close()
			return nil, fmt.Errorf("cannot lock the directory %s: %w", name, err)
		}
	}
}

// pause waits a moment, and reports whether ctx is still alive.
func pause(ctx context.Context) bool {
	time.Sleep(retryPause)
	return ctx.Err() == nil
}

func newDoor(ln *net.UnixListener, path string) *door {
	ln.SetUnlinkOnClose(false)
	d := &door{UnixListener: ln, path: path}
	if !isAbstract(path) {
		d.file, _ = os.Lstat(path) // if it has gone, there is nothing to remove
	}
	return d
}

// doorOn takes over fd.
func doorOn(fd int, path string) (*door, error) {
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	ln, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	unixListener, ok := ln.(*net.UnixListener)
	if !ok {
		ln.Close()
		return nil, errStranger
	}
	return newDoor(unixListener, path), nil
}

// remove closes d, which no other process has taken, and removes its file.
func (d *door) remove() {
	if info, err := os.Lstat(d.path); err == nil && d.file != nil && os.SameFile(info, d.file) {
		_ = os.Remove(d.path) // a stale socket does no harm
	}
	d.Close()
}
