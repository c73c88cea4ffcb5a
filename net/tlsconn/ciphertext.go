package tlsconn

import (
	"encoding/binary"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
)

// headerLen is the size of a record's header, which ends with its body's length.
const headerLen = 5

// An input hands received ciphertext to crypto/tls, never past the end of a
// record. So the buffer of crypto/tls, which never shrinks, holds one record at
// most, and a short read from it proves that it is empty.
type input struct {
	held []byte          // received and not handed over
	buf  *bufpool.Buffer // where held lies, unless it was read ahead by the Conn

	header   [headerLen]byte
	seen     uint8 // bytes of header
	bodyLeft uint16
}

// fill returns nil once there are bytes in hand, or else the FD's error.
func (in *input) fill(fd *poll.FD) (err error) {
	if len(in.held) == 0 {
		if in.buf, err = fd.Receive(); err == nil {
			in.held = in.buf.Bytes()
		}
	}
	return err
}

func (in *input) read(fd *poll.FD, pool *bufpool.Pool, p []byte) (int, error) {
	if err := in.fill(fd); err != nil {
		return 0, err
	}
	n := copy(p, in.held[:in.advance(in.held[:min(len(p), len(in.held))])])
	if in.held = in.held[n:]; len(in.held) == 0 {
		in.release(pool)
	}
	return n, nil
}

// advance passes over the bytes of p that belong to the current record, and
// returns their count.
func (in *input) advance(p []byte) int {
	n := 0
	if in.seen < headerLen {
		n = copy(in.header[in.seen:], p)
		if in.seen += uint8(n); in.seen < headerLen {
			return n
		}
		in.bodyLeft = binary.BigEndian.Uint16(in.header[headerLen-2:])
	}
	body := min(len(p)-n, int(in.bodyLeft))
	if in.bodyLeft -= uint16(body); in.bodyLeft == 0 {
		in.seen = 0
	}
	return n + body
}

func (in *input) release(pool *bufpool.Pool) {
	if in.buf != nil {
		pool.Put(in.buf)
	}
	in.held, in.buf = nil, nil
}

// An output is a queue of ciphertext that has not reached the kernel. Adding to
// it never moves bytes, which a send in flight may be using.
type output struct {
	head, tail *bufpool.Buffer
	size       int
}

func (out *output) add(pool *bufpool.Pool, p []byte) {
	out.size += len(p)
	for len(p) > 0 {
		switch last := out.tail; {
		case last == nil:
			out.tail = pool.Get()
			out.head = out.tail
		case last.End == bufpool.Size:
			out.tail = pool.Get()
			last.Next = out.tail
		}
		n := copy(out.tail.Mem[out.tail.End:], p)
		out.tail.End += n
		p = p[n:]
	}
}

// send empties the queue into fd. Stop and the error are as for FD.Write.
func (out *output) send(fd *poll.FD, pool *bufpool.Pool, stop bool) error {
	for out.head != nil {
		rest := make([][]byte, 0, maxChunk/bufpool.Size)
		for b := out.head.Next; b != nil && len(rest) < cap(rest); b = b.Next {
			rest = append(rest, b.Bytes())
		}
		n, err := fd.Write(out.head.Bytes(), rest, stop)
		if err != nil {
			return err
		}
		out.consume(pool, n)
	}
	return nil
}

func (out *output) consume(pool *bufpool.Pool, n int) {
	out.size -= n
	for out.head != nil && n >= len(out.head.Bytes()) {
		b := out.head
		n -= len(b.Bytes())
		out.head = b.Next
		pool.Put(b)
	}
	if out.head == nil {
		out.tail = nil
	} else {
		out.head.Start += n
	}
}

// drop empties the queue, leaving intact the memory of a send in flight.
func (out *output) drop(pool *bufpool.Pool) {
	for b := out.head; b != nil; b = b.Next {
		pool.Drop(b)
	}
	*out = output{}
}
