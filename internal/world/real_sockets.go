package world

import (
	"net/netip"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/reserve"
)

// Calls that cannot wait are raw, which spares them Go's scheduler. If that finds a
// busy core in a call, it takes the core's processor and then looks every 20 µs.

const sendFlags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL

func (*linux) Socket(family, kind int) (int, error) {
	return unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
}

func (*linux) Bind(fd int, name unix.Sockaddr) error { return unix.Bind(fd, name) }
func (*linux) Listen(fd, backlog int) error          { return unix.Listen(fd, backlog) }

func (*linux) Connect(fd int, to unix.Sockaddr) error {
	name, isIP := ipNameOf(to)
	if !isIP {
		return unix.Connect(fd, to)
	}
	_, _, errno := syscall.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&name)), uintptr(len(name)))
	return errorOf(errno)
}

func (*linux) Shutdown(fd, how int) error {
	_, _, errno := syscall.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), uintptr(how), 0)
	return errorOf(errno)
}

func (*linux) CloseSocket(fd int) { _, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

func errorOf(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

func (*linux) Accept(fd int) (int, netip.AddrPort, unix.Errno) {
	var peer IPName
	size := uint32(len(peer))
	conn, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(fd), uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	if errno != 0 || peer.family() == unix.AF_UNIX {
		return int(conn), netip.AddrPort{}, errno
	}
	return int(conn), peer.AddrPort(), 0
}

func (*linux) ResetOnClose(fd int) {
	_ = setOption(fd, unix.SOL_SOCKET, unix.SO_LINGER, unix.Linger{Onoff: 1}) // cannot fail on a socket
}

func (*linux) Disconnect(fd int) {
	name := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&name)), unsafe.Sizeof(name)) // if not, the caller waits on
}

func (*linux) Recv(fd int, p []byte) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

func (*linux) Send(fd int, p []byte) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), sendFlags, 0, 0)
	return int(n), errno
}

func (*linux) RecvVector(fd int, parts []unix.Iovec) (int, unix.Errno) {
	return transferVector(unix.SYS_RECVMSG, fd, parts)
}

func (*linux) SendVector(fd int, parts []unix.Iovec) (int, unix.Errno) {
	return transferVector(unix.SYS_SENDMSG, fd, parts)
}

func transferVector(trap uintptr, fd int, parts []unix.Iovec) (int, unix.Errno) {
	message := unix.Msghdr{Iov: unsafe.SliceData(parts), Iovlen: uint64(len(parts))}
	n, _, errno := syscall.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&message)), sendFlags)
	return max(int(n), 0), errno
}

func (*linux) RecvBatch(fd int, batch []Message) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVMMSG, uintptr(fd), uintptr(unsafe.Pointer(&batch[0])), uintptr(len(batch)), unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

func (*linux) SendBatch(fd int, batch []Message) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&batch[0])), uintptr(len(batch)), sendFlags, 0, 0)
	return int(n), errno
}

func (*linux) SendFile(socket, file int, offset int64, size int) (int, error) {
	return unix.Sendfile(socket, file, &offset, size)
}

// descriptorsPerPipe sets the budget. A pipe has two ends.
const descriptorsPerPipe = 2 * reserve.PipeShare

func (w *linux) OpenSplicePipe() (ends [2]int, ok bool) {
	limit, _ := descriptorLimit() // with a limit of zero, everything is copied
	if w.splicePipes.Add(1) > limit/descriptorsPerPipe || unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		w.splicePipes.Add(-1)
		return ends, false
	}
	// The kernel gives the lowest free number, so a high one says that few are left.
	if int64(ends[1]) > limit-limit/8 {
		w.CloseSplicePipe(ends)
		return ends, false
	}
	return ends, true
}

func (*linux) GrowSplicePipe(ends [2]int, size int) int {
	size, err := unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, size)
	if err != nil {
		size, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_GETPIPE_SZ, 0) // -1 is too small
	}
	return size
}

func (w *linux) CloseSplicePipe(ends [2]int) {
	w.Close(ends[0])
	w.Close(ends[1])
	w.splicePipes.Add(-1)
}

func (*linux) Splice(from, to, size int) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(size), unix.SPLICE_F_NONBLOCK|unix.SPLICE_F_MOVE)
	return int(n), errno
}

func (*linux) Option(fd, level, name int) (int, error) { return unix.GetsockoptInt(fd, level, name) }

func (*linux) SetOption(fd, level, name, value int) error {
	return setOption(fd, level, name, int32(value))
}

func setOption[T int32 | unix.Linger](fd, level, name int, value T) error {
	_, _, errno := syscall.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(name), uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value), 0)
	return errorOf(errno)
}

func (*linux) CopyDevice(to, from int) {
	if device, _ := unix.GetsockoptString(from, unix.SOL_SOCKET, unix.SO_BINDTODEVICE); device != "" {
		_ = unix.BindToDevice(to, device) // from was allowed to
	}
}

func (*linux) Steer(fd int, program []unix.SockFilter) error {
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &filter)
}

func (*linux) Undelivered(fd int) int {
	var n int32 // stays zero where the kernel will not say
	_, _, _ = syscall.RawSyscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCOUTQ, uintptr(unsafe.Pointer(&n)))
	return int(n)
}

func (*linux) SendIdle(fd int) (time.Duration, bool) {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Retransmits > 0 {
		return 0, false
	}
	return time.Duration(info.Last_data_sent) * time.Millisecond, true
}

func (*linux) LocalName(fd int) netip.AddrPort {
	var name IPName
	askName(unix.SYS_GETSOCKNAME, fd, name[:])
	return name.AddrPort()
}

func (*linux) PeerName(fd, family int) netip.AddrPort {
	var name IPName
	size := uint32(len(name))
	if family == unix.AF_INET {
		size = unix.SizeofSockaddrInet4 // this option refuses room to spare
	}
	_, _, errno := syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_PEERNAME, uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 { // some sandboxes lack it
		askName(unix.SYS_GETPEERNAME, fd, name[:])
	}
	return name.AddrPort()
}

func (*linux) LocalPath(fd int) string { return askPath(unix.SYS_GETSOCKNAME, fd) }
func (*linux) PeerPath(fd int) string  { return askPath(unix.SYS_GETPEERNAME, fd) }

func (*linux) Connected(fd int) bool {
	var name IPName
	return askName(unix.SYS_GETPEERNAME, fd, name[:]) > 0
}

func askPath(trap uintptr, fd int) string {
	var name [unix.SizeofSockaddrAny]byte
	return DecodePath(name[:askName(trap, fd, name[:])])
}

// askName fills name and returns its size, which is zero if there is none.
func askName(trap uintptr, fd int, name []byte) int {
	size := uint32(len(name))
	_, _, errno := syscall.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&size)))
	if errno != 0 {
		return 0
	}
	return int(size)
}
