package load

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/ring"
)

// An upstream is one core's part of the echo or HTTP server behind a relay, for a
// [Lean] generator. It keeps its connections between rounds, as proxies pool them.
type upstream struct {
	listener, port int
	http, paused   bool
	conns          []*upstreamConn // by descriptor, open or not
}

type upstreamConn struct {
	open     bool
	in       [leanBuffer]byte
	held     int // bytes of an unfinished head
	response []byte
}

// newUpstream listens on port beside the other cores, or on any if it is zero.
func newUpstream(port int, http bool) (*upstream, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("start the upstream: %w", err)
	}
	err = cmp.Or(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		// Connections inherit this, and end with a reset that leaves no TIME-WAIT.
		unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}),
		unix.Listen(fd, 2*leanConnections),
	)
	address, nameErr := unix.Getsockname(fd)
	if err := cmp.Or(err, nameErr); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("start the upstream: %w", err)
	}
	return &upstream{listener: fd, port: address.(*unix.SockaddrInet4).Port, http: http}, nil
}

func (u *upstream) close() {
	_ = unix.Close(u.listener)
	for fd, conn := range u.conns {
		if conn != nil && conn.open {
			u.drop(fd)
		}
	}
}

func (u *upstream) drop(fd int) {
	_ = unix.Close(fd)
	u.conns[fd].open = false
}

func (u *upstream) resume(q *queue) {
	u.paused = false
	u.accept(q)
	for fd, conn := range u.conns {
		if conn != nil && conn.open {
			u.receive(q, fd)
		}
	}
}

// pause cancels what is in flight, and starts nothing more.
func (u *upstream) pause(q *queue) {
	u.paused = true
	q.next().Cancel(tagIgnored, tagAccept)
	for fd, conn := range u.conns {
		if conn != nil && conn.open {
			q.next().Cancel(tagIgnored, tagUpstream+uint64(fd))
		}
	}
}

func (u *upstream) accept(q *queue) {
	if !u.paused {
		q.next().Accept(tagAccept, u.listener, unix.SOCK_CLOEXEC, true)
		q.pending++
	}
}

func (u *upstream) receive(q *queue, fd int) {
	if conn := u.conns[fd]; !u.paused {
		q.receive(tagUpstream+uint64(fd), fd, conn.in[conn.held:])
	}
}

func (u *upstream) accepted(q *queue, event ring.CQE) {
	if event.More() {
		q.pending++
	} else {
		u.accept(q)
	}
	switch errno := event.Errno(); errno {
	case 0:
		fd := int(event.Result)
		for len(u.conns) <= fd {
			u.conns = append(u.conns, nil)
		}
		if u.conns[fd] == nil {
			u.conns[fd] = new(upstreamConn)
		}
		u.conns[fd].open, u.conns[fd].held = true, 0
		u.receive(q, fd)
	case unix.ECANCELED, unix.ECONNABORTED:
	default:
		q.failure = fmt.Errorf("the upstream cannot accept: %w", errno)
	}
}

// received answers. A send that fails shows in the receive that follows it.
func (u *upstream) received(q *queue, fd int, event ring.CQE) {
	conn := u.conns[fd]
	switch {
	case event.Errno() == unix.ECANCELED:
		return
	case event.Result <= 0:
		u.drop(fd)
		return
	case !u.http:
		q.send(tagIgnored, fd, conn.in[:event.Result])
	default:
		conn.held += int(event.Result)
		if head := conn.in[:conn.held]; bytes.HasSuffix(head, endOfHead) {
			conn.held = 0
			conn.response = appendResponse(conn.response[:0], head)
			q.send(tagIgnored, fd, conn.response)
		}
	}
	u.receive(q, fd)
}

// appendResponse appends the answer to a request's head: its path.
func appendResponse(p, head []byte) []byte {
	_, rest, _ := bytes.Cut(head, []byte(" "))
	path, _, _ := bytes.Cut(rest, []byte(" "))
	p = append(p, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: "...)
	p = strconv.AppendInt(p, int64(len(path)), 10)
	p = append(p, endOfHead...)
	return append(p, path...)
}
