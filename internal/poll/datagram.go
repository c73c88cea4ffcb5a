package poll

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// MaxBatch is the most datagrams that one system call moves.
const MaxBatch = 64

// MaxPath is the length of the longest name of a Unix socket.
const MaxPath = unix.SizeofSockaddrUnix - 2

// A Batch describes datagrams to the kernel. A core has one, which is filled,
// used and read within one poll.
type Batch struct {
	len      int
	headers  [MaxBatch]world.Message
	parts    [MaxBatch]unix.Iovec
	names    [MaxBatch][unix.SizeofSockaddrAny]byte
	controls [MaxBatch]control
}

// Batch returns the core's Batch, empty.
func (t *Table) Batch() *Batch {
	if t.batch == nil {
		t.batch = new(Batch)
	}
	t.batch.len = 0
	return t.batch
}

// Len returns the number of datagrams in b, which must stay within MaxBatch.
func (b *Batch) Len() int { return b.len }

// add appends p, with the first nameLen bytes of its place in b.names.
func (b *Batch) add(p []byte, nameLen int) {
	i := b.len
	b.len++
	b.parts[i] = unix.Iovec{Base: unsafe.SliceData(p), Len: uint64(len(p))}
	b.headers[i].Msghdr = unix.Msghdr{Iov: &b.parts[i], Iovlen: 1, Namelen: uint32(nameLen)}
	if nameLen > 0 {
		b.headers[i].Name = &b.names[i][0]
	}
}

// AddRoom appends p as the place for a datagram to be received.
func (b *Batch) AddRoom(p []byte) { b.add(p, unix.SizeofSockaddrAny) }

// Add appends a datagram for the connected peer.
func (b *Batch) Add(p []byte) { b.add(p, 0) }

// AddToIP appends a datagram for an address of the given family.
func (b *Batch) AddToIP(p []byte, family int, to netip.AddrPort, zone uint32) {
	name := (*world.IPName)(b.names[b.len][:])
	*name = world.IPName{}
	binary.NativeEndian.PutUint16(name[:], uint16(family))
	binary.BigEndian.PutUint16(name[2:], to.Port())
	if family == unix.AF_INET {
		*(*[4]byte)(name[4:]) = to.Addr().As4()
		b.add(p, unix.SizeofSockaddrInet4)
		return
	}
	*(*[16]byte)(name[8:]) = to.Addr().As16()
	binary.NativeEndian.PutUint32(name[24:], zone)
	b.add(p, unix.SizeofSockaddrInet6)
}

// AddToPath appends a datagram for a Unix socket, whose name has 1 to MaxPath
// bytes. An abstract name begins with "@".
func (b *Batch) AddToPath(p []byte, path string) {
	name := b.names[b.len][:]
	binary.NativeEndian.PutUint16(name, unix.AF_UNIX)
	copy(name[2:], path)
	if path[0] == '@' {
		name[2] = 0
	}
	b.add(p, 2+len(path))
}

// Received returns the size of datagram i as stored, and whether it was longer.
func (b *Batch) Received(i int) (size int, truncated bool) {
	return int(b.headers[i].Size), b.headers[i].Flags&unix.MSG_TRUNC != 0
}

// FromIP returns the sender of datagram i, which came to an IP socket.
func (b *Batch) FromIP(i int) netip.AddrPort { return (*world.IPName)(b.names[i][:]).AddrPort() }

// FromPath is like FromIP, for a Unix socket. It is empty if the sender has no name.
func (b *Batch) FromPath(i int) string { return world.DecodePath(b.names[i][:b.headers[i].Namelen]) }

// ReceiveBatch fills some of b, which is not empty, and returns how many
// datagrams it got. Its error is ErrWait or an errno. Call it when fd is Ready.
func (fd *FD) ReceiveBatch(b *Batch) (int, error) {
	n, errno := fd.transfer(b, In)
	switch {
	case errno == unix.EAGAIN:
		fd.Blocked(In)
		fd.table.Driver.Watch(fd, In)
		return 0, ErrWait
	case errno != 0:
		return 0, errno
	case n < b.len:
		// The queue is empty, or else an error came during the call, which
		// the driver has yet to report.
		fd.Blocked(In)
	}
	return n, nil
}

// SendBatch sends some of b, which is not empty, and returns how many datagrams
// it sent. Its error is the errno of the first, which may be EAGAIN.
func (fd *FD) SendBatch(b *Batch) (int, error) {
	n, errno := fd.transfer(b, Out)
	if errno != 0 {
		return 0, errno
	}
	return n, nil
}

func (fd *FD) transfer(b *Batch, dir Dir) (int, unix.Errno) {
	n, errno := 0, unix.Errno(fd.end) // set only by Fail
	for again := errno == 0; again; again = errno == unix.EINTR {
		fd.table.CountCall()
		if dir == In {
			n, errno = fd.table.World.RecvBatch(fd.Sys(), b.headers[:b.len])
		} else {
			n, errno = fd.table.World.SendBatch(fd.Sys(), b.headers[:b.len])
		}
	}
	clear(b.parts[:b.len]) // so that the caller's memory can be collected
	return n, errno
}
