package succession

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func linkPair(t *testing.T) (a, b link) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	var links [2]link
	for i, fd := range ends {
		links[i], err = linkOn(fd)
		require.NoError(t, err)
		t.Cleanup(func() { links[i].Close() })
	}
	return links[0], links[1]
}

func doorPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "door") // t.TempDir is too long for a socket's path
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "door")
}

// The sample is what released processes say, and must never be edited.
func TestVersion1IsReadAndWritten(t *testing.T) {
	sample, err := os.ReadFile("testdata/version1.jsonl")
	require.NoError(t, err)
	unread := []byte{0, 255, 'a'}
	want := []message{
		{Hello: &hello{Version: 1, PID: 200}},
		{Refusal: "why"},
		{Offer: &Offer{
			Version: 1, PID: 100, Admin: "127.0.0.1:9090", Ports: map[string]uint16{"any": 40000}, Descriptors: 3,
			Down: []Server{{Listener: "web", Route: "api", Address: "192.0.2.3:80"}},
		}},
		{Ready: true},
		{Batch: []Connection{{
			Kind: Relay, Listener: "web", ServerName: "api.example.com", Route: "api",
			Sockets: []Socket{
				{Network: "tcp", Local: "[2001:db8::1]:443", Remote: "[2001:db8::2]:50000", Unread: unread, UnreadLen: 3},
				{Network: "unix", Local: "@", Remote: "/run/app.sock"},
			},
			Source: netip.MustParseAddrPort("192.0.2.1:1"), Destination: netip.MustParseAddrPort("192.0.2.2:2"),
			Upstream: "unix:/run/app.sock", Server: "/run/app.sock",
			BytesIn: 1 << 60, BytesOut: 7, Age: time.Minute, Idle: time.Second, IdleTimeout: time.Hour,
		}, {
			Kind: IdleHTTP, Listener: "site", Used: true, Age: time.Second,
			Sockets: []Socket{{Network: "tcp", Local: "192.0.2.2:80", Remote: "192.0.2.1:50001"}},
		}}},
		{Receipt: &receipt{Taken: []bool{true, false}}},
		{Farewell: &farewell{Door: "/run/percore/handover"}},
	}
	lines := bytes.Split(bytes.TrimSpace(sample), []byte("\n"))
	require.Len(t, lines, len(want))
	a, b := linkPair(t)
	for i, line := range lines {
		frame := append(binary.BigEndian.AppendUint32([]byte("pcho"), uint32(len(line))), 0, 0, 0, 0)
		frame = append(frame, line...)
		if want[i].Batch != nil {
			frame = append(frame, unread...)
		}
		_, err := a.Write(frame)
		require.NoError(t, err)
		got, _, err := b.receive()
		require.NoError(t, err)
		require.Equal(t, want[i], got)

		require.NoError(t, b.send(got, nil))
		written := make([]byte, len(frame)+1)
		n, err := a.Read(written)
		require.NoError(t, err)
		require.Equal(t, string(frame), string(written[:n]))
	}
}

func TestFrameCarriesMoreDescriptorsThanOneSendCan(t *testing.T) {
	a, b := linkPair(t)
	var sent []int
	for i := range maxRights + 20 {
		fd, err := unix.Eventfd(uint(i+1), unix.EFD_CLOEXEC)
		require.NoError(t, err)
		sent = append(sent, fd)
	}
	defer closeAll(sent)
	require.NoError(t, a.send(message{Ready: true}, sent))
	m, fds, err := b.receive()
	require.NoError(t, err)
	defer closeAll(fds)
	require.True(t, m.Ready)
	require.Len(t, fds, len(sent))
	for i, fd := range fds {
		var count [8]byte
		_, err := unix.Read(fd, count[:])
		require.NoError(t, err)
		require.EqualValues(t, i+1, binary.NativeEndian.Uint64(count[:]))
	}
}

func TestAnswerIsReadExactlyIfItWasWritten(t *testing.T) {
	for i := range 200 {
		predecessor, successor := linkPair(t)
		written := make(chan error)
		go func() {
			time.Sleep(time.Duration(i%20) * 10 * time.Microsecond)
			written <- successor.send(message{Ready: true}, nil)
		}()
		_, err := predecessor.awaitAnswer(100 * time.Microsecond)
		require.Equal(t, <-written == nil, err == nil)
		predecessor.Close()
		successor.Close()
	}
}

func TestVersionsAreAgreedOn(t *testing.T) {
	for newest, understood := range map[int]bool{version - 1: false, version: true, version + 1: true} {
		ours, theirs := linkPair(t)
		require.NoError(t, theirs.send(message{Hello: &hello{Version: newest}}, nil))
		require.Equal(t, understood, (&Successor{to: ours}).Greet() == nil, newest)
	}
	ours, theirs := linkPair(t)
	require.NoError(t, theirs.send(message{Offer: &Offer{Version: version + 1}}, nil))
	require.ErrorContains(t, (&Seat{from: ours}).greet(t.Context()), "speaks version 2")
}

func TestOneOfManyGetsAStalePath(t *testing.T) {
	path := doorPath(t)
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	stale.SetUnlinkOnClose(false)
	stale.Close()

	doors := make(chan *door, 8)
	var rivals sync.WaitGroup
	for range cap(doors) {
		rivals.Go(func() {
			l, d, err := knock(t.Context(), path)
			switch {
			case !assert.NoError(t, err):
			case d != nil:
				doors <- d
			default:
				l.Close()
			}
		})
	}
	rivals.Wait()
	require.Len(t, doors, 1)
	(<-doors).remove()
	require.NoFileExists(t, path)
}

// asNobody calls f on a thread that has another user, and that ends with it.
func asNobody(t *testing.T, f func()) {
	if unix.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	result := make(chan unix.Errno)
	go func() {
		runtime.LockOSThread()
		const keep, nobody = ^uintptr(0), 65534
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, keep, nobody, keep)
		if errno == 0 {
			f()
		}
		result <- errno
	}()
	if errno := <-result; errno != 0 {
		t.Skip("cannot become another user:", errno)
	}
}

func TestAnotherUserIsRefusedOnBothSides(t *testing.T) {
	path := "@" + doorPath(t) // which has no file mode to stop anybody
	seat, err := Take(t.Context(), path)
	require.NoError(t, err)
	defer seat.Close()
	var conn net.Conn
	asNobody(t, func() { conn, err = net.Dial("unix", path) })
	require.NoError(t, err)
	defer conn.Close()
	next, err := seat.Await()
	require.NoError(t, err)
	defer next.Close()
	require.ErrorContains(t, next.Greet(), "belongs to user 65534")

	var theirs net.Listener
	asNobody(t, func() { theirs, err = net.Listen("unix", path+"2") })
	require.NoError(t, err)
	defer theirs.Close()
	_, err = Take(t.Context(), path+"2")
	require.ErrorContains(t, err, "belongs to user 65534")
}
