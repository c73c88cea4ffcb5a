package poll

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An IPName is a socket address of either IP version, as the kernel holds it.
type IPName [unix.SizeofSockaddrInet6]byte

// AddrPort decodes n. An IPv4-mapped address comes out as IPv4, and a zone as
// its index.
func (n *IPName) AddrPort() netip.AddrPort {
	port := binary.BigEndian.Uint16(n[2:])
	if binary.NativeEndian.Uint16(n[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(n[4:])), port)
	}
	ip := netip.AddrFrom16([16]byte(n[8:])).Unmap()
	return netip.AddrPortFrom(inZone(ip, binary.NativeEndian.Uint32(n[24:])), port)
}

func inZone(ip netip.Addr, zone uint32) netip.Addr {
	if zone == 0 {
		return ip
	}
	return ip.WithZone(strconv.FormatUint(uint64(zone), 10))
}

// LocalName returns the address that the IP socket sys is bound to.
func LocalName(sys int) netip.AddrPort {
	var name IPName
	size := uint32(len(name))
	_, _, _ = unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(sys), uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(&size)))
	return name.AddrPort()
}

// PeerName returns the address that the IP socket sys of the given family was
// connected to. Unlike getpeername, it still answers after a reset.
func PeerName(sys, family int) netip.AddrPort {
	var name IPName
	size := uint32(len(name))
	if family == unix.AF_INET {
		size = unix.SizeofSockaddrInet4 // this option refuses room to spare
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(sys), unix.SOL_SOCKET, unix.SO_PEERNAME, uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 { // some sandboxes lack it
		_, _, _ = unix.RawSyscall(unix.SYS_GETPEERNAME, uintptr(sys), uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(&size)))
	}
	return name.AddrPort()
}

// LocalPath returns the name of the Unix socket sys, which is empty if it has none.
func LocalPath(sys int) string { return askPath(unix.SYS_GETSOCKNAME, sys) }

// PeerPath is like LocalPath, for the other end.
func PeerPath(sys int) string { return askPath(unix.SYS_GETPEERNAME, sys) }

func askPath(trap uintptr, sys int) string {
	var name [unix.SizeofSockaddrAny]byte
	size := uint32(len(name))
	_, _, errno := unix.RawSyscall(trap, uintptr(sys), uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(&size)))
	if errno != 0 {
		return ""
	}
	return decodePath(name[:size])
}

// decodePath returns the name in a Unix socket address. An abstract one begins
// with "@", and every byte of it counts, zeros too.
func decodePath(name []byte) string {
	switch {
	case len(name) <= 2:
		return ""
	case name[2] == 0:
		return "@" + string(name[3:])
	}
	path := unix.ByteSliceToString(name[2:])
	if strings.HasPrefix(path, "@") {
		return "./" + path // or it would be taken for an abstract name
	}
	return path
}
