package contract

import (
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// patience is how long a Peer lasts before its reads and writes fail.
const patience = 2 * time.Minute

// A Peer is the far end of a stream, and owes nothing to percore's sockets: it is
// the standard library's on the real kernel, and a bare socket on the simulated one.
// A call that has to wait must be made on a thread of the World, such as a blocking job.
type Peer interface {
	net.Conn
	CloseWrite() error
	// Reset closes the Peer with a linger of zero.
	Reset() error
}

// Dial returns a Peer that is connected to addr, and is closed when the test ends.
// It needs no core to answer, but there must be room in the listener's backlog.
func Dial(t testing.TB, addr net.Addr) Peer {
	t.Helper()
	peer, err := TryDial(t, addr)
	require.NoError(t, err)
	return peer
}

// TryDial is like [Dial], but returns the error.
//
//percore:ok the kernel answers this dial, not a core
func TryDial(t testing.TB, addr net.Addr) (Peer, error) {
	if !Simulated(t) {
		conn, err := net.DialTimeout(addr.Network(), addr.String(), patience)
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { _ = conn.Close() })
		return realPeer{conn.(stream)}, conn.SetDeadline(time.Now().Add(patience))
	}
	w := World(t)
	family, name := Sockaddr(addr)
	fd, err := w.Socket(family, unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	peer := &simulatedPeer{world: w, fd: fd, remote: addr, deadline: w.Now().Add(patience)}
	Cleanup(t, func() { _ = peer.Close() })
	err = w.Connect(fd, name)
	if err == unix.EINPROGRESS { // within one host, the outcome is already known
		err = w.Connect(fd, name)
	}
	if err != nil && err != unix.EISCONN {
		return nil, err
	}
	return peer, nil
}

// Sockaddr returns the family and the name of an IP or Unix address.
func Sockaddr(addr net.Addr) (family int, name unix.Sockaddr) {
	switch at, err := netip.ParseAddrPort(addr.String()); {
	case err != nil:
		return unix.AF_UNIX, &unix.SockaddrUnix{Name: addr.String()}
	case at.Addr().Is4():
		return unix.AF_INET, &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	default:
		return unix.AF_INET6, &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
	}
}

type stream interface {
	net.Conn
	CloseWrite() error
}

type realPeer struct{ stream }

func (p realPeer) Reset() error {
	if err := p.stream.(*net.TCPConn).SetLinger(0); err != nil {
		return err
	}
	return p.Close()
}

// A simulatedPeer needs no lock, since the simulator runs one thread at a time.
type simulatedPeer struct {
	world    world.World
	fd       int
	remote   net.Addr
	deadline time.Time // of both directions
	closed   bool
}

// retry repeats call for as long as it would block.
func (p *simulatedPeer) retry(call func() (int, unix.Errno)) (int, error) {
	for pause := time.Microsecond; !p.closed; pause = min(2*pause, 10*time.Millisecond) {
		switch n, errno := call(); {
		case errno == 0:
			return n, nil
		case errno != unix.EAGAIN:
			return 0, errno
		case !p.deadline.IsZero() && p.world.Now().After(p.deadline):
			return 0, os.ErrDeadlineExceeded
		}
		p.world.Wait(pause)
	}
	return 0, net.ErrClosed
}

func (p *simulatedPeer) Read(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	n, err := p.retry(func() (int, unix.Errno) { return p.world.Recv(p.fd, b) })
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (p *simulatedPeer) Write(b []byte) (sent int, err error) {
	for sent < len(b) && err == nil {
		var n int
		n, err = p.retry(func() (int, unix.Errno) { return p.world.Send(p.fd, b[sent:]) })
		sent += n
	}
	return sent, err
}

func (p *simulatedPeer) CloseWrite() error { return p.world.Shutdown(p.fd, unix.SHUT_WR) }

func (p *simulatedPeer) Reset() error {
	p.world.ResetOnClose(p.fd)
	return p.Close()
}

func (p *simulatedPeer) Close() error {
	if p.closed {
		return net.ErrClosed
	}
	p.closed = true
	p.world.Close(p.fd)
	return nil
}

func (p *simulatedPeer) LocalAddr() net.Addr {
	return net.TCPAddrFromAddrPort(p.world.LocalName(p.fd))
}

func (p *simulatedPeer) RemoteAddr() net.Addr { return p.remote }

func (p *simulatedPeer) SetDeadline(t time.Time) error {
	p.deadline = t
	return nil
}

// SetReadDeadline and SetWriteDeadline do nothing. Package tls calls the second as
// it ends its stream, which must not end a read.
func (*simulatedPeer) SetReadDeadline(time.Time) error  { return nil }
func (*simulatedPeer) SetWriteDeadline(time.Time) error { return nil }
