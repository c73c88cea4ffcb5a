package world

import (
	"io/fs"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (*linux) Close(fd int) { _ = unix.Close(fd) }

func (*linux) Dup(fd int) (int, error)   { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }
func (*linux) Flags(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0) }

func (*linux) SetFlags(fd, flags int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags)
	return err
}

func (*linux) Events(fd int, wanted int16) int16 {
	state := unix.PollFd{Fd: int32(fd), Events: wanted}
	var noWait unix.Timespec
	for {
		_, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&state)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
		switch errno {
		case 0:
			return state.Revents
		case unix.EINTR:
		default:
			return wanted
		}
	}
}

func (*linux) DescriptorUse() (open, limit int64, err error) {
	limit, err = descriptorLimit()
	entries, _ := os.ReadDir("/proc/self/fd") // there may be no /proc
	return int64(len(entries)), limit, err
}

func descriptorLimit() (int64, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int64(min(limit.Cur, 1<<30)), err
}

func (*linux) OpenFile(name string, flag int, perm fs.FileMode) (File, error) {
	file, err := os.OpenFile(name, flag, perm)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (*linux) NewFile(fd int, name string) File { return os.NewFile(uintptr(fd), name) }

func (*linux) Pipe() (File, File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	return r, w, nil
}

func (*linux) ReadVector(fd int, parts []unix.Iovec, offset int64) (int, unix.Errno) {
	if offset == AtPosition {
		return transferFile(unix.SYS_READV, fd, parts, 0)
	}
	return transferFile(unix.SYS_PREADV, fd, parts, offset)
}

func (*linux) WriteVector(fd int, parts []unix.Iovec, offset int64) (int, unix.Errno) {
	if offset == AtPosition {
		return transferFile(unix.SYS_WRITEV, fd, parts, 0)
	}
	return transferFile(unix.SYS_PWRITEV, fd, parts, offset)
}

func transferFile(trap uintptr, fd int, parts []unix.Iovec, offset int64) (int, unix.Errno) {
	n, _, errno := unix.Syscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(parts))), uintptr(len(parts)), uintptr(offset), 0, 0)
	return max(int(n), 0), errno
}

func (*linux) ReadCached(fd int, parts []unix.Iovec, offset int64) int {
	n, _, _ := unix.RawSyscall6(unix.SYS_PREADV2, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(parts))), uintptr(len(parts)), uintptr(offset), 0, unix.RWF_NOWAIT)
	return max(int(n), 0)
}

func (*linux) Sync(fd int, dataOnly bool) unix.Errno {
	trap := uintptr(unix.SYS_FSYNC)
	if dataOnly {
		trap = unix.SYS_FDATASYNC
	}
	_, _, errno := unix.Syscall(trap, uintptr(fd), 0, 0)
	return errno
}

func (*linux) Allocate(fd int, mode uint32, offset, length int64) unix.Errno {
	_, _, errno := unix.Syscall6(unix.SYS_FALLOCATE, uintptr(fd), uintptr(mode), uintptr(offset), uintptr(length), 0, 0)
	return errno
}

func (*linux) Remote(fd int) bool {
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil {
		return true
	}
	switch stat.Type {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC,
		unix.V9FS_MAGIC, unix.AFS_FS_MAGIC, unix.FUSE_SUPER_MAGIC:
		return true
	}
	return false
}

func (*linux) DirectAlignment(fd int) (memory, block int) {
	var stat unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat) != nil || stat.Mask&unix.STATX_DIOALIGN == 0 {
		// Kernels that cannot tell allow no block larger than a page.
		return os.Getpagesize(), os.Getpagesize()
	}
	return int(stat.Dio_mem_align), int(stat.Dio_offset_align)
}

// Reopen is refused without /proc, and if the pipe was made by another user.
func (*linux) Reopen(fd, access int, pipe bool) (int, error) {
	if !pipe {
		// Opening any other device, or a terminal's master, may make a new one.
		_, notTerminal := unix.IoctlGetTermios(fd, unix.TCGETS)
		_, notMaster := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		if notTerminal != nil || notMaster == nil {
			return -1, unix.ENOTTY
		}
	}
	return unix.Open("/proc/self/fd/"+strconv.Itoa(fd), access|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
}

func (*linux) Stat(name string) (fs.FileInfo, error)        { return os.Stat(name) }
func (*linux) Lstat(name string) (fs.FileInfo, error)       { return os.Lstat(name) }
func (*linux) SameFile(a, b fs.FileInfo) bool               { return os.SameFile(a, b) }
func (*linux) Getwd() (string, error)                       { return os.Getwd() }
func (*linux) Readlink(name string) (string, error)         { return os.Readlink(name) }
func (*linux) ReadDir(name string) ([]fs.DirEntry, error)   { return os.ReadDir(name) }
func (*linux) ReadFile(name string) ([]byte, error)         { return os.ReadFile(name) }
func (*linux) Rename(oldName, newName string) error         { return os.Rename(oldName, newName) }
func (*linux) Remove(name string) error                     { return os.Remove(name) }
func (*linux) Mkdir(name string, perm fs.FileMode) error    { return os.Mkdir(name, perm) }
func (*linux) MkdirAll(name string, perm fs.FileMode) error { return os.MkdirAll(name, perm) }
func (*linux) Link(oldName, newName string) error           { return os.Link(oldName, newName) }
func (*linux) Symlink(target, name string) error            { return os.Symlink(target, name) }

func (*linux) WriteFile(name string, data []byte, perm fs.FileMode) error {
	return os.WriteFile(name, data, perm)
}
