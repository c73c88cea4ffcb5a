package world

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// An IPName is a socket address of either IP version, as the kernel holds it.
type IPName [unix.SizeofSockaddrInet6]byte

// ipNameOf encodes address, and reports whether it is of either IP version.
func ipNameOf(address unix.Sockaddr) (n IPName, isIP bool) {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		binary.NativeEndian.PutUint16(n[:], unix.AF_INET)
		binary.BigEndian.PutUint16(n[2:], uint16(a.Port))
		copy(n[4:], a.Addr[:])
	case *unix.SockaddrInet6:
		binary.NativeEndian.PutUint16(n[:], unix.AF_INET6)
		binary.BigEndian.PutUint16(n[2:], uint16(a.Port))
		copy(n[8:], a.Addr[:])
		binary.NativeEndian.PutUint32(n[24:], a.ZoneId)
	default:
		return n, false
	}
	return n, true
}

// AddrPort decodes n. An IPv4-mapped address comes out as IPv4, and a zone as
// its index.
func (n *IPName) AddrPort() netip.AddrPort {
	port := binary.BigEndian.Uint16(n[2:])
	if n.family() == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(n[4:])), port)
	}
	ip := netip.AddrFrom16([16]byte(n[8:])).Unmap()
	return netip.AddrPortFrom(InZone(ip, binary.NativeEndian.Uint32(n[24:])), port)
}

func (n *IPName) family() uint16 { return binary.NativeEndian.Uint16(n[:]) }

// InZone returns ip with the index of a zone, unless that is zero.
func InZone(ip netip.Addr, zone uint32) netip.Addr {
	if zone == 0 {
		return ip
	}
	return ip.WithZone(strconv.FormatUint(uint64(zone), 10))
}

// DecodePath returns the name in a Unix socket address, which is empty if it has
// none. An abstract one begins with "@", and every byte of it counts, zeros too.
func DecodePath(name []byte) string {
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
