package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/testkit/testport"
)

// A peerConn is a client's or an upstream's end of a TCP or Unix connection.
type peerConn interface {
	net.Conn
	CloseWrite() error
}

func networkOf(address string) (network, rest string) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		return "unix", path
	}
	return "tcp", address
}

func tryDial(address string) (peerConn, error) {
	network, address := networkOf(address)
	conn, err := net.DialTimeout(network, address, patience)
	if errors.Is(err, syscall.ECONNRESET) {
		unused, _ := net.Pipe()
		return resetConn{unused, err}, nil
	}
	if err != nil {
		return nil, err
	}
	return conn.(peerConn), conn.SetDeadline(time.Now().Add(patience))
}

// A resetConn was accepted and reset before its dial returned. It fails as it
// would have a moment later.
type resetConn struct {
	net.Conn
	err error
}

func (c resetConn) Read([]byte) (int, error)  { return 0, c.err }
func (c resetConn) Write([]byte) (int, error) { return 0, c.err }
func (c resetConn) CloseWrite() error         { return c.err }

func dialPeer(t testing.TB, address string) peerConn {
	t.Helper()
	conn, err := tryDial(address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// upstreamAt has handle serve every connection to address, and returns the listener.
func upstreamAt(t testing.TB, address string, handle func(peerConn)) net.Listener {
	ln, err := net.Listen(networkOf(address))
	require.NoError(t, err)
	t.Cleanup(func() { ln.Close() })
	go serveAll(ln, handle)
	return ln
}

// stopListening makes ln refuse connections at once. After a mere Close it goes
// on listening for as long as a child that another test is starting has a copy.
func stopListening(t testing.TB, ln net.Listener) {
	raw, err := ln.(syscall.Conn).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		err = syscall.Shutdown(int(fd), syscall.SHUT_RD)
	}))
	require.NoError(t, err)
}

func serveAll(ln net.Listener, handle func(peerConn)) {
	for {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			handle(conn.(peerConn))
		}()
	}
}

func startUpstream(t testing.TB, handle func(peerConn)) string {
	return upstreamAt(t, "127.0.0.1:0", handle).Addr().String()
}

// answering returns a handler that echoes each line after name.
func answering(name string) func(peerConn) {
	return func(conn peerConn) {
		for lines := bufio.NewReaderSize(conn, 64); ; {
			line, err := lines.ReadString('\n')
			if err != nil {
				return
			}
			fmt.Fprint(conn, name, line)
		}
	}
}

// ask returns the name with which the upstream answers a line.
func ask(conn net.Conn) (string, error) {
	if _, err := io.WriteString(conn, "?\n"); err != nil {
		return "", err
	}
	line, err := bufio.NewReaderSize(conn, 64).ReadString('\n')
	return strings.TrimSuffix(line, "?\n"), err
}

func askAt(address string) (string, error) {
	conn, err := tryDial(address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return ask(conn)
}

func mustAsk(t testing.TB, conn net.Conn) string {
	t.Helper()
	name, err := ask(conn)
	require.NoError(t, err)
	return name
}

// census counts, by name, the upstreams that n clients in a row reach.
func census(t testing.TB, address string, n int) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for range n {
		name, err := askAt(address)
		require.NoError(t, err)
		counts[name]++
	}
	return counts
}

// mirror sends back all that it got, once that has ended.
func mirror(conn peerConn) {
	if data, err := io.ReadAll(conn); err == nil {
		_, _ = conn.Write(data) // the client finds out
	}
}

// exchange sends parts to address, each in a segment of its own, and returns the whole answer.
func exchange(address string, parts ...[]byte) ([]byte, error) {
	conn, err := tryDial(address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for _, part := range parts {
		if _, err := conn.Write(part); err != nil {
			return nil, err
		}
		time.Sleep(time.Millisecond)
	}
	if err := conn.CloseWrite(); err != nil {
		return nil, err
	}
	return io.ReadAll(conn)
}

// A rendezvous is an upstream whose connections the test itself serves.
type rendezvous struct {
	t    testing.TB
	addr string
	ln   *net.TCPListener
}

func newRendezvous(t testing.TB) *rendezvous {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { ln.Close() })
	return &rendezvous{t, ln.Addr().String(), ln}
}

// join returns the two ends of a new connection through the proxy at address.
func (r *rendezvous) join(address string) (client, server *net.TCPConn) {
	client = dialPeer(r.t, address).(*net.TCPConn)
	_, err := client.Write([]byte{0})
	require.NoError(r.t, err)
	deadline := time.Now().Add(patience)
	require.NoError(r.t, r.ln.SetDeadline(deadline))
	for {
		server, err := r.ln.AcceptTCP()
		require.NoError(r.t, err)
		r.t.Cleanup(func() { server.Close() })
		require.NoError(r.t, server.SetDeadline(deadline))
		if n, _ := server.Read(make([]byte, 1)); n == 1 { // or else it was a health probe
			return client, server
		}
	}
}

// sendPattern writes the pattern's first size bytes, counting them in sent, and ends the stream.
func sendPattern(conn peerConn, size int, sent *atomic.Int64) error {
	for offset := 0; offset < size; {
		n, err := conn.Write(pattern.At(offset, min(size-offset, 64<<10)))
		if err != nil {
			return err
		}
		offset += n
		sent.Store(int64(offset))
	}
	return conn.CloseWrite()
}

// requirePattern reads to the end, which must come after the pattern's first size bytes.
func requirePattern(t testing.TB, conn net.Conn, size int) {
	t.Helper()
	buf := make([]byte, 256<<10)
	for offset := 0; ; {
		n, err := conn.Read(buf)
		require.NoError(t, pattern.Check(offset, buf[:n]))
		offset += n
		if err != nil {
			require.Equal(t, io.EOF, err)
			require.Equal(t, size, offset)
			return
		}
	}
}

// silentPort returns an address that answers no SYN, because its queue is full.
func silentPort(t testing.TB) string {
	address, fd := testport.Reserve(t)
	require.NoError(t, syscall.Listen(fd, 0))
	for {
		conn, err := net.DialTimeout("tcp", address, 100*time.Millisecond)
		if err != nil {
			require.True(t, err.(net.Error).Timeout(), err) //nolint:errorlint // Dial's errors are bare
			return address
		}
		t.Cleanup(func() { conn.Close() })
	}
}

// startNameServer answers every name with *answer, or with a failure while that is nil.
func startNameServer(t testing.TB, answer *atomic.Pointer[netip.Addr]) string {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buf := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(buf)
			var m dnsmessage.Message
			if err != nil || m.Unpack(buf[:n]) != nil {
				return
			}
			m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
			if q, ip := m.Questions[0], answer.Load(); ip == nil {
				m.RCode = dnsmessage.RCodeServerFailure
			} else if q.Type == dnsmessage.TypeA {
				m.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
					Body:   &dnsmessage.AResource{A: ip.As4()},
				}}
			}
			if reply, err := m.Pack(); err == nil {
				_, _ = conn.WriteTo(reply, from) // the resolver asks again
			}
		}
	}()
	return conn.LocalAddr().String()
}
