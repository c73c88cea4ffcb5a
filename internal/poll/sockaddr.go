package poll

import (
	"encoding/binary"
	"net/netip"
	"strconv"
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
	if zone := binary.NativeEndian.Uint32(n[24:]); zone != 0 {
		ip = ip.WithZone(strconv.FormatUint(uint64(zone), 10))
	}
	return netip.AddrPortFrom(ip, port)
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
