// Package world is the one seam between the runtime and all that is outside it:
// the clock, threads, sockets, files, names and chance.
//
// A core reaches the outside in two ways. Its poll.Driver waits for the kernel and
// runs what completes later. Every other call goes to its [World]. A World that
// wraps [Real] can therefore inject a fault anywhere, and one that replaces it,
// with a driver of its own, is a simulator.
package world

import (
	"context"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/coro"
)

// A World is one host, as a process on it sees it. Two Worlds that compare equal
// are the same host. Any thread may call any method.
//
// Unless its comment says otherwise, a method behaves as the Linux system call or
// the function of package os that it is named for, and does not keep what it is
// given. A system call's error is a bare errno. Descriptors are closed on exec.
type World interface {
	Clock
	Threads
	Descriptors
	Sockets
	Files
	Names

	// Random returns 64 bits that nobody outside the World can guess.
	Random() uint64
}

// Current returns the World that the calling goroutine has entered, or else Real.
// It is for code that starts a runtime. Code on a core uses its reactor's World.
func Current() World {
	if w, ok := coro.Bound().(World); ok {
		return w
	}
	return Real
}

// Enter makes w Current for the calling goroutine, which must call leave before
// it ends. Goroutines that it starts do not inherit w.
func Enter(w World) (leave func()) { return coro.Bind(w) }

// A Clock tells the time.
type Clock interface {
	// Now returns the time. Between two readings it never goes back.
	Now() time.Time
	// Since is Now().Sub(t) for an earlier reading t, and may be cheaper.
	Since(t time.Time) time.Duration
}

// Forever is the timeout of a Wait that has none.
const Forever time.Duration = -1

// TimedOut is the result of a Wait that got no signal.
const TimedOut = -1

// Threads run and suspend the code that is not on a core. Such code must not wait
// in any other way for something that a core or another thread will do, and so
// must not hold a sync.Mutex across a Wait: see [Lock] and [Group].
type Threads interface {
	// Go starts a thread that calls f, at a moment of the World's choosing, but
	// never within Go. A World that is not real has the thread Enter it.
	Go(f func())

	// Wait suspends the caller, which must not be a core, until it has received
	// from one of at most three signals, and returns which. Of those that are ready
	// when it is called, it takes the first. A nil signal never comes. After
	// timeout, unless that is Forever, it returns TimedOut.
	Wait(timeout time.Duration, signals ...<-chan struct{}) int

	// AfterFunc has a thread call f after d, unless stop comes first and reports true.
	AfterFunc(d time.Duration, f func()) (stop func() bool)

	// OnDone is like AfterFunc, for the moment at which ctx is done.
	OnDone(ctx context.Context, f func()) (stop func() bool)
}

// Descriptors are the calls that sockets, pipes and files share.
type Descriptors interface {
	// Close releases fd, whatever the kernel says.
	Close(fd int)
	// Dup returns a second descriptor for what fd names.
	Dup(fd int) (int, error)
	// Flags and SetFlags are fcntl's F_GETFL and F_SETFL.
	Flags(fd int) (int, error)
	SetFlags(fd, flags int) error
	// Events returns which of the wanted poll(2) events hold now, with POLLERR and
	// POLLHUP. If it cannot tell, it returns all that are wanted.
	Events(fd int, wanted int16) int16
	// DescriptorUse returns how many descriptors the process has, or zero if that
	// is unknown, and how many it may have. It may be slow.
	DescriptorUse() (open, limit int64, err error)
}

// Sockets never wait, never raise SIGPIPE, and may fail with EINTR.
type Sockets interface {
	// Socket returns a non-blocking socket of kind SOCK_STREAM or SOCK_DGRAM.
	Socket(family, kind int) (int, error)
	Bind(fd int, name unix.Sockaddr) error
	Listen(fd, backlog int) error
	// Connect begins to connect. Repeating the call gives the outcome: EALREADY,
	// then nil, EISCONN or the failure.
	Connect(fd int, name unix.Sockaddr) error
	// Accept returns a non-blocking socket, and its peer if that has an IP address.
	Accept(fd int) (conn int, peer netip.AddrPort, errno unix.Errno)
	Shutdown(fd, how int) error
	// CloseSocket is Close for a socket, which unlike a file never waits for a disk.
	CloseSocket(fd int)
	// ResetOnClose sets a linger of zero, so that the last Close resets the peer.
	ResetOnClose(fd int)
	// Disconnect resets the peer at once, and empties both queues.
	Disconnect(fd int)

	// Recv and Send move bytes of a stream. The slice is not empty.
	Recv(fd int, p []byte) (int, unix.Errno)
	Send(fd int, p []byte) (int, unix.Errno)
	RecvVector(fd int, parts []unix.Iovec) (int, unix.Errno)
	SendVector(fd int, parts []unix.Iovec) (int, unix.Errno)
	// RecvBatch and SendBatch are recvmmsg and sendmmsg. A World need not give
	// control messages, but then sets each Controllen to zero.
	RecvBatch(fd int, batch []Message) (int, unix.Errno)
	SendBatch(fd int, batch []Message) (int, unix.Errno)
	// SendFile may wait for the disk, so it is not for a core. It fails with
	// ENOSYS or EINVAL if the caller is to copy.
	SendFile(socket, file int, offset int64, size int) (int, error)

	// OpenSplicePipe returns the read and write ends of a pipe for Splice, unless
	// the caller is to copy. A World that never has one is not asked for the next three.
	OpenSplicePipe() (ends [2]int, ok bool)
	// GrowSplicePipe tries to give a pipe the size, and returns the one that it has.
	GrowSplicePipe(ends [2]int, size int) int
	CloseSplicePipe(ends [2]int)
	Splice(from, to, size int) (int, unix.Errno)

	// Option and SetOption are getsockopt and setsockopt, for an int.
	Option(fd, level, name int) (int, error)
	SetOption(fd, level, name, value int) error
	// CopyDevice binds the socket to to the network device of from, if it has one.
	CopyDevice(to, from int)
	// Steer has program choose among the sockets that share fd's port. It may always fail.
	Steer(fd int, program []unix.SockFilter) error
	// Undelivered counts the bytes that were sent and that the peer has not
	// acknowledged, or is zero if that is unknown.
	Undelivered(fd int) int
	// SendIdle returns how long ago a TCP socket last got bytes through. That is
	// not known while it is retransmitting.
	SendIdle(fd int) (idle time.Duration, known bool)

	// LocalName returns the address of an IP socket. An IPv4-mapped address comes
	// out as IPv4, and a zone as its index.
	LocalName(fd int) netip.AddrPort
	// PeerName is like LocalName, for the other end. It still answers after a reset.
	PeerName(fd, family int) netip.AddrPort
	// LocalPath and PeerPath return the names of a Unix socket's ends, as
	// [DecodePath] does.
	LocalPath(fd int) string
	PeerPath(fd int) string
	// Connected reports whether fd has a peer.
	Connected(fd int) bool
}

