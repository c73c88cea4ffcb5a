package disk

import (
	"cmp"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// The methods in this file behave as the Linux system calls of their names.

func (d *Disk) locate(name string) (place, unix.Errno) { return (&walk{disk: d}).locate(d.root, name) }

// Find returns what name names. With follow, that is never a symbolic link.
func (d *Disk) Find(name string, follow bool) (*Node, unix.Errno) {
	w := &walk{disk: d}
	at, errno := w.locate(d.root, name)
	if errno != 0 {
		return nil, errno
	}
	return w.find(at, follow)
}

// Open finds, creates or truncates a file, as flag says.
func (d *Disk) Open(name string, flag int, perm fs.FileMode) (n *Node, errno unix.Errno) {
	if flag&unix.O_CREAT != 0 {
		n, errno = d.findOrCreate(name, flag&unix.O_EXCL != 0, perm)
	} else {
		n, errno = d.Find(name, flag&unix.O_NOFOLLOW == 0)
	}
	switch {
	case errno != 0:
		return nil, errno
	case n.target != "":
		return nil, unix.ELOOP
	case n.Mode.IsDir() && flag&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) != 0:
		return nil, unix.EISDIR
	case !n.Mode.IsDir() && flag&unix.O_DIRECTORY != 0:
		return nil, unix.ENOTDIR
	case n.Mode.Type() == fs.ModeSocket:
		return nil, unix.ENXIO
	case flag&unix.O_TRUNC != 0 && n.Size() > 0:
		return n, n.Truncate(0)
	}
	return n, 0
}

func (d *Disk) findOrCreate(name string, exclusive bool, perm fs.FileMode) (*Node, unix.Errno) {
	w := &walk{disk: d}
	at, errno := w.locate(d.root, name)
	for errno == 0 {
		if at.wantsDir {
			return nil, unix.EISDIR
		}
		var n *Node
		n, errno = at.node()
		switch {
		case errno != 0:
		case n == nil:
			n = d.newNode(perm & Permissions &^ umask)
			at.dir.attach(at.name, n)
			return n, 0
		case exclusive:
			errno = unix.EEXIST
		case n.target == "":
			return n, 0
		default:
			at, errno = w.follow(at, n)
		}
	}
	return nil, errno
}

// vacancy returns the place of a name that is to be made.
func (d *Disk) vacancy(name string, forDir bool) (place, unix.Errno) {
	at, errno := d.locate(name)
	if errno != 0 {
		return at, errno
	}
	switch n, errno := at.node(); {
	case errno != 0:
		return at, errno
	case n != nil:
		return at, unix.EEXIST
	case at.wantsDir && !forDir:
		return at, unix.ENOENT
	}
	return at, 0
}

func (d *Disk) add(name string, n *Node) unix.Errno {
	at, errno := d.vacancy(name, n.Mode.IsDir())
	if errno == 0 {
		at.dir.attach(at.name, n)
	}
	return errno
}

// Mkdir makes a directory.
func (d *Disk) Mkdir(name string, perm fs.FileMode) unix.Errno {
	return d.add(name, d.newNode(fs.ModeDir|perm&Permissions&^umask))
}

// MakeSocket makes the file of a Unix socket.
func (d *Disk) MakeSocket(name string) (*Node, unix.Errno) {
	n := d.newNode(fs.ModeSocket | 0o755)
	return n, d.add(name, n)
}

// Symlink makes a symbolic link.
func (d *Disk) Symlink(target, name string) unix.Errno {
	switch {
	case strings.Contains(target+name, "\x00"):
		return unix.EINVAL
	case target == "":
		return unix.ENOENT
	}
	n := d.newNode(fs.ModeSymlink | 0o777)
	n.target = target
	return d.add(name, n)
}

// Readlink returns the target of a symbolic link.
func (d *Disk) Readlink(name string) (string, unix.Errno) {
	n, errno := d.Find(name, false)
	switch {
	case errno != 0:
		return "", errno
	case n.target == "":
		return "", unix.EINVAL
	}
	return n.target, 0
}

// Link gives a file another name.
func (d *Disk) Link(oldName, newName string) unix.Errno {
	if strings.Contains(newName, "\x00") {
		return unix.EINVAL
	}
	n, errno := d.Find(oldName, false)
	if errno != 0 {
		return errno
	}
	at, errno := d.vacancy(newName, false)
	switch {
	case errno != 0:
		return errno
	case n.Mode.IsDir():
		return unix.EPERM
	}
	at.dir.attach(at.name, n)
	return 0
}

// Remove is unlink for a file, and rmdir for a directory.
func (d *Disk) Remove(name string) unix.Errno {
	at, errno := d.locate(name)
	if errno != 0 {
		return errno
	}
	switch n, errno := at.existing(); {
	case errno != 0:
		return errno
	case at.name == ".":
		return unix.EINVAL
	case len(n.entries) > 0:
		return unix.ENOTEMPTY
	case at.wantsDir && !n.Mode.IsDir():
		return unix.ENOTDIR
	}
	at.dir.detach(at.name)
	return 0
}

// Rename moves a name.
func (d *Disk) Rename(oldName, newName string) unix.Errno {
	if strings.Contains(oldName+newName, "\x00") {
		return unix.EINVAL
	}
	from, fromErrno := d.locate(oldName)
	to, toErrno := d.locate(newName)
	if errno := cmp.Or(fromErrno, toErrno); errno != 0 {
		return errno
	}
	n, fromErrno := from.existing()
	replaced, toErrno := to.node()
	switch errno := cmp.Or(fromErrno, toErrno); {
	case errno != 0:
		return errno
	case from.name == "." || from.name == ".." || to.name == "." || to.name == "..":
		return unix.EBUSY
	case !n.Mode.IsDir() && (from.wantsDir || to.wantsDir):
		return unix.ENOTDIR
	case n.contains(to.dir):
		return unix.EINVAL
	case replaced == n:
		return 0
	case replaced == nil:
	case replaced.contains(from.dir):
		return unix.ENOTEMPTY
	case n.Mode.IsDir() && !replaced.Mode.IsDir():
		return unix.ENOTDIR
	case !n.Mode.IsDir() && replaced.Mode.IsDir():
		return unix.EISDIR
	case len(replaced.entries) > 0:
		return unix.ENOTEMPTY
	}
	to.dir.attach(to.name, n)
	from.dir.detach(from.name)
	return 0
}

// contains reports whether dir is n, or beneath it.
func (n *Node) contains(dir *Node) bool {
	for dir != n && dir != n.disk.root {
		dir = dir.parent
	}
	return dir == n
}

// Install gives name the contents data, durably, and makes the directories above it.
func (d *Disk) Install(name string, data []byte) unix.Errno {
	for i := 1; i < len(name); i++ {
		if name[i] == '/' && d.Mkdir(name[:i], 0o755) == 0 {
			made, _ := d.Find(name[:i], false)
			made.parent.Sync()
		}
	}
	n, errno := d.Open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, 0o644)
	if errno == 0 {
		errno = n.Truncate(int64(len(data)))
	}
	if errno != 0 {
		return errno
	}
	n.apply(change{size: n.Size(), data: data})
	n.Sync()
	n.parent.Sync()
	return 0
}
