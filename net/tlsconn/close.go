package tlsconn

import (
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

// lingerTimeout is how long a closed connection waits to send what it owes.
const lingerTimeout = 30 * time.Second

func (s *session) Close(clean bool) {
	s.closed, s.fd.Waiter = true, [2]future.Waker{}
	if !s.established || !clean || s.hasUnread() {
		s.release(s.established)
		return
	}
	owed := s.out.size
	s.end()
	notice := s.out.size - owed
	// Without close_notify the stream is still whole, and a reset would discard
	// what the kernel has yet to deliver.
	finish := func() { s.release(s.out.size > notice || s.hasUnread()) }
	if s.out.send(s.fd, &s.home.Pool, false) != poll.ErrWait {
		finish()
		return
	}
	linger := future.Func(func(cx *future.Context, cancelled bool) future.Poll[struct{}] {
		if s.out.send(s.fd, &s.home.Pool, cancelled) == poll.ErrWait {
			s.fd.Waiter[poll.Out] = cx.WakerFor("write")
			return future.Pending[struct{}]()
		}
		finish()
		return future.Done(struct{}{}, nil)
	})
	core.Spawn(s.core, core.Timeout(lingerTimeout, linger)).SetName("tlsconn.Close")
}

// hasUnread reports whether plaintext has arrived that nobody will read. It takes
// in session tickets and close_notify, over which the kernel would reset the peer.
func (s *session) hasUnread() bool {
	s.fd.Notify(poll.In) // look at the socket, whatever the driver last said
	var one [1]byte
	return s.decrypt(one[:]) > 0
}

func (s *session) release(reset bool) {
	if reset {
		s.fd.DropInput()
	}
	s.in.release(&s.home.Pool)
	s.out.drop(&s.home.Pool)
	s.fd.Close()
}
