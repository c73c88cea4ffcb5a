// Package disk is a file system in memory that knows what a crash would leave.
//
// It promises what POSIX does and no more: a file's bytes last once the file is
// synced, and its name once its directory is. Its user is root, with a umask of
// 022, and works in "/".
package disk

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	defaultCapacity = 1 << 30
	umask           = 0o022
	maxName         = 255
	maxLinks        = 40
	// Permissions are the bits of a mode that are not its type.
	Permissions = fs.ModePerm | fs.ModeSticky | fs.ModeSetuid | fs.ModeSetgid
)

// A Disk is one host's files.
type Disk struct {
	// Capacity bounds the sum of the files' sizes.
	Capacity int64

	root *Node
	used int64
}

// New returns a Disk that has only /tmp.
func New() *Disk {
	d := &Disk{Capacity: defaultCapacity}
	d.root = d.newNode(fs.ModeDir | 0o755)
	d.root.parent = d.root
	d.root.attach("tmp", d.newNode(fs.ModeDir|fs.ModeSticky|0o777))
	d.root.Sync()
	return d
}

// A Node is a file, a directory, a symbolic link or the file of a socket.
type Node struct {
	Mode fs.FileMode

	disk     *Disk
	modified time.Time
	holders  int // names and descriptors
	target   string
	parent   *Node // of a directory

	data, syncedData       []byte
	entries, syncedEntries map[string]*Node
	unsynced               []change // to data, oldest first
}

// A change sets a file's size, and then writes data at offset.
type change struct {
	size, offset int64
	data         []byte
}

func (c change) applyTo(data []byte) []byte {
	if grow := int(c.size) - len(data); grow > 0 {
		data = append(data, make([]byte, grow)...)
	}
	copy(data[c.offset:], c.data)
	return data[:c.size]
}

func (d *Disk) newNode(mode fs.FileMode) *Node {
	n := &Node{Mode: mode, disk: d, modified: time.Now()}
	if mode.IsDir() {
		n.entries = map[string]*Node{}
	}
	return n
}

// Hold keeps n's bytes on the disk until Release, even if it loses its names.
func (n *Node) Hold() { n.holders++ }

// Release undoes Hold.
func (n *Node) Release() {
	n.holders--
	if n.holders == 0 {
		n.disk.used -= n.Size()
	}
}

func (n *Node) attach(name string, child *Node) {
	child.Hold()
	n.detach(name)
	n.entries[name], child.parent = child, n
}

func (n *Node) detach(name string) {
	if child := n.entries[name]; child != nil {
		child.Release()
	}
	delete(n.entries, name)
	n.modified = time.Now()
}

// Size returns the length of a file.
func (n *Node) Size() int64 { return int64(len(n.data)) }

// ReadAt copies what there is at offset.
func (n *Node) ReadAt(p []byte, offset int64) int { return copy(p, n.data[min(offset, n.Size()):]) }

// WriteAt writes as much of p as the disk has room for.
func (n *Node) WriteAt(p []byte, offset int64) (int, unix.Errno) {
	room := n.Size() + max(n.disk.Capacity-n.disk.used, 0) - offset
	if room <= 0 {
		return 0, unix.ENOSPC
	}
	p = p[:min(int64(len(p)), room)]
	n.apply(change{max(n.Size(), offset+int64(len(p))), offset, slices.Clone(p)})
	return len(p), 0
}

// Truncate sets a file's size. A hole takes room like any other bytes.
func (n *Node) Truncate(size int64) unix.Errno {
	if size-n.Size() > max(n.disk.Capacity-n.disk.used, 0) {
		return unix.ENOSPC
	}
	n.apply(change{size: size})
	return 0
}

func (n *Node) apply(c change) {
	n.disk.used += c.size - n.Size()
	n.data, n.unsynced, n.modified = c.applyTo(n.data), append(n.unsynced, c), time.Now()
}

// Sync makes a file's bytes, or a directory's names, outlast a crash.
func (n *Node) Sync() {
	for _, c := range n.unsynced {
		n.syncedData = c.applyTo(n.syncedData)
	}
	n.unsynced, n.syncedEntries = nil, maps.Clone(n.entries)
}

// Names lists a directory, in order.
func (n *Node) Names() []string { return slices.Sorted(maps.Keys(n.entries)) }

// Entry returns what a directory has under name, or nil.
func (n *Node) Entry(name string) *Node { return n.entries[name] }

