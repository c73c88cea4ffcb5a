package proxyheader

import (
	"bytes"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

const (
	v1Signature = "PROXY "
	v1MaxSize   = 107
)

func parseV1(b []byte) (Header, int, error) {
	end := bytes.IndexByte(b[:min(len(b), v1MaxSize)], '\n')
	switch {
	case end < 0 && len(b) < v1MaxSize:
		return Header{}, len(b) + 1, nil
	case end < 0:
		return Header{}, 0, fmt.Errorf("%w: no end of line in %d bytes", ErrTooLarge, v1MaxSize)
	case b[end-1] != '\r':
		return malformed("the line must end in CRLF")
	}
	line := string(b[len(v1Signature) : end-1])
	fields := strings.Split(line, " ")
	switch family := fields[0]; {
	case family == "UNKNOWN":
		return Header{Len: end + 1}, 0, nil
	case family != "TCP4" && family != "TCP6":
		return malformed("unknown protocol %q", family)
	case len(fields) != 5:
		return malformed("want two addresses and two ports in %q", line)
	}
	// One address of the stated family is enough: nginx names the client's, and
	// writes its own address as it is.
	ofFamily := false
	var ends [2]netip.AddrPort
	for i := range ends {
		host, digits := fields[1+i], fields[3+i]
		addr, err := netip.ParseAddr(host)
		if err != nil || addr.Zone() != "" {
			return malformed("%q is not an IP address", host)
		}
		ofFamily = ofFamily || addr.Is4() == (fields[0] == "TCP4")
		// Leading zeros are forbidden, lest someone read them as octal.
		port, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || len(digits) > 1 && digits[0] == '0' {
			return malformed("%q is not a port", digits)
		}
		ends[i] = netip.AddrPortFrom(addr.Unmap(), uint16(port))
	}
	if !ofFamily {
		return malformed("neither address in %q is of its family", line)
	}
	return Header{Source: ends[0], Destination: ends[1], Len: end + 1}, 0, nil
}

// AppendV1 appends a version 1 header to b. Mixed families are written as IPv6.
// If either address is zero, as for a Unix socket, the header says UNKNOWN.
func AppendV1(b []byte, source, destination netip.AddrPort) []byte {
	b = append(b, v1Signature...)
	if !source.IsValid() || !destination.IsValid() {
		return append(b, "UNKNOWN\r\n"...)
	}
	src, dst := sameFamily(source, destination)
	family := "TCP6"
	if src.Is4() {
		family = "TCP4"
	}
	b = append(b, family...)
	b = src.AppendTo(append(b, ' '))
	b = dst.AppendTo(append(b, ' '))
	b = strconv.AppendUint(append(b, ' '), uint64(source.Port()), 10)
	b = strconv.AppendUint(append(b, ' '), uint64(destination.Port()), 10)
	return append(b, "\r\n"...)
}
