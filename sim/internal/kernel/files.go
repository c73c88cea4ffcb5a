package kernel

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/sim/internal/disk"
)

// directBlock is the alignment that direct I/O asks for.
const directBlock = 512

// An openFile is a file or directory of the disk, as descriptors name it.
type openFile struct {
	node     *disk.Node
	name     string
	position int64
	listed   string // the last name that ReadDir gave
}

func (f *openFile) String() string { return "file " + f.name }
func (f *openFile) events() int16  { return unix.POLLIN | unix.POLLOUT }
func (f *openFile) release()       { f.node.Release() }

func pathError(op, name string, errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: errno}
}

func linkError(op, oldName, newName string, errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return &os.LinkError{Op: op, Old: oldName, New: newName, Err: errno}
}

// disk enters the kernel. A dead process gets a disk that nobody else will see.
func (p *Process) disk() *disk.Disk {
	p.enter()
	if p.dead {
		return disk.New()
	}
	return p.host.disk
}

// wrote follows a change to the disk. A thread lets others run, so that the host
// can crash between any two.
func (p *Process) wrote(format string, args ...any) {
	if p.dead {
		return
	}
	p.host.trace(Event, format, args...)
	p.host.tempt()
	if t := p.k.running; t != nil && !t.foreign {
		p.Wait(p.host.delay(slowDisk))
	}
}

// diskIsFull lets the seed fill the disk for a while.
func (h *Host) diskIsFull() bool {
	if d := h.injectFor(diskShortage, outages, "the disk is full for"); d > 0 {
		h.fullUntil = h.k.now() + d
	}
	return h.k.now() < h.fullUntil
}

// OpenFile implements world.Files, as do the other methods of Process in this file.
func (p *Process) OpenFile(name string, flag int, perm fs.FileMode) (world.File, error) {
	d := p.disk()
	if errno := p.reserve(); errno != 0 {
		return nil, pathError("open", name, errno)
	}
	node, errno := d.Open(name, flag, perm)
	if errno != 0 {
		return nil, pathError("open", name, errno)
	}
	node.Hold()
	p.host.trace(Event, "opens %s", name)
	fd := p.install(&description{object: &openFile{node: node, name: name}, flags: flag})
	return &file{p: p, fd: fd, name: name, appends: flag&unix.O_APPEND != 0}, nil
}

// NewFile takes over fd.
func (p *Process) NewFile(fd int, name string) world.File { return &file{p: p, fd: fd, name: name} }

func (p *Process) read(fd int, b []byte, offset int64) (int, unix.Errno) {
	d := p.use(fd)
	if d == nil || d.flags&unix.O_ACCMODE == unix.O_WRONLY {
		return 0, unix.EBADF
	}
	f, ok := d.object.(*openFile)
	switch {
	case !ok && offset != world.AtPosition:
		return 0, unix.ESPIPE
	case !ok:
		return d.object.(*pipeEnd).read(b)
	case offset > math.MaxInt64-int64(len(b)):
		return 0, unix.EINVAL
	case f.node.Mode.IsDir():
		return 0, unix.EISDIR
	case offset != world.AtPosition:
		return f.node.ReadAt(b, offset), 0
	}
	n := f.node.ReadAt(b, f.position)
	f.position += int64(n)
	return n, 0
}

func (p *Process) write(fd int, b []byte, offset int64) (int, unix.Errno) {
	d := p.use(fd)
	if d == nil || d.flags&unix.O_ACCMODE == unix.O_RDONLY {
		return 0, unix.EBADF
	}
	f, ok := d.object.(*openFile)
	at := offset
	switch {
	case !ok && offset != world.AtPosition:
		return 0, unix.ESPIPE
	case !ok:
		return d.object.(*pipeEnd).write(b)
	case len(b) == 0:
		return 0, 0
	case d.flags&unix.O_APPEND != 0:
		at = f.node.Size()
	case offset == world.AtPosition:
		at = f.position
	}
	if at+int64(len(b)) > f.node.Size() && p.host.diskIsFull() {
		return 0, unix.ENOSPC
	}
	if d.flags&(unix.O_DIRECT|unix.O_APPEND) == 0 { // Linux does not split those unless it must
		b = b[:p.host.shorten(shortWrite, len(b))]
	}
	n, errno := f.node.WriteAt(b, at)
	if offset == world.AtPosition {
		f.position = at + int64(n)
	}
	if d.flags&unix.O_DSYNC != 0 { // a part of O_SYNC
		f.node.Sync()
	}
	p.wrote("writes %v at %d of %s", excerpt(b[:n]), at, f.name)
	return n, errno
}

// ReadVector reads a file or a pipe.
func (p *Process) ReadVector(fd int, parts []unix.Iovec, offset int64) (int, unix.Errno) {
	return scatter(parts, func(b []byte) (int, unix.Errno) { return p.read(fd, b, offset) })
}

// WriteVector writes to a file or a pipe.
func (p *Process) WriteVector(fd int, parts []unix.Iovec, offset int64) (int, unix.Errno) {
	return p.write(fd, gather(parts), offset)
}

// ReadCached finds nothing, so that every read takes a turn of its own.
func (*Process) ReadCached(int, []unix.Iovec, int64) int { return 0 }