// Crash loses what was not synced, except for what choose, which returns a number
// below its argument, says had reached the disk. Zero stands for nothing.
func (d *Disk) Crash(choose func(n int) int) {
	d.used = 0
	d.root.crash(choose, map[*Node]bool{})
}

func (n *Node) crash(choose func(int) int, seen map[*Node]bool) {
	seen[n], n.holders = true, 1
	if len(n.unsynced) > 0 {
		// Some changes are kept whole, and perhaps half of the next.
		halves := choose(2*len(n.unsynced) + 1)
		kept := n.unsynced[:halves/2]
		if next := n.unsynced[min(halves/2, len(n.unsynced)-1)]; halves%2 == 1 {
			clear(next.data[len(next.data)/2:])
			kept = append(kept, next)
		}
		n.unsynced = kept
	}
	if n.Mode.IsDir() && !maps.Equal(n.entries, n.syncedEntries) && choose(2) == 0 {
		clear(n.entries)
		maps.Copy(n.entries, n.syncedEntries)
	}
	for _, name := range n.Names() {
		switch child := n.entries[name]; {
		case !seen[child]:
			child.parent = n
			child.crash(choose, seen)
		case child.Mode.IsDir(): // it was being moved, and may have only one name
			delete(n.entries, name)
		default:
			child.Hold()
		}
	}
	n.Sync()
	n.data = slices.Clone(n.syncedData)
	n.disk.used += n.Size()
}

// Info describes n as it is now, under the last element of name.
func (n *Node) Info(name string) fs.FileInfo {
	return info{n, path.Base(name), n.Size() + int64(len(n.target)), n.Mode, n.modified}
}

// Same reports whether a and b came from one Node.
func Same(a, b fs.FileInfo) bool {
	x, ours := a.(info)
	y, _ := b.(info)
	return ours && x.node == y.node
}

type info struct {
	node     *Node
	name     string
	size     int64
	mode     fs.FileMode
	modified time.Time
}

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.size }
func (i info) Mode() fs.FileMode  { return i.mode }
func (i info) ModTime() time.Time { return i.modified }
func (i info) IsDir() bool        { return i.mode.IsDir() }
func (i info) Sys() any           { return nil }

// A place is where a path leads: a name in a directory.
type place struct {
	dir      *Node
	name     string
	wantsDir bool // the path ended in a slash
}

// node returns nil if the place is vacant.
func (p place) node() (*Node, unix.Errno) {
	switch {
	case p.name == ".":
		return p.dir, 0
	case p.name == "..":
		return p.dir.parent, 0
	case len(p.name) > maxName:
		return nil, unix.ENAMETOOLONG
	}
	return p.dir.entries[p.name], 0
}

func (p place) existing() (*Node, unix.Errno) {
	n, errno := p.node()
	if n == nil && errno == 0 {
		errno = unix.ENOENT
	}
	return n, errno
}

// A walk resolves one path, and counts the symbolic links on its way.
type walk struct {
	disk  *Disk
	links int
}

// locate resolves all but the last element of name.
func (w *walk) locate(dir *Node, name string) (place, unix.Errno) {
	switch {
	case strings.Contains(name, "\x00"):
		return place{}, unix.EINVAL
	case name == "":
		return place{}, unix.ENOENT
	case name[0] == '/':
		dir = w.disk.root
	}
	at := place{dir: dir, name: "."}
	for element := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		at.wantsDir = true
		dir, errno := w.find(at, true)
		if errno != 0 {
			return place{}, errno
		}
		at = place{dir: dir, name: element}
	}
	at.wantsDir = strings.HasSuffix(name, "/")
	return at, 0
}

// follow goes one symbolic link further.
func (w *walk) follow(at place, link *Node) (place, unix.Errno) {
	w.links++
	if w.links > maxLinks {
		return at, unix.ELOOP
	}
	next, errno := w.locate(at.dir, link.target)
	next.wantsDir = next.wantsDir || at.wantsDir
	return next, errno
}

func (w *walk) find(at place, follow bool) (*Node, unix.Errno) {
	for {
		n, errno := at.existing()
		switch {
		case errno != 0:
			return nil, errno
		case n.target != "" && (follow || at.wantsDir):
			at, errno = w.follow(at, n)
			if errno != 0 {
				return nil, errno
			}
		case at.wantsDir && !n.Mode.IsDir():
			return nil, unix.ENOTDIR
		default:
			return n, 0
		}
	}
}
