package kernel

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

const (
	pipeSize = 64 << 10
	// A write of at most pipeAtom bytes is never split.
	pipeAtom = 4096
)

type pipe struct {
	host   *Host
	queue  bytes.Buffer
	parted bool // one end is closed
}

type pipeEnd struct {
	*pipe
	writes bool
}

// Pipe implements world.Files.
func (p *Process) Pipe() (r, w world.File, err error) {
	p.enter()
	if errno := p.reserve(); errno != 0 {
		return nil, nil, os.NewSyscallError("pipe2", errno)
	}
	shared := &pipe{host: p.host}
	reader := p.install(&description{object: &pipeEnd{shared, false}, flags: unix.O_RDONLY | unix.O_NONBLOCK})
	writer := p.install(&description{object: &pipeEnd{shared, true}, flags: unix.O_WRONLY | unix.O_NONBLOCK})
	return p.NewFile(reader, "|0"), p.NewFile(writer, "|1"), nil
}

func (e *pipeEnd) String() string { return "an end of a pipe" }

func (e *pipeEnd) release() {
	e.parted = true
	e.host.changes++
}

func (e *pipeEnd) events() (events int16) {
	switch {
	case e.writes && e.parted:
		return unix.POLLOUT | unix.POLLERR
	case e.writes && pipeSize-e.queue.Len() >= pipeAtom:
		return unix.POLLOUT
	case e.writes:
		return 0
	case e.parted:
		events = unix.POLLHUP
	}
	if e.queue.Len() > 0 {
		events |= unix.POLLIN
	}
	return events
}

func (e *pipeEnd) read(b []byte) (int, unix.Errno) {
	if e.queue.Len() == 0 && !e.parted {
		return 0, unix.EAGAIN
	}
	e.host.changes++
	return copy(b, e.queue.Next(len(b))), 0
}

func (e *pipeEnd) write(b []byte) (int, unix.Errno) {
	room := pipeSize - e.queue.Len()
	switch {
	case e.parted:
		return 0, unix.EPIPE
	case room < min(len(b), pipeAtom):
		return 0, unix.EAGAIN
	}
	b = b[:min(len(b), room)]
	e.queue.Write(b)
	e.host.changes++
	return len(b), 0
}
