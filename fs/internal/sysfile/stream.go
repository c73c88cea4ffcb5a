package sysfile

import (
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
)

// pipeBuf is what a pipe that polls as writable is sure to take at once.
const pipeBuf = 4096

// A method is a way to keep a read or write from blocking. O_NONBLOCK belongs
// to the open file description, so it may be set only on one that is ours alone.
type method uint8

const (
	nonBlocking method = iota // the description is ours
	dontWait                  // a socket takes the flag with each call
	pollFirst                 // blocks only if another process gets in between
)

// A Stream reads and writes a pipe, terminal or socket without blocking.
type Stream struct {
	// Sys is a descriptor of the stream's own, for its user to watch and close.
	Sys int

	world  world.World
	method method
	// early says that a FIFO may not have had a writer yet.
	early bool
}

func openStream(d *Descriptor, access int) (s *Stream, err error) {
	s = &Stream{world: d.World}
	switch {
	case !d.Adopted:
		s.early = d.Mode.Type() == os.ModeNamedPipe
	case d.Mode.Type() == os.ModeSocket:
		s.method = dontWait
	default:
		s.Sys, err = d.World.Reopen(d.Sys, access, d.Mode.Type() == os.ModeNamedPipe)
		if err == nil {
			return s, nil
		}
		s.method = pollFirst
	}
	s.Sys, err = d.World.Dup(d.Sys)
	return s, err
}

// MaxWrite returns the most bytes that one Transfer may write.
func (s *Stream) MaxWrite() int {
	if s.method == pollFirst {
		return pipeBuf
	}
	return math.MaxInt
}

// Transfer is [Sequential] that sets EAGAIN rather than wait.
func (s *Stream) Transfer(op *poll.Op) {
	op.Sys = s.Sys
	event := int16(unix.POLLIN)
	if op.Code == poll.WriteAt {
		event = unix.POLLOUT
	}
	switch {
	case s.method == dontWait && op.Code == poll.WriteAt:
		op.N, op.Errno = s.world.SendVector(s.Sys, op.Iov)
	case s.method == dontWait:
		op.N, op.Errno = s.world.RecvVector(s.Sys, op.Iov)
	case s.method == pollFirst && s.world.Events(s.Sys, event) == 0:
		op.Errno = unix.EAGAIN
	default:
		Sequential(op, s.world)
	}
	if s.early && op.Code == poll.ReadAt {
		// Before its first writer a FIFO reads as ended, but does not poll so.
		if op.N > 0 {
			s.early = false
		} else if op.Errno == 0 && s.world.Events(s.Sys, event) != unix.POLLHUP {
			op.Errno = unix.EAGAIN
		}
	}
}

// Sequential is op.Perform for a read or write at the kernel's file position.
func Sequential(op *poll.Op, w world.World) {
	op.Offset = world.AtPosition
	op.Perform(w)
}