// onDisk enters the kernel and finds fd, which fails with other unless it is a file.
func (p *Process) onDisk(fd int, other unix.Errno) (*openFile, unix.Errno) {
	d := p.use(fd)
	if d == nil {
		return nil, unix.EBADF
	}
	if f, ok := d.object.(*openFile); ok {
		return f, 0
	}
	return nil, other
}

// Sync makes a file or a directory durable.
func (p *Process) Sync(fd int, _ bool) unix.Errno {
	f, errno := p.onDisk(fd, unix.EINVAL)
	if errno == 0 {
		f.node.Sync()
		p.wrote("syncs %s", f.name)
	}
	return errno
}

// Allocate extends a file.
func (p *Process) Allocate(fd int, mode uint32, offset, length int64) unix.Errno {
	f, errno := p.onDisk(fd, unix.ESPIPE)
	switch {
	case errno != 0:
		return errno
	case offset < 0 || length <= 0:
		return unix.EINVAL
	case p.find(fd).flags&unix.O_ACCMODE == unix.O_RDONLY:
		return unix.EBADF
	case mode != 0:
		return unix.EOPNOTSUPP
	case offset > math.MaxInt64-length:
		return unix.EFBIG
	case offset+length <= f.node.Size():
		return 0
	case p.host.diskIsFull():
		return unix.ENOSPC
	}
	return f.node.Truncate(offset + length)
}

// Remote is false.
func (*Process) Remote(int) bool { return false }

// DirectAlignment is that of a disk with small sectors.
func (*Process) DirectAlignment(int) (memory, block int) { return directBlock, directBlock }

// Reopen is declined.
func (*Process) Reopen(int, int, bool) (int, error) { return -1, unix.ENOENT }

func (p *Process) stat(op, name string, follow bool) (fs.FileInfo, error) {
	node, errno := p.disk().Find(name, follow)
	if errno != 0 {
		return nil, pathError(op, name, errno)
	}
	return node.Info(name), nil
}

// Stat is os.Stat.
func (p *Process) Stat(name string) (fs.FileInfo, error) { return p.stat("stat", name, true) }

// Lstat is os.Lstat.
func (p *Process) Lstat(name string) (fs.FileInfo, error) { return p.stat("lstat", name, false) }

// SameFile is os.SameFile.
func (*Process) SameFile(a, b fs.FileInfo) bool { return disk.Same(a, b) }

// Getwd returns the root.
func (*Process) Getwd() (string, error) { return "/", nil }

// Readlink is os.Readlink.
func (p *Process) Readlink(name string) (string, error) {
	target, errno := p.disk().Readlink(name)
	return target, pathError("readlink", name, errno)
}

// ReadDir is os.ReadDir.
func (p *Process) ReadDir(name string) ([]fs.DirEntry, error) {
	f, err := p.OpenFile(name, unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.ReadDir(-1)
}

// ReadFile is os.ReadFile.
func (p *Process) ReadFile(name string) ([]byte, error) {
	f, err := p.OpenFile(name, unix.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(f)
}

// WriteFile is os.WriteFile.
func (p *Process) WriteFile(name string, data []byte, perm fs.FileMode) error {
	f, err := p.OpenFile(name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, perm)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return cmp.Or(err, f.Close())
}

// Rename is os.Rename, which unlike the system call replaces no directory.
func (p *Process) Rename(oldName, newName string) error {
	d := p.disk()
	if replaced, errno := d.Find(newName, false); errno == 0 && replaced.Mode.IsDir() {
		if node, errno := d.Find(oldName, false); errno != 0 || oldName == newName || node != replaced {
			return linkError("rename", oldName, newName, cmp.Or(errno, unix.EEXIST))
		}
	}
	errno := d.Rename(oldName, newName)
	if errno == 0 {
		p.wrote("renames %s to %s", oldName, newName)
	}
	return linkError("rename", oldName, newName, errno)
}

// Remove is os.Remove. It lets nobody else run: package net calls it under a lock.
func (p *Process) Remove(name string) error {
	errno := p.disk().Remove(name)
	if errno == 0 {
		p.host.trace(Event, "removes %s", name)
	}
	return pathError("remove", name, errno)
}

// Mkdir is os.Mkdir.
func (p *Process) Mkdir(name string, perm fs.FileMode) error {
	return pathError("mkdir", name, p.disk().Mkdir(name, perm))
}

// MkdirAll is os.MkdirAll.
func (p *Process) MkdirAll(name string, perm fs.FileMode) error {
	if info, err := p.Stat(name); err == nil && info.IsDir() {
		return nil
	} else if err == nil {
		return pathError("mkdir", name, unix.ENOTDIR)
	}
	if slash := strings.LastIndexByte(strings.TrimRight(name, "/"), '/'); slash > 0 {
		if err := p.MkdirAll(name[:slash], perm); err != nil {
			return err
		}
	}
	err := p.Mkdir(name, perm)
	if errors.Is(err, unix.EEXIST) { // as for "dir/."
		if info, statErr := p.Lstat(name); statErr == nil && info.IsDir() {
			return nil
		}
	}
	return err
}

// Link is os.Link.
func (p *Process) Link(oldName, newName string) error {
	return linkError("link", oldName, newName, p.disk().Link(oldName, newName))
}

// Symlink is os.Symlink.
func (p *Process) Symlink(target, name string) error {
	return linkError("symlink", target, name, p.disk().Symlink(target, name))
}
