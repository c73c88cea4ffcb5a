package tlsconn

import (
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
)

// maxChunk is the most plaintext that is encrypted ahead of the kernel.
const maxChunk = 64 << 10

// writable is the FD's waker for output.
type writable session

func (w *writable) Wake() {
	switch s := (*session)(w); {
	case s.writerWaits:
		s.wake(poll.Out)
	case !s.out.Empty():
		s.home.Post(func() { _ = s.flush() }) // the driver is calling, and must not be re-entered
	}
}

// flush sends what is queued. After ErrWait that goes on by itself.
func (s *session) flush() error {
	if s.closed {
		return unix.ECANCELED
	}
	if err := s.out.send(s.fd, &s.home.Buffers, false); err == poll.ErrWait {
		return err
	} else if err != nil {
		s.writeErr = err
		s.out.Drop(&s.home.Buffers)
	}
	return s.writeErr
}

// settle turns the outcome of a flush into that of a Write or CloseWrite. The
// kernel holds none of the caller's memory, so stopping never has to wait.
func (s *session) settle(err error, stop bool) error {
	if err == poll.ErrWait && stop {
		err = unix.ECANCELED
	}
	s.writerWaits = err == poll.ErrWait
	return err
}

func (s *session) Write(p []byte, rest [][]byte, stop bool) (n int, err error) {
	switch {
	case s.established:
	case s.inHandshake:
		n, err = s.fd.Write(p, rest, stop)
		return n, s.settle(err, false)
	default:
		return 0, errHandshaking
	}
	err = s.flush()
	if err == nil && s.sealed == 0 {
		if stop {
			err = unix.ECANCELED
		} else if err = s.encrypt(p, rest); err == nil {
			err = s.flush()
		}
	}
	err = s.settle(err, stop)
	switch err {
	case poll.ErrWait:
		return 0, err
	case nil, unix.ECANCELED:
		n = s.sealed
	}
	s.sealed = 0
	return n, err
}

// encrypt queues the first maxChunk bytes or fewer, and counts them in s.sealed.
func (s *session) encrypt(p []byte, rest [][]byte) (err error) {
	if s.ended {
		return unix.EPIPE
	}
	b := s.home.Buffers.Get()
	defer s.home.Buffers.Put(b)
	if len(rest) > 0 && len(p) < len(b.Mem) { // small parts share a record
		b.End = copy(b.Mem[:], p)
		for i := 0; i < len(rest) && b.End < len(b.Mem); i++ {
			b.End += copy(b.Mem[b.End:], rest[i])
		}
		p = b.Bytes()
	}
	s.sealed, err = s.tls.Write(p[:min(len(p), maxChunk)])
	return err
}

func (s *session) CloseWrite(stop bool) error {
	if !s.established {
		return errHandshaking
	}
	if stop && !s.ended {
		return s.settle(unix.ECANCELED, stop)
	}
	s.end()
	return s.settle(s.flush(), stop)
}

// end queues close_notify, once.
func (s *session) end() {
	_ = s.tls.CloseWrite() // its only errors are the transport's, which has none
	s.ended = true
}
