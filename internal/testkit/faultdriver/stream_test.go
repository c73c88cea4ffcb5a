package faultdriver_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
)

// A stream is one direction of a conversation.
type stream struct {
	conversation   *conversation
	from, to       *net.Conn
	writes, reads  *rand.Rand
	size           int
	sent, received int
	// These are what ended the two halves.
	writeErr, readErr error
}

func (c *conversation) newStream(from, to *net.Conn) *stream {
	fork := func() *rand.Rand { return rand.New(rand.NewPCG(c.random.Uint64(), 0)) }
	return &stream{conversation: c, from: from, to: to, writes: fork(), reads: fork(), size: c.random.IntN(1 << (13 + c.random.IntN(9)))}
}

func (s *stream) String() string {
	return fmt.Sprintf("{%d bytes: sent %d (%v), received %d (%v)}", s.size, s.sent, s.writeErr, s.received, s.readErr)
}

func (s *stream) verdict() error {
	c := s.conversation
	switch ended := s.readErr == io.EOF; {
	case s.received > s.sent:
		return fmt.Errorf("more was received than sent: %v", s)
	case !c.wasCut && (!ended || s.writeErr != nil || s.received != s.size):
		return fmt.Errorf("an uncut stream is incomplete: %v", s)
	case ended && !c.hasUnix && (s.received != s.sent || s.sent != s.size && c.closedCleanly != s.from):
		return fmt.Errorf("a broken stream looks complete: %v", s)
	}
	return nil
}

func anySize(random *rand.Rand) int { return 1 + random.IntN(1<<(4+random.IntN(15))) }

func (s *stream) write(task *core.Task) error {
	for s.sent < s.size {
		p := bytes.Clone(pattern.At(s.sent, min(anySize(s.writes), s.size-s.sent)))
		write := s.from.Write(p)
		if s.writes.IntN(3) == 0 {
			write = s.from.WriteVector(split(s.writes, p))
		}
		n, err := interrupt(task, s.writes, write, s.from.SetWriteDeadline)
		clear(p) // the kernel must have let go of it
		s.sent += n
		switch {
		case err == nil && n != len(p):
			return fmt.Errorf("wrote %d of %d bytes without an error", n, len(p))
		case err != nil && err != errInterrupted:
			s.writeErr = err
			return nil
		}
	}
	for s.writeErr = errInterrupted; s.writeErr == errInterrupted; {
		_, s.writeErr = interrupt(task, s.writes, s.from.CloseWrite(), s.from.SetWriteDeadline)
	}
	return nil
}

// split cuts p into parts, some of them empty.
func split(random *rand.Rand, p []byte) (parts [][]byte) {
	for longest := 1 + len(p)>>random.IntN(12); len(p) > 0; {
		n := min(random.IntN(longest+1), len(p))
		parts, p = append(parts, p[:n]), p[n:]
	}
	return parts
}

func (s *stream) read(task *core.Task) error {
	for s.readErr == nil {
		if s.reads.IntN(32) == 0 { // so that input piles up
			_, _ = core.Sleep(time.Millisecond).Await(task)
		}
		p, err := s.readSome(task)
		if err := pattern.Check(s.received, p); err != nil {
			return err
		}
		s.received += len(p)
		s.conversation.received(len(p))
		if err != errInterrupted && err != io.ErrUnexpectedEOF && !errors.Is(err, net.ErrTooLong) {
			s.readErr = err
		}
	}
	if s.readErr != io.EOF {
		_ = s.to.Reset() // or the peer's writer might wait for ever
	}
	return nil
}

// readSome returns the bytes that a read of a random kind has taken.
func (s *stream) readSome(task *core.Task) ([]byte, error) {
	conn, size := s.to, anySize(s.reads)
	switch s.reads.IntN(6) {
	case 0:
		buf, err := interrupt(task, s.reads, conn.Receive(), conn.SetReadDeadline)
		defer buf.Release()
		return bytes.Clone(buf.Bytes()), err
	case 1:
		p, err := interrupt(task, s.reads, conn.Peek(size), conn.SetReadDeadline)
		p = p[:len(p)/2]
		conn.Discard(len(p))
		return p, err
	case 2:
		return interrupt(task, s.reads, conn.ReadUntil(byte(size), size), conn.SetReadDeadline)
	case 3:
		p := make([]byte, size)
		n, err := interrupt(task, s.reads, conn.ReadFull(p), conn.SetReadDeadline)
		return p[:n], err
	}
	p := make([]byte, size)
	n, err := interrupt(task, s.reads, conn.Read(p), conn.SetReadDeadline)
	return p[:n], err
}
