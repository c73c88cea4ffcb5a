// Package proxyheader reads and writes the PROXY protocol header, versions 1
// and 2, with which a proxy tells the next hop who its client is.
package proxyheader

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
)

// MaxSize is the largest version 2 header that Parse accepts, TLVs included.
// The protocol limits version 1 to 107 bytes.
const MaxSize = 16 << 10

// The errors of Parse, to be matched with [errors.Is].
var (
	ErrMissing   = errors.New("no PROXY protocol header")
	ErrMalformed = errors.New("malformed PROXY protocol header")
	ErrTooLarge  = errors.New("PROXY protocol header is too large")
)

// A Header is a parsed PROXY protocol header.
type Header struct {
	// Source is the client and Destination is the address it connected to, with
	// IPv4-mapped addresses unmapped. Both are zero when the header describes no
	// TCP connection (LOCAL, UNKNOWN, Unix, UDP): use the socket's own addresses.
	Source, Destination netip.AddrPort

	// Len is the size of the header in bytes. The payload follows it.
	Len int
}

// Parse examines b, the first bytes of a connection. It keeps no state and
// neither changes nor retains b. TLVs are skipped unread.
//
// If need is positive, call again with at least need bytes in all. Need is more
// than len(b), at most MaxSize, and never past the end of a valid header.
func Parse(b []byte) (h Header, need int, err error) {
	switch {
	case len(b) == 0:
		return Header{}, 1, nil
	case mayBegin(b, v1Signature):
		return parseV1(b)
	case mayBegin(b, v2Signature):
		return parseV2(b)
	}
	return Header{}, 0, ErrMissing
}

// mayBegin reports whether b agrees with signature as far as both go.
func mayBegin(b []byte, signature string) bool {
	n := min(len(b), len(signature))
	return bytes.Equal(b[:n], []byte(signature[:n]))
}

func malformed(format string, args ...any) (Header, int, error) {
	return Header{}, 0, fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// sameFamily returns the addresses as a header carries them: both IPv4 if they
// can be, and otherwise both IPv6 without a zone.
func sameFamily(source, destination netip.AddrPort) (src, dst netip.Addr) {
	src, dst = source.Addr().Unmap(), destination.Addr().Unmap()
	if src.Is4() && dst.Is4() {
		return src, dst
	}
	return netip.AddrFrom16(src.As16()), netip.AddrFrom16(dst.As16())
}
