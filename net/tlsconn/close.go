package tlsconn

import (
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor/wheel"
)

// lingerTimeout is how long a closed connection waits for a peer that takes nothing.
const lingerTimeout = 30 * time.Second

func (s *session) Close(clean bool) {
	s.closed = true
	if !s.established {
		s.release(false) // the FD's wakers stay, for the handshake to collect its send
		return
	}
	s.fd.Waiter = [2]future.Waker{}
	if !clean || s.hasUnread() {
		s.release(true)
		return
	}
	owed := s.out.Len()
	s.end()
	notice := s.out.Len() - owed
	if s.out.send(s.fd, &s.home.Buffers, false) != poll.ErrWait {
		s.finish(notice)
		return
	}
	l := &linger{session: s, notice: notice, until: s.home.After(lingerTimeout), undelivered: s.undelivered()}
	core.Spawn(s.core, l).SetName("tlsconn.Close")
}

// finish releases a closed session, whose close_notify took notice bytes. Without
// those the stream is still whole, and a reset would discard what the kernel has
// yet to deliver.
func (s *session) finish(notice int) { s.release(s.out.Len() > notice || s.hasUnread()) }

func (s *session) undelivered() int { return s.out.Len() + s.fd.Undelivered() }

// A linger is the future that sends what a closed session owes.
type linger struct {
	*session
	notice      int
	undelivered int // at the last look
	until       int64
	timer       wheel.Timer
	stop        bool
}

func (l *linger) Cancel() { l.stop = true }

func (l *linger) Poll(cx *future.Context) future.Poll[struct{}] {
	for l.out.send(l.fd, &l.home.Buffers, l.stop) == poll.ErrWait {
		if l.stop || !l.home.Expired(&l.timer, l.until) {
			w := cx.WakerFor("write")
			l.fd.Waiter[poll.Out], l.timer.Waker = w, w
			return future.Pending[struct{}]()
		}
		left := l.session.undelivered()
		l.stop = left == l.undelivered
		l.undelivered, l.until = left, l.home.After(lingerTimeout)
	}
	l.home.Timers.Stop(&l.timer)
	l.finish(l.notice)
	return future.Done(struct{}{}, nil)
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
	s.in.release(&s.home.Buffers)
	s.out.Drop(&s.home.Buffers)
	s.fd.Close()
}
