package succession

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxRights is how many descriptors the kernel takes in one send.
	maxRights = 253
	// These bound a frame.
	maxText        = 64 << 20
	maxUnread      = 1 << 30
	maxDescriptors = 1 << 20
	headerLen      = 12
	magic          = "pcho"
)

var (
	errStranger      = errors.New("the other end does not speak the hand-over protocol")
	errNoDescriptors = errors.New("this process has too few descriptors left")
)

// A link carries frames between two processes. A frame is the magic; the length
// of its text and its number of descriptors, each in four bytes, big end first; one
// zero byte for every 253 descriptors, which carries them; a message in JSON; and
// the unread bytes of its sockets, which JSON would be too slow for.
type link struct{ *net.UnixConn }

// linkOn takes over fd.
func linkOn(fd int) (link, error) {
	file := os.NewFile(uintptr(fd), "hand-over")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return link{}, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return link{}, errStranger
	}
	return link{unixConn}, nil
}

// checkUser fails unless the other end is a process of this one's user.
func (l link) checkUser() error {
	var peer *unix.Ucred
	err := WithDescriptor(l, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return os.NewSyscallError("getsockopt", err)
	})
	if err == nil && int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("the other process belongs to user %d, and this one to user %d", peer.Uid, os.Geteuid())
	}
	return err
}

// WithDescriptor calls f with the descriptor of c, which stays open meanwhile.
func WithDescriptor(c syscall.Conn, f func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	failed := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return cmp.Or(failed, err)
}

// send gives the other end copies of fds. If it fails, that end reads no message.
func (l link) send(m message, fds []int) error {
	var unread net.Buffers
	for _, s := range m.sockets() {
		s.UnreadLen = len(s.Unread)
		unread = append(unread, s.Unread)
	}
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	head := binary.BigEndian.AppendUint32([]byte(magic), uint32(len(text)))
	head = binary.BigEndian.AppendUint32(head, uint32(len(fds)))
	for some := range slices.Chunk(fds, maxRights) {
		if len(head) > 0 {
			if _, err := l.Write(head); err != nil {
				return err
			}
			head = nil
		}
		if _, _, err := l.WriteMsgUnix([]byte{0}, unix.UnixRights(some...), nil); err != nil {
			return err
		}
	}
	rest := append(net.Buffers{head, text}, unread...)
	_, err = rest.WriteTo(l.UnixConn)
	return err
}

// receive returns the next message, and its descriptors for the caller to close.
// Beside errNoDescriptors the message is valid, and the link fit for more.
func (l link) receive() (m message, fds []int, err error) {
	var head [headerLen]byte
	if _, err := io.ReadFull(l, head[:]); err != nil {
		return m, nil, err
	}
	size, count := binary.BigEndian.Uint32(head[4:]), int(binary.BigEndian.Uint32(head[8:]))
	if string(head[:4]) != magic || size > maxText || count > maxDescriptors {
		return m, nil, errStranger
	}
	for left := count; left > 0 && err == nil; left -= maxRights {
		fds, err = l.appendRights(fds)
	}
	text := make([]byte, size)
	if err == nil {
		_, err = io.ReadFull(l, text)
	}
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	if err == nil {
		err = l.readUnread(m.sockets())
	}
	if err == nil && len(fds) != count {
		err = errNoDescriptors
	}
	if err != nil {
		closeAll(fds)
		return m, nil, err
	}
	return m, fds, nil
}

func (l link) readUnread(sockets []*Socket) error {
	room := maxUnread
	for _, s := range sockets {
		if s.UnreadLen < 0 || s.UnreadLen > room {
			return errStranger
		}
		if s.UnreadLen == 0 {
			continue
		}
		room -= s.UnreadLen
		s.Unread = make([]byte, s.UnreadLen)
		if _, err := io.ReadFull(l, s.Unread); err != nil {
			return err
		}
	}
	return nil
}

func (l link) appendRights(fds []int) ([]int, error) {
	control := make([]byte, unix.CmsgSpace(4*maxRights))
	_, n, _, _, err := l.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return fds, err
	}
	parts, err := unix.ParseSocketControlMessage(control[:n])
	for i := range parts {
		more, _ := unix.ParseUnixRights(&parts[i]) // other kinds hold none
		fds = append(fds, more...)
	}
	return fds, err
}

// awaitAnswer returns the next message, which has no descriptors. If it fails, the
// other end has not written one and never will. Hurry makes it give up early.
func (l link) awaitAnswer(patience time.Duration) (message, error) {
	timer := time.AfterFunc(patience, l.hurry)
	m, fds, err := l.receive()
	closeAll(fds)
	inTime := timer.Stop()
	if err == nil {
		return m, nil
	}
	l.hurry()
	switch {
	case !inTime:
		return m, fmt.Errorf("the successor did not answer within %v", patience)
	case hungUp(err):
		return m, ErrGone
	}
	return m, err
}

// ErrGone is the error of a step at which the successor has died or given up.
var ErrGone = errors.New("the successor has gone")

// hurry makes the other end's later writes fail. Earlier ones can still be read.
func (l link) hurry() { _ = l.CloseRead() } // it may be closed

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd) // the number is released whatever close says
	}
}
