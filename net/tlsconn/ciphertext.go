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
		in.buf, err = fd.Receive()
		if err == nil {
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
	in.held = in.held[n:]
	if len(in.held) == 0 {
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
		in.seen += uint8(n)
		if in.seen < headerLen {
			return n
		}
		in.bodyLeft = binary.BigEndian.Uint16(in.header[headerLen-2:])
	}
	body := min(len(p)-n, int(in.bodyLeft))
	in.bodyLeft -= uint16(body)
	if in.bodyLeft == 0 {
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

// An output is a queue of ciphertext that has not reached the kernel.
type output struct{ bufpool.Chain }

// send empties the queue into fd. Stop and the error are as for FD.Write.
func (out *output) send(fd *poll.FD, pool *bufpool.Pool, stop bool) error {
	var room [maxChunk/bufpool.Size + 1][]byte
	for !out.Empty() {
		parts := out.Parts(room[:0], len(room))
		n, err := fd.Write(parts[0], parts[1:], stop)
		if err != nil {
			return err
		}
		out.Discard(pool, n)
	}
	return nil
}
