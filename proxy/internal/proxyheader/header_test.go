package proxyheader

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	client4 = netip.MustParseAddrPort("192.0.2.1:258")
	server4 = netip.MustParseAddrPort("192.0.2.2:443")
	client6 = netip.MustParseAddrPort("[2001:db8::1]:258")
	server6 = netip.MustParseAddrPort("[2001:db8::2]:443")
	none    netip.AddrPort

	writers = []func([]byte, netip.AddrPort, netip.AddrPort) []byte{AppendV1, AppendV2}
)

const (
	v2     = "\x0d\x0a\x0d\x0a\x00\x0d\x0a\x51\x55\x49\x54\x0a"
	ports  = "\x01\x02\x01\xbb"
	block4 = "\xc0\x00\x02\x01\xc0\x00\x02\x02" + ports
	net6   = "\x20\x01\x0d\xb8\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	mapped = "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\xc0\x00\x02\x01"
)

var valid = []struct {
	wire     string
	src, dst netip.AddrPort
	written  bool // the writers produce exactly this
}{
	{"PROXY TCP4 192.0.2.1 192.0.2.2 258 443\r\n", client4, server4, true},
	{"PROXY TCP6 2001:db8::1 2001:db8::2 258 443\r\n", client6, server6, true},
	{"PROXY TCP6 ::ffff:192.0.2.1 2001:db8::2 258 443\r\n", client4, server6, true},
	{"PROXY TCP4 192.0.2.1 2001:db8::2 258 443\r\n", client4, server6, false},
	{"PROXY TCP6 2001:db8::1 192.0.2.2 258 443\r\n", client6, server4, false},
	{"PROXY TCP4 2001:db8::1 192.0.2.2 258 443\r\n", client6, server4, false},
	{"PROXY UNKNOWN\r\n", none, none, true},
	{"PROXY UNKNOWN " + strings.Repeat("f", 91) + "\r\n", none, none, false},
	{v2 + "\x21\x11\x00\x0c" + block4, client4, server4, true},
	{v2 + "\x21\x21\x00\x24" + net6 + "\x01" + net6 + "\x02" + ports, client6, server6, true},
	{v2 + "\x21\x21\x00\x24" + mapped + net6 + "\x02" + ports, client4, server6, true},
	{v2 + "\x20\x00\x00\x00", none, none, true},
	{v2 + "\x21\x11\x00\x11" + block4 + "\x01\x00\x02h2", client4, server4, false},
	{v2 + "\x20\x11\x00\x0c" + block4, none, none, false},
	{v2 + "\x21\x12\x00\x0c" + block4, none, none, false},
	{v2 + "\x21\x31\x00\xd8" + strings.Repeat("\x00", 216), none, none, false},
	{v2 + "\x21\x00\x3f\xf0" + strings.Repeat("\x00", MaxSize-16), none, none, false},
}

func TestHeaderSplitAtEveryOffset(t *testing.T) {
	for i, tc := range valid {
		wire := []byte(tc.wire + "payload\r\n")
		for cut := range len(wire) + 1 {
			h, need, err := Parse(wire[:cut:cut])
			require.NoError(t, err, "header %d cut at %d", i, cut)
			if cut < len(tc.wire) {
				require.True(t, cut < need && need <= len(tc.wire), "header %d cut at %d needs %d", i, cut, need)
				continue
			}
			require.Zero(t, need)
			require.Equal(t, Header{tc.src, tc.dst, len(tc.wire)}, h)
		}
	}
}

func TestWritersAppendTheWireFormat(t *testing.T) {
	for _, tc := range valid {
		write := AppendV1
		if strings.HasPrefix(tc.wire, v2) {
			write = AppendV2
		}
		if tc.written {
			assert.Equal(t, "kept"+tc.wire, string(write([]byte("kept"), tc.src, tc.dst)))
		}
	}
}

func TestWritersNormalizeAddressesWithoutAllocating(t *testing.T) {
	buf := make([]byte, 0, v1MaxSize)
	for _, write := range writers {
		assert.Equal(t, write(nil, client4, server4), write(nil, netip.MustParseAddrPort("[::ffff:192.0.2.1]:258"), server4))
		assert.Equal(t, write(nil, client6, server6), write(nil, netip.MustParseAddrPort("[2001:db8::1%eth0]:258"), server6))
		assert.Equal(t, write(nil, none, none), write(nil, client4, none))
		assert.Zero(t, testing.AllocsPerRun(10, func() { write(buf, client4, server6) }))
	}
}

func TestBadHeadersAreRefused(t *testing.T) {
	for want, wires := range map[error][]string{
		ErrMissing:  {"G", "POST", "proxy ", "\r\n\r\nx", "\x16\x03"},
		ErrTooLarge: {"PROXY " + strings.Repeat("x", 101), v2 + "\x21\x11\x3f\xf1"},
		ErrMalformed: {
			"PROXY \n", "PROXY \r\n", "PROXY UNKNOWN\n", "PROXY UDP4 1.1.1.1 1.1.1.1 1 1\r\n",
			"PROXY TCP4 1.1.1.1 1.1.1.1 1\r\n", "PROXY TCP4 1.1.1.1 1.1.1.1 1 1 \r\n",
			"PROXY TCP4 ::1 ::1 1 1\r\n", "PROXY TCP6 1.1.1.1 1.1.1.1 1 1\r\n", "PROXY TCP6 ::1%lo ::1 1 1\r\n",
			"PROXY TCP6 ::1 ::1 65536 1\r\n", "PROXY TCP6 ::1 ::1 1 01\r\n", "PROXY TCP6 ::1 ::1 +1 1\r\n",
			v2 + "\x11\x11\x00\x0c", v2 + "\x22\x11\x00\x0c", v2 + "\x21\x41\x00\x0c", v2 + "\x21\x13\x00\x0c",
			v2 + "\x21\x11\x00\x0b", v2 + "\x21\x21\x00\x23",
		},
	} {
		for _, wire := range wires {
			_, need, err := Parse([]byte(wire))
			assert.ErrorIs(t, err, want, "%q", wire)
			assert.Zero(t, need, "%q", wire)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, tc := range valid {
		f.Add([]byte(tc.wire[:min(len(tc.wire), 256)]))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		h, need, err := Parse(wire)
		if need > 0 {
			require.NoError(t, err)
			require.True(t, len(wire) < need && need <= MaxSize)
		}
		if need > 0 || err != nil {
			return
		}
		_, need, _ = Parse(wire[:h.Len-1])
		require.Equal(t, h.Len, need)
		for _, write := range writers {
			rewritten := write(nil, h.Source, h.Destination)
			got, _, err := Parse(rewritten)
			require.NoError(t, err)
			require.Equal(t, Header{h.Source, h.Destination, len(rewritten)}, got)
		}
	})
}

func Example() {
	wire := AppendV2(nil, netip.MustParseAddrPort("192.0.2.1:50000"), netip.MustParseAddrPort("192.0.2.2:443"))
	wire = append(wire, "hello"...)

	_, need, _ := Parse(wire[:20])
	fmt.Println("need", need)
	h, _, _ := Parse(wire)
	fmt.Println(h.Source, string(wire[h.Len:]))
	// Output:
	// need 28
	// 192.0.2.1:50000 hello
}