// A Message is one datagram of a batch, laid out as the kernel's mmsghdr.
type Message struct {
	unix.Msghdr
	Size uint32
}

// AtPosition is the offset that stands for a descriptor's own position.
const AtPosition = -1

// Files may wait for a disk. A core calls only ReadCached, Pipe, and ReadVector
// and WriteVector on a pipe or terminal that will not wait.
type Files interface {
	OpenFile(name string, flag int, perm fs.FileMode) (File, error)
	// NewFile takes over fd, which came from Dup.
	NewFile(fd int, name string) File
	// Pipe returns two non-blocking ends.
	Pipe() (r, w File, err error)

	// ReadVector and WriteVector are preadv and pwritev, or readv and writev if
	// offset is AtPosition. The count is zero beside an errno.
	ReadVector(fd int, parts []unix.Iovec, offset int64) (int, unix.Errno)
	WriteVector(fd int, parts []unix.Iovec, offset int64) (int, unix.Errno)
	// ReadCached is like ReadVector, but gives only what it need not wait for,
	// which may always be nothing.
	ReadCached(fd int, parts []unix.Iovec, offset int64) int
	// Sync is fsync, or fdatasync if dataOnly is set.
	Sync(fd int, dataOnly bool) unix.Errno
	Allocate(fd int, mode uint32, offset, length int64) unix.Errno

	// Remote reports whether closing fd may wait for a server.
	Remote(fd int) bool
	// DirectAlignment returns the powers of two that direct I/O asks of a buffer's
	// address, and of its length and offset. They are zero if fd has no direct I/O.
	DirectAlignment(fd int) (memory, block int)
	// Reopen returns a non-blocking descriptor for the pipe or terminal fd that
	// does not share its flags. It may always fail.
	Reopen(fd, access int, pipe bool) (int, error)

	Stat(name string) (fs.FileInfo, error)
	Lstat(name string) (fs.FileInfo, error)
	SameFile(a, b fs.FileInfo) bool
	Getwd() (string, error)
	Readlink(name string) (string, error)
	ReadDir(name string) ([]fs.DirEntry, error)
	ReadFile(name string) ([]byte, error)
	WriteFile(name string, data []byte, perm fs.FileMode) error
	Rename(oldName, newName string) error
	Remove(name string) error
	Mkdir(name string, perm fs.FileMode) error
	MkdirAll(name string, perm fs.FileMode) error
	Link(oldName, newName string) error
	Symlink(target, name string) error
}

// A File behaves as an *os.File does. The Control of its SyscallConn gives its
// descriptor. A core calls Close unless the file is Remote, and calls ReadAt and
// WriteAt with no bytes, for their refusal of a negative offset or of O_APPEND.
type File interface {
	io.ReadWriteSeeker
	io.ReaderAt
	io.WriterAt
	io.Closer
	syscall.Conn
	Name() string
	Stat() (fs.FileInfo, error)
	ReadDir(n int) ([]fs.DirEntry, error)
	Truncate(size int64) error
	Chmod(mode fs.FileMode) error
	Sync() error
}

// Names are looked up as by package net. A look-up may Wait, so it is not for a
// core, and ends early when ctx is done. A World that is not real may ignore resolver.
type Names interface {
	// LookUpHost returns host's addresses for the network "ip", "ip4" or "ip6".
	// Only those for "ip" keep their zones.
	LookUpHost(ctx context.Context, resolver *net.Resolver, network, host string) ([]netip.Addr, error)
	// LookUpPort takes a number or the name of a service.
	LookUpPort(ctx context.Context, resolver *net.Resolver, network, service string) (int, error)
	// InterfaceIndex returns the number of a network interface. A core may call it.
	InterfaceIndex(name string) (uint32, error)
}
