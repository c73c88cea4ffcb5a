package kernel

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/sim/internal/disk"
)

// A file is a world.File. Its errors read as those of an os.File.
type file struct {
	p       *Process
	fd      int
	name    string
	appends bool
	closed  bool
}

var (
	errNegativeOffset = errors.New("negative offset")
	errAppendOnly     = errors.New("os: invalid use of WriteAt on file opened with O_APPEND")
	errControlClosed  = errors.New("use of closed file")
	errOnlyControl    = errors.New("percore/sim: a simulated file offers only Control")
)

// do calls call unless f is closed.
func (f *file) do(op string, call func() unix.Errno) error {
	f.p.enter()
	if f.closed {
		return &fs.PathError{Op: op, Path: f.name, Err: os.ErrClosed}
	}
	return pathError(op, f.name, call())
}

// doOnDisk is like do, and fails with other if f is a pipe.
func (f *file) doOnDisk(op string, other unix.Errno, call func(*openFile) unix.Errno) error {
	return f.do(op, func() unix.Errno {
		open, errno := f.p.onDisk(f.fd, other)
		if errno != 0 {
			return errno
		}
		return call(open)
	})
}

func (f *file) Name() string { return f.name }

func (f *file) Close() error {
	return f.do("close", func() unix.Errno {
		f.closed = true
		f.p.Close(f.fd)
		return 0
	})
}

func (f *file) read(b []byte, offset int64) (n int, err error) {
	err = f.do("read", func() (errno unix.Errno) {
		if len(b) > 0 {
			n, errno = f.p.read(f.fd, b, offset)
		}
		return errno
	})
	if n == 0 && len(b) > 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (f *file) Read(b []byte) (int, error) { return f.read(b, world.AtPosition) }

func (f *file) ReadAt(b []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, &fs.PathError{Op: "readat", Path: f.name, Err: errNegativeOffset}
	}
	if len(b) == 0 {
		return 0, nil
	}
	n, err := f.read(b, offset)
	if n < len(b) && err == nil {
		err = io.EOF
	}
	return n, err
}

func (f *file) write(b []byte, offset int64) (written int, err error) {
	err = f.do("write", func() unix.Errno {
		for {
			n, errno := f.p.write(f.fd, b[written:], offset)
			written += n
			if errno != 0 || written == len(b) {
				return errno
			}
			if offset != world.AtPosition {
				offset += int64(n)
			}
		}
	})
	return written, err
}

func (f *file) Write(b []byte) (int, error) { return f.write(b, world.AtPosition) }

func (f *file) WriteAt(b []byte, offset int64) (int, error) {
	switch {
	case f.appends:
		return 0, errAppendOnly
	case offset < 0:
		return 0, &fs.PathError{Op: "writeat", Path: f.name, Err: errNegativeOffset}
	case len(b) == 0:
		return 0, nil
	}
	return f.write(b, offset)
}

func (f *file) Seek(offset int64, whence int) (position int64, err error) {
	err = f.doOnDisk("seek", unix.ESPIPE, func(open *openFile) unix.Errno {
		bases := [...]int64{io.SeekStart: 0, io.SeekCurrent: open.position, io.SeekEnd: open.node.Size()}
		if whence < 0 || whence >= len(bases) || bases[whence]+offset < 0 {
			return unix.EINVAL
		}
		position = bases[whence] + offset
		open.position = position
		if whence == io.SeekStart {
			open.listed = ""
		}
		return 0
	})
	return position, err
}

func (f *file) Stat() (info fs.FileInfo, err error) {
	err = f.do("stat", func() unix.Errno {
		open, errno := f.p.onDisk(f.fd, unix.ESPIPE)
		switch errno {
		case 0:
			info = open.node.Info(f.name)
		case unix.ESPIPE:
			info = (&disk.Node{Mode: fs.ModeNamedPipe | 0o600}).Info(f.name)
		default:
			return errno
		}
		return 0
	})
	return info, err
}

func (f *file) ReadDir(n int) (entries []fs.DirEntry, err error) {
	err = f.doOnDisk("readdirent", unix.ENOTDIR, func(open *openFile) unix.Errno {
		if !open.node.Mode.IsDir() {
			return unix.ENOTDIR
		}
		for _, name := range slices.DeleteFunc(open.node.Names(), func(name string) bool { return name <= open.listed }) {
			if n > 0 && len(entries) == n {
				break
			}
			entries, open.listed = append(entries, fs.FileInfoToDirEntry(open.node.Entry(name).Info(name))), name
		}
		return 0
	})
	if n > 0 && len(entries) == 0 && err == nil {
		err = io.EOF
	}
	return entries, err
}

func (f *file) Truncate(size int64) error {
	return f.doOnDisk("truncate", unix.EINVAL, func(open *openFile) unix.Errno {
		if size < 0 || f.p.find(f.fd).flags&unix.O_ACCMODE == unix.O_RDONLY {
			return unix.EINVAL
		}
		errno := open.node.Truncate(size)
		f.p.wrote("truncates %s to %d", f.name, size)
		return errno
	})
}

func (f *file) Chmod(mode fs.FileMode) error {
	return f.doOnDisk("chmod", unix.EINVAL, func(open *openFile) unix.Errno {
		open.node.Mode = open.node.Mode.Type() | mode&disk.Permissions
		return 0
	})
}

func (f *file) Sync() error { return f.do("sync", func() unix.Errno { return f.p.Sync(f.fd, false) }) }

func (f *file) SyscallConn() (syscall.RawConn, error) { return rawFile{f}, nil }

type rawFile struct{ file *file }

func (r rawFile) Control(call func(fd uintptr)) error {
	r.file.p.enter()
	if r.file.closed {
		return errControlClosed
	}
	call(uintptr(r.file.fd))
	return nil
}

func (rawFile) Read(func(uintptr) bool) error  { return errOnlyControl }
func (rawFile) Write(func(uintptr) bool) error { return errOnlyControl }
