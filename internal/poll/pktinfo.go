package poll

import (
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// A control holds the ancillary data of one datagram. It has room for the packet
// information of both IP versions, behind time stamps that a program may turn on.
type control struct {
	_     [0]unix.Cmsghdr // for its alignment
	bytes [256]byte
}

// AskDestination makes room for the Destination of the datagram just added.
func (b *Batch) AskDestination() { b.attachControl(len(control{}.bytes)) }

func (b *Batch) attachControl(size int) *control {
	c, header := &b.controls[b.len-1], &b.headers[b.len-1]
	header.Control = &c.bytes[0]
	header.SetControllen(size)
	return c
}

// Destination returns the address from which to answer datagram i, and whether
// that was a broadcast or multicast. The address is not valid if the socket does
// not ask for packet information, or if the kernel had better choose.
func (b *Batch) Destination(i int) (local netip.Addr, toMany bool) {
	rest := b.controls[i].bytes[:b.headers[i].Controllen]
	for len(rest) > unix.SizeofCmsghdr {
		header := (*unix.Cmsghdr)(unsafe.Pointer(&rest[0]))
		data, size := unsafe.Pointer(&rest[unix.SizeofCmsghdr]), int(header.Len)-unix.SizeofCmsghdr
		switch {
		case header.Level == unix.IPPROTO_IP && header.Type == unix.IP_PKTINFO && size == unix.SizeofInet4Pktinfo:
			info := (*unix.Inet4Pktinfo)(data)
			if info.Spec_dst == [4]byte{} { // it was queued before the socket asked
				return netip.Addr{}, false
			}
			return netip.AddrFrom4(info.Spec_dst), info.Spec_dst != info.Addr
		case header.Level == unix.IPPROTO_IPV6 && header.Type == unix.IPV6_PKTINFO && size == unix.SizeofInet6Pktinfo:
			info := (*unix.Inet6Pktinfo)(data)
			switch to := netip.AddrFrom16(info.Addr); {
			case to.Is4In6(): // the IPv4 form follows, and says more
			case to.IsMulticast():
				return netip.Addr{}, true
			case to.IsLinkLocalUnicast():
				return world.InZone(to, info.Ifindex), false
			default:
				return to, false
			}
		}
		rest = rest[min(unix.CmsgSpace(size), len(rest)):]
	}
	return netip.Addr{}, false
}

// SetSource makes the datagram just added come from an address of this host.
func (b *Batch) SetSource(from netip.Addr, zone uint32) {
	if from.Is4() {
		data := b.putControl(unix.IPPROTO_IP, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo)
		*(*unix.Inet4Pktinfo)(data) = unix.Inet4Pktinfo{Spec_dst: from.As4()}
		return
	}
	data := b.putControl(unix.IPPROTO_IPV6, unix.IPV6_PKTINFO, unix.SizeofInet6Pktinfo)
	*(*unix.Inet6Pktinfo)(data) = unix.Inet6Pktinfo{Addr: from.As16(), Ifindex: zone}
}

// putControl gives the datagram just added one control message, and returns the
// place for its data.
func (b *Batch) putControl(level, kind int32, size int) unsafe.Pointer {
	c := b.attachControl(unix.CmsgSpace(size))
	header := (*unix.Cmsghdr)(unsafe.Pointer(c))
	header.Level, header.Type = level, kind
	header.SetLen(unix.CmsgLen(size))
	return unsafe.Pointer(&c.bytes[unix.SizeofCmsghdr])
}
