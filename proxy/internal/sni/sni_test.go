package sni

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// replay is a connection that reads from in and records what is written.
type replay struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (r *replay) Read(b []byte) (int, error)  { return r.in.Read(b) }
func (r *replay) Write(b []byte) (int, error) { return r.out.Write(b) }

// clientHello returns the first flight of a crypto/tls client.
func clientHello(name string, version uint16) []byte {
	conn := &replay{in: strings.NewReader("")}
	_ = tls.Client(conn, &tls.Config{ServerName: name, MaxVersion: version, InsecureSkipVerify: true}).Handshake()
	return conn.out.Bytes()
}

func vector(b []byte) []byte { return append([]byte{byte(len(b) >> 8), byte(len(b))}, b...) }

func record(fragment []byte) []byte { return append([]byte{22, 3, 1}, vector(fragment)...) }

func records(message []byte, size int) (wire []byte) {
	for fragment := range slices.Chunk(message, size) {
		wire = append(wire, record(fragment)...)
	}
	return wire
}

// message builds a minimal ClientHello that ends in tail.
func message(tail []byte) []byte {
	return append([]byte{1, 0}, vector(slices.Concat(make([]byte, 35), []byte{0, 2, 0x13, 1, 1, 0}, tail))...)
}

func nameExtension(names ...string) []byte {
	var list []byte
	for _, name := range names {
		list = slices.Concat(list, []byte{0}, vector([]byte(name)))
	}
	return append([]byte{0, 0}, vector(vector(list))...)
}

func withExtensions(extensions ...[]byte) []byte {
	return records(message(vector(slices.Concat(extensions...))), maxRecordLen)
}

func requireName(t *testing.T, want string, wire []byte) {
	t.Helper()
	name, need, err := Parse(wire)
	require.NoError(t, err)
	require.Zero(t, need)
	require.Equal(t, want, name)
}

func TestEveryPrefixAsksForMoreButNeverPastTheHello(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for sent, want := range map[string]string{"App.Example.COM": "app.example.com", "": ""} {
			hello := clientHello(sent, version)[recordHeaderLen:]
			for _, size := range []int{1, 3, 100, maxRecordLen} {
				wire := records(hello, size)
				for cut := range len(wire) {
					if _, need, err := Parse(wire[:cut:cut]); err != nil || need <= cut || need > len(wire) {
						require.Failf(t, "bad answer", "records of %d, %d of %d bytes: need %d, %v", size, cut, len(wire), need, err)
					}
				}
				requireName(t, want, wire)
				requireName(t, want, append(wire, "early data"...))
			}
		}
	}
}

func TestRecordBoundaryMayFallAnywhere(t *testing.T) {
	hello := clientHello("example.com", tls.VersionTLS13)[recordHeaderLen:]
	for cut := 1; cut < len(hello); cut++ {
		wire := append(record(hello[:cut]), record(hello[cut:])...)
		before := bytes.Clone(wire)
		requireName(t, "example.com", wire)
		require.Equal(t, before, wire)
	}
}

func TestUnusualHellosAreAccepted(t *testing.T) {
	requireName(t, "", record(message(nil)))
	requireName(t, "example.com", withExtensions(nameExtension("example.com.")))
}

func TestSizeLimitIsExact(t *testing.T) {
	padded := func(n int) []byte {
		return withExtensions(append([]byte{0, 21}, vector(make([]byte, n))...), nameExtension("a"))
	}
	room := 60000 + MaxSize - len(padded(60000))
	require.Len(t, padded(room), MaxSize)
	requireName(t, "a", padded(room))
	_, _, err := Parse(padded(room + 1))
	require.ErrorIs(t, err, ErrTooLarge)
}

func TestBadInputIsRefused(t *testing.T) {
	for name, tc := range map[string]struct {
		wire []byte
		want error
	}{
		"HTTP, at its first byte": {[]byte("G"), ErrNotTLS},
		"unknown version":         {[]byte{22, 9}, ErrNotTLS},
		"huge, at its header":     {record([]byte{1, 1, 0, 0}), ErrTooLarge},
		"empty record":            {record(nil), ErrMalformed},
		"oversized record":        {[]byte{22, 3, 1, 0x40, 1}, ErrMalformed},
		"ServerHello":             {record([]byte{2, 0, 0, 9}), ErrMalformed},
		"alert in the middle":     {append(record([]byte{1}), 21, 3, 1, 0, 2), ErrMalformed},
		"short body":              {record([]byte{1, 0, 0, 1, 3}), ErrMalformed},
		"short extension":         {withExtensions([]byte{0, 5, 0, 9}), ErrMalformed},
		"short name list":         {withExtensions([]byte{0, 0, 0, 2, 0, 9}), ErrMalformed},
		"empty name":              {withExtensions(nameExtension("")), ErrMalformed},
		"two names":               {withExtensions(nameExtension("a", "b")), ErrMalformed},
		"two extensions":          {withExtensions(nameExtension("a"), nameExtension("b")), ErrMalformed},
		"control character":       {withExtensions(nameExtension("a\nb")), ErrMalformed},
		"long name":               {withExtensions(nameExtension(strings.Repeat("a", 256))), ErrMalformed},
	} {
		_, need, err := Parse(tc.wire)
		assert.ErrorIs(t, err, tc.want, name)
		assert.Zero(t, need, name)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(clientHello("example.com", tls.VersionTLS12))
	f.Add(records(message(vector(nameExtension("Example.com"))), 3))
	f.Fuzz(func(t *testing.T, wire []byte) {
		name, need, err := Parse(wire)
		if need > 0 {
			require.NoError(t, err)
			require.Greater(t, need, len(wire))
			require.LessOrEqual(t, need, MaxSize)
		}
		if need > 0 || err != nil {
			return
		}
		requireName(t, name, append(bytes.Clone(wire), 0))
		// The route must be chosen by the name that a TLS server goes on to see.
		_ = tls.Server(&replay{in: bytes.NewReader(wire)}, &tls.Config{
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				require.Equal(t, strings.ToLower(hello.ServerName), name)
				return nil, io.EOF
			},
		}).Handshake()
	})
}

func ExampleParse() {
	wire := clientHello("example.com", tls.VersionTLS13)
	for peeked := 0; ; {
		name, need, err := Parse(wire[:peeked])
		if need == 0 {
			fmt.Println(name, err)
			return
		}
		peeked = need
	}
	// Output: example.com <nil>
}
