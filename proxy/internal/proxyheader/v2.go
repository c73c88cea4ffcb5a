package proxyheader

import (
	"encoding/binary"
	"fmt"
	"net/netip"
)

const (
	v2Signature = "\r\n\r\n\x00\r\nQUIT\n"
	v2FixedSize = 16 // signature, command, protocol, length of the rest

	// The high four bits of a command are the version.
	commandLocal = 0x20
	commandProxy = 0x21

	// A protocol is an address family (high four bits) and a transport.
	protocolUnspecified = 0x00
	protocolTCP4        = 0x11
	protocolTCP6        = 0x21
	lastFamily          = 3 // Unix
	lastTransport       = 2 // datagram

	portsSize = 4
)

func parseV2(b []byte) (Header, int, error) {
	if len(b) < v2FixedSize {
		return Header{}, v2FixedSize, nil
	}
	command, protocol := b[12], b[13]
	size := v2FixedSize + int(binary.BigEndian.Uint16(b[14:]))
	var addrSize int
	switch {
	case size > MaxSize:
		return Header{}, 0, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, MaxSize)
	case command == commandLocal:
	case command != commandProxy:
		return malformed("unknown version and command %#02x", command)
	case protocol == protocolTCP4:
		addrSize = 4
	case protocol == protocolTCP6:
		addrSize = 16
	case protocol>>4 > lastFamily || protocol&0xf > lastTransport:
		return malformed("unknown family and transport %#02x", protocol)
	}
	switch {
	case addrSize > 0 && size < v2FixedSize+2*addrSize+portsSize:
		return malformed("%d bytes cannot hold the addresses", size)
	case len(b) < size:
		return Header{}, size, nil
	case addrSize == 0:
		return Header{Len: size}, 0, nil
	}
	addrs, ports := b[v2FixedSize:], b[v2FixedSize+2*addrSize:]
	endpoint := func(i int) netip.AddrPort {
		addr, _ := netip.AddrFromSlice(addrs[i*addrSize:][:addrSize])
		return netip.AddrPortFrom(addr.Unmap(), binary.BigEndian.Uint16(ports[2*i:]))
	}
	return Header{Source: endpoint(0), Destination: endpoint(1), Len: size}, 0, nil
}

// AppendV2 appends a version 2 header to b. Mixed families are written as IPv6.
// If either address is zero, as for a Unix socket or a health check, the header
// says LOCAL.
func AppendV2(b []byte, source, destination netip.AddrPort) []byte {
	b = append(b, v2Signature...)
	if !source.IsValid() || !destination.IsValid() {
		return append(b, commandLocal, protocolUnspecified, 0, 0)
	}
	src, dst := sameFamily(source, destination)
	protocol, addrSize := byte(protocolTCP6), byte(16)
	if src.Is4() {
		protocol, addrSize = protocolTCP4, 4
	}
	b = append(b, commandProxy, protocol, 0, 2*addrSize+portsSize)
	b, _ = src.AppendBinary(b) // never fails
	b, _ = dst.AppendBinary(b)
	b = binary.BigEndian.AppendUint16(b, source.Port())
	return binary.BigEndian.AppendUint16(b, destination.Port())
}
